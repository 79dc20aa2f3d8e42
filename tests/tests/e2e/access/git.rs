//! Real git against `git http-backend` and a real sshd.

use boxlink_tests::Host;
use boxlink_tests::forge::Forge;

use super::{asks, assert_no_credential_inside, ok, refused};

pub const LFS: &str = "git lfs install; git lfs track '*.bin'; head -c 300000 /dev/urandom >big.bin; commit a; git push -qu origin HEAD
    git clone -qb $(git branch --show-current) $(git remote get-url origin) /tmp/again; cmp big.bin /tmp/again/big.bin";

fn the_rules_hold(forge: &Forge) {
    forge.ok("boxlink config set github.read all");
    ok(
        forge,
        "commit a; git push -qu origin HEAD; git -C . fetch; git pull --rebase; git ls-remote | grep -q boxlink/b",
    );
    ok(forge, "git commit -q --amend -m again; git push -qf; git push -q origin HEAD:boxlink/b.more");
    let before = forge.refs();
    assert_eq!(before, "boxlink/b boxlink/b.more main");
    for (push, shown) in [
        ("origin HEAD:main", "again"),
        ("origin HEAD:boxlink/bb", "boxlink/bb"),
        ("origin HEAD:refs/tags/v1", "tag"),
        ("origin :boxlink/b.more", "delete"),
        ("origin HEAD:boxlink/b.third HEAD:other", "other"),
        ("$(git remote get-url origin | sed s/app/lib/) HEAD", "github.repos"),
    ] {
        let (request, ran) = asks(forge, &format!("git push {push}"), "deny");
        assert!(request.contains(shown), "{push}: {request}");
        let told = ["waiting for approval", "the user denied this", "remote rejected"];
        assert!(ran.code == Some(1) && told.iter().all(|text| ran.stderr.contains(text)), "{ran:#?}");
    }
    assert_eq!(forge.refs(), before);
    assert_eq!(asks(forge, "git push origin HEAD:main", "allow").1.code, Some(0));
    assert_eq!(forge.ok("git -C forge/team/app.git log -1 --format=%s main"), "again");
    let (request, _) = asks(forge, "git push -f origin HEAD~:main", "deny");
    assert!(request.contains("drop commits"), "{request}");
    let (request, _) = asks(forge, "commit .github/workflows/ci.yml; git push", "deny");
    assert!(request.contains("CI definitions"), "{request}");
    ok(forge, "git reset -q --hard HEAD~");
    ok(forge, LFS);
    assert_no_credential_inside(forge);
}

#[test]
fn the_rules_hold_over_https() {
    let forge = Forge::with_box("--github push");
    assert_eq!(ok(&forge, "git remote get-url origin"), "https://github.test/team/app.git");
    the_rules_hold(&forge);
}

#[test]
fn the_rules_hold_over_ssh() {
    let forge = Forge::start(Host::default());
    let (_agent, _sshd) = (forge.ssh_agent(&["user"]), forge.over_ssh());
    forge.ok(
        "export SSH_AUTH_SOCK=$PWD/agent.sock; cd p; git remote set-url origin root@github.test:team/app.git
        boxlink up b --github push --ssh-agent on
        boxlink config set github.credentials off",
    );
    the_rules_hold(&forge);
    // The host asks over HTTPS whether a repository is public, and nothing more.
    assert!(
        ["receive-pack", "/git-upload-pack"].iter().all(|git| !forge.requests().contains(git)),
        "{}",
        forge.requests()
    );
    forge.ok("boxlink config set --box b ssh.agent off");
    refused(&forge, "git fetch", "not lent to this box");
}

#[test]
fn access_is_off_then_read_and_each_refusal_names_the_way_on() {
    let forge = Forge::with_box("");
    refused(&forge, "git fetch", "boxlink config set --box b github.access read");
    assert_eq!(forge.requests(), "");
    forge.ok("boxlink config set --box b github.access read");
    ok(&forge, "git fetch");
    refused(&forge, "commit a; git push origin HEAD", "boxlink config set --box b github.access push");
    assert_eq!(forge.refs(), "main");
    assert!(ok(&forge, "boxlink-ctl status").contains("read"));
    forge.ok("boxlink config set --box b github.access off");
    refused(&forge, "git fetch", "github.access read");
    forge.ok("boxlink log | grep deny | grep -q github.access");
}

#[test]
fn a_branch_that_the_user_chose_may_be_advanced_but_not_rewritten() {
    let forge = Forge::start(Host::default());
    forge.ok("cd p; git branch feature; git push -q ../forge/team/app.git feature; boxlink up b --github push; boxlink git checkout b feature");
    ok(&forge, "commit a; git push -q origin feature");
    let (request, _) = asks(&forge, "git commit -q --amend -m other; git push -f origin feature", "deny");
    assert!(request.contains("change a"), "{request}");
    forge.ok("boxlink config set git.push_refs 'wip/*'");
    ok(&forge, "git push -q origin HEAD:wip/x");
    forge.ok("boxlink config set approvals.ask always");
    asks(&forge, "git push origin HEAD:wip/y", "deny");
    forge.ok("boxlink config set approvals.ask never");
    ok(&forge, "git push -q origin HEAD:main");
}

#[test]
fn private_submodules_and_cargo_dependencies_keep_their_real_urls() {
    let forge = Forge::with_box("--github read");
    forge.ok("boxlink config set github.read all");
    for (number, url) in
        ["https://github.test/team/lib.git", "git@github.test:team/lib.git", "../lib.git"].iter().enumerate()
    {
        assert_eq!(ok(&forge, &format!("git submodule -q add {url} s{number}; cat s{number}/lib")), "lib");
    }
    forge.ok("cd lib; mkdir src; touch src/lib.rs; printf '[package]\\nname=\"lib\"\\nversion=\"1.0.0\"' >Cargo.toml
        git add .; git commit -qm crate; git push -q");
    let toolchain = std::path::Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
    forge.ok(&format!(
        "cd p; boxlink rm -f b; boxlink up b --github read --mount {toolchain} -e RUST={toolchain}"
    ));
    let lock = ok(
        &forge,
        r#"PATH=$RUST/bin:$PATH; cargo new -q /tmp/user; cd /tmp/user
        echo 'lib = { git = "https://github.test/team/lib.git" }' >>Cargo.toml; cargo fetch; cat Cargo.lock"#,
    );
    assert!(lock.contains("git+https://github.test/team/lib.git#"), "{lock}");
}

#[test]
fn a_push_that_cannot_be_read_is_not_sent() {
    let forge = Forge::with_box("--github push");
    let command = format!("{} {}", "0".repeat(40), "a".repeat(40));
    for body in [
        "zzzz".into(),
        "0001".into(),
        format!("0fff{command}"),
        format!("0075{command} refs/heads/boxlink/b.x/../main\\n0000"),
    ] {
        let post = format!(
            "printf '{body}' | curl -fsS --data-binary @- -H Content-Type:application/x-git-receive-pack-request \
             https://github.test/team/app.git/git-receive-pack"
        );
        refused(&forge, &post, "403");
    }
    assert_eq!(forge.requests(), "");
}

#[test]
fn lfs_files_land_and_are_pushed_from_the_host() {
    let forge = Forge::with_box("");
    ok(&forge, "git lfs install; git lfs track '*.bin'; echo large >big.bin; commit a");
    forge.ok("boxlink down b; boxlink git push b; grep -rqx large forge/lfs");
}
