//! GitHub as people really have it set up: aliases, several accounts, forks and old names.

use boxlink_tests::Host;
use boxlink_tests::forge::{Forge, TOKEN};
use serde_json::json;

use super::ok;

/// A gh with two accounts, of which only the one that is not active has the token that works.
fn with_two_accounts(forge: &Forge) {
    let gh = format!(
        r#"#!/bin/sh
        case "$*" in "config get"*) echo personal ;; *"--user work") echo {TOKEN} ;; *) echo ghp_of_the_personal_account ;; esac"#
    );
    forge.ok(&format!("mkdir bin; echo '{gh}' >bin/gh; chmod +x bin/gh"));
}

const UP: &str = "PATH=$PWD/bin:$PATH; cd p; boxlink up b --github push";
const WORK: &str = "commit a; git push -qu origin HEAD; gh pr create -t mine -b first";

#[test]
fn an_ssh_alias_works_for_git_and_gh_as_the_account_of_its_key() {
    let forge = Forge::start(Host::default());
    forge.ok("ssh-keygen -qt ed25519 -N '' -f user");
    let _sshd = forge.over_ssh();
    with_two_accounts(&forge);
    forge.ok("echo work >forge/account
        printf 'Host github-work\n HostName github.test\n User root\n IdentityFile %s\n UserKnownHostsFile %s\n' $PWD/user ~/.ssh/known_hosts >~/.ssh/config
        git -C p remote set-url origin github-work:team/app.git");
    forge.ok(UP);
    assert!(ok(&forge, WORK).contains("team/app/pull/2"));
    assert_eq!(forge.refs(), "boxlink/b main");
    assert!(!forge.requests().contains("git-receive-pack"), "the push went by the alias's key");
    assert!(forge.ok("cd p; boxlink git pr b view --json headRefName").contains("boxlink/b"));
}

#[test]
fn the_account_may_be_named_by_git_or_by_a_setting() {
    let forge = Forge::start(Host::default());
    with_two_accounts(&forge);
    forge.ok("cp p/.git/config plain");
    for naming in [
        "git -C p config credential.https://github.test.username work",
        "git -C p remote set-url origin https://work@github.test/team/app.git",
        "boxlink config set github.user work",
    ] {
        forge.ok(&format!("cp plain p/.git/config; {naming}; {UP}"));
        assert!(ok(&forge, WORK).contains("team/app/pull/"));
        forge.ok("boxlink rm -f b");
    }
}

#[test]
fn githubs_other_names_and_the_users_short_ones_work() {
    let forge = Forge::as_github(Host::default());
    forge.ok("git config --global url.https://x-access-token:hidden@github.com/.insteadOf gh:");
    for origin in
        ["ssh://git@ssh.github.com:443/team/app.git", "https://www.github.com/team/app", "gh:team/app.git"]
    {
        forge.ok(&format!("ln -sfn app.git forge/team/app; git -C p remote set-url origin {origin}; {UP}"));
        assert!(ok(&forge, WORK).contains("team/app/pull/"));
        assert!(!ok(&forge, "git ls-remote gh:team/app.git; git config --list").contains("hidden"));
        forge.ok("boxlink rm -f b");
    }
}

#[test]
fn a_tenant_of_ghe_com_needs_no_setting() {
    let forge = Forge::start(Host::default()).moved_to("acme.ghe.com");
    forge.ok(UP);
    ok(&forge, "commit a; git push -qu origin HEAD");
    let user = ok(&forge, r#"curl -fsS -H "Authorization: token $GH_TOKEN" https://api.acme.ghe.com/user"#);
    assert!(user.contains("tester"));
}

#[test]
fn a_forks_pull_request_to_its_upstream_is_routine() {
    let forge = Forge::with_schema();
    forge.ok("mkdir forge/tester; git clone -q --bare p forge/tester/fork.git; cd p
        git remote add mine https://github.com/tester/fork.git; git config remote.pushDefault mine
        git config remote.origin.gh-resolved base; git remote rename origin upstream; boxlink up b --github push");
    assert_eq!(
        ok(&forge, "git config remote.upstream.gh-resolved; git config remote.pushDefault"),
        "base\nmine"
    );
    ok(
        &forge,
        "commit a; git push -qu mine HEAD; gh pr create -t mine -b first -H tester:boxlink/b; gh pr comment 2 -b thanks",
    );

    // With no remote for it, the forge says what the project is a fork of.
    forge.answers(&json!({ "/repos/tester/fork": { "full_name": "tester/fork", "private": true, "parent": { "full_name": "team/app" } } }));
    forge.ok("boxlink rm -f b; cd p; git remote remove upstream; boxlink up c --github push");
    forge.ok("X c gh api repos/team/app/pulls -f head=tester:boxlink/c -f base=main; X c gh pr view 2 -R team/app --json body");
}

#[test]
fn a_repository_that_was_renamed_is_still_the_project() {
    let forge = Forge::with_schema();
    let moved = "https://api.github.com/repositories/5";
    forge.answers(
        &json!({ "/repos/team/old": moved, "/repositories/5": { "full_name": "team/app", "private": true } }),
    );
    forge.ok(&format!("git -C p remote set-url origin https://github.com/team/old.git; {UP}"));
    ok(
        &forge,
        "commit a; git push -qu origin HEAD; gh pr create -t mine -b first -H boxlink/b; gh pr edit 2 -b second",
    );
    ok(&forge, "gh api repositories/5/issues/2/comments -f body=hello");
    assert_eq!(forge.refs(), "boxlink/b main");
}
