//! Real gh and curl against a mock of GitHub's API.

use boxlink_tests::Host;
use boxlink_tests::forge::{Forge, TOKEN, reversed_token};

use super::{asks, assert_no_credential_inside, ok, refused};

const CURL: &str = r#"curl -sS --fail-with-body --path-as-is -H "Authorization: token $GH_TOKEN""#;
const API: &str = "https://github.test/api/v3";

pub fn gh_works(forge: &Forge) {
    ok(forge, "commit a; git push -qu origin HEAD; gh pr create -t mine -b first");
    assert_eq!(ok(forge, "gh pr view --json headRefName -q .headRefName"), "boxlink/b");
    assert_eq!(
        ok(forge, "echo 'é $x' | gh pr edit -F - >/dev/null; gh pr view --json body -q .body"),
        "é $x"
    );
    ok(forge, "gh pr comment 1 -b 'looks fine'; gh pr review 1 -r -b 'one thing'");
    ok(forge, "gh api --hostname github.test -X POST repos/team/app/actions/runs/7/rerun");
    for (command, shown) in [
        ("gh pr merge -m", "merge"),
        ("gh pr review 1 -a", "approve"),
        ("gh pr edit 1 -t theirs", "other branches"),
        ("gh pr edit -B release", "base"),
        ("gh pr comment -b /deploy", "command for a bot"),
        ("gh pr edit -b /deploy", "command for a bot"),
        ("gh api --hostname github.test -X PATCH repos/team/app/git/refs/heads/main -f sha=1", "move refs"),
        ("gh api --hostname github.test repos/team/lib/issues/1/comments -f body=hello", "github.repos"),
    ] {
        let (request, ran) = asks(forge, command, "deny");
        assert!(
            request.contains(shown) && ran.stderr.contains("the user denied this"),
            "{command}: {request}\n{ran:#?}"
        );
    }
    assert_no_credential_inside(forge);
}

#[test]
fn gh_does_a_days_work_and_asks_for_the_rest() {
    gh_works(&Forge::with_box("--github push"));
}

#[test]
fn no_way_round_the_policy_reaches_the_forge() {
    let forge = Forge::with_box("--github read");
    let graphql = |body: &str| format!("-d '{body}' https://github.test/api/graphql");
    let merge = r#"mergePullRequest(input: {pullRequestId: \"PR_1\"}) { clientMutationId }"#;
    let ways = [
        graphql(&format!(r#"{{"query": "mutation {{ viewer: {merge} }}"}}"#)),
        graphql(&format!(r#"{{"query": "mutation {{ ...f }} fragment f on Mutation {{ {merge} }}"}}"#)),
        graphql(&format!(r#"{{"query": "query a {{ x }} mutation b {{ {merge} }}", "operationName": "b"}}"#)),
        graphql(&format!(r#"[{{"query": "{{ x }}"}}, {{"query": "mutation {{ {merge} }}"}}]"#)),
        graphql(&format!(r#"{{"query": "{{ x }}", "query": "mutation {{ {merge} }}"}}"#)),
        graphql(r#"{"query": "mutation {"}"#),
        graphql(r#"{"query": "{ repository { tempCloneToken } }"}"#),
        "'https://github.test/api/graphql?query=mutation'".into(),
        format!("-d {{}} {API}/%67raphql"),
        format!("-X PUT {API}/repos/team/app/pulls/1/merge"),
        format!("-X put {API}/repos/team/app/pulls/1/merge"),
        format!("-X POST {API}/markdown/../repos/team/app/merges"),
        format!("-X POST {API}/markdown/%2e%2e/repos/team/app/merges"),
        format!("-H 'X-HTTP-Method-Override: DELETE' {API}/repos/team/app"),
        format!("'{API}/repos/team/app?_method=DELETE'"),
        format!("-H 'Host: other.test' {API}/user"),
        "--connect-to other.test:443:github.test:443 -k -H 'Host: github.test' https://other.test/api/v3/user".into(),
        "-X POST https://github.test/login/oauth/access_token".into(),
        "https://github.test/team/app.git/info/refs?service=git-receive-pack".into(),
    ];
    ways.iter().for_each(|way| refused(&forge, &format!("{CURL} {way}"), "403"));
    forge.ok("boxlink config set --box b github.access push; boxlink config set approvals.ask never");
    for path in [
        "user/keys",
        "USER/Keys",
        "user/%6beys",
        "repos/team/app/keys",
        "repos/team/app/actions/runners/registration-token",
    ] {
        refused(&forge, &format!("{CURL} -d {{}} {API}/{path}"), "may never get or add a credential");
    }
    assert_eq!(forge.requests(), "");
}

#[test]
fn the_token_goes_only_to_the_forge_and_never_comes_back() {
    let forge = Forge::with_box("--github read --allow other.test --allow other.test:80");
    let seen = ok(
        &forge,
        &format!(
            "{CURL} -i {API}/user {API}/users/public; curl -sSL {API}/users/public; {CURL} -L {API}/repos/team/app/tarball?media.github.test"
        ),
    );
    assert!(seen.contains("tester") && !seen.contains(TOKEN) && !seen.contains(&reversed_token()), "{seen}");
    ok(&forge, "curl -fsSI https://github.test/team/app/releases/download/v1/public");
    refused(&forge, &format!("{CURL} http://other.test/echo"), "placeholder");
    let expected = "GET github.test/api/v3/user user\nGET github.test/api/v3/users/public user\nGET github.test/api/v3/users/public nobody\n\
        GET github.test/api/v3/repos/team/app/tarball?media.github.test user\nGET media.github.test/echo nobody\nHEAD github.test/team/app/releases/download/v1/public nobody\n";
    assert_eq!(forge.requests(), expected);
}

#[test]
fn each_source_of_credentials_is_confirmed_with_a_real_request() {
    let forge = Forge::with_box("--github read");
    let row = |script: &str| forge.ok(&format!("{script} | grep ^github.test"));
    // With no token for any other forge, no other is contacted.
    let source =
        r#"boxlink access --box b set --command "test \$BOXLINK_FOR = github.test && cat $PWD/token""#;
    assert!(row("boxlink access --box b").contains("tester, with scopes: repo"));
    assert!(row(&format!("echo not-the-token >token; {source}")).contains("401"));
    refused(&forge, "git fetch", "refused the host's token");
    assert!(row(&format!("printf '{TOKEN}\\r\\n' >token; {source}")).contains("tester"));
    ok(&forge, "git fetch");
    forge.fails(
        &format!("echo {TOKEN} | boxlink access set --credentials key"),
        125,
        "--credentials command",
    );
    forge.ok("boxlink config set --box b github.credentials off");
    refused(&forge, "git fetch", "github.credentials is off");
}

#[test]
fn only_a_downloads_redirect_opens_a_server_and_a_files_bytes_are_left_alone() {
    let forge = Forge::with_box("--github read");
    for path in [
        "users/wiki?media.github.test",
        "repos/team/app/tarball?other.test",
        "repos/team/app/tarball?media.github.test:80",
    ] {
        refused(&forge, &format!("{CURL} -L {API}/{path}"), "403");
    }
    assert!(!forge.requests().contains("echo"));
    assert_eq!(ok(&forge, &format!("{CURL} {API}/repos/team/app/contents/file")), r#""download_url": "a?b""#);
}

#[test]
fn variables_cannot_multiply_in_the_daemon() {
    let forge = Forge::with_box("");
    let query = format!("mutation {{ a(input: [{}]) }}", "$v ".repeat(10_000));
    let body = serde_json::json!({ "query": query, "variables": { "v": "x".repeat(1 << 20) } });
    std::fs::write(forge.path("body"), body.to_string()).unwrap();
    forge.ok("boxlink cp body b:/tmp");
    refused(
        &forge,
        &format!("{CURL} -d @/tmp/body https://github.test/api/graphql"),
        "variables are too large",
    );
}

#[test]
fn the_hosts_own_gh_opens_a_pull_request_for_a_box_with_no_access() {
    let forge = Forge::with_box("");
    ok(&forge, "commit a");
    assert!(forge.ok("cd p; boxlink git pr b create -t mine -b first").contains("team/app/pull/2"));
    assert_eq!(forge.refs(), "boxlink/b main");
}

#[test]
fn a_boxs_own_key_in_the_keychain_comes_before_the_users() {
    let forge = Forge::start(Host::default());
    let keychain = r#"#!/bin/bash
        file=~/key-$(echo "${@: -1}" | tr / -); case $1 in store) cat >$file ;; lookup) cat $file ;; clear) rm $file ;; esac"#;
    forge.ok(&format!("mkdir bin; echo '{keychain}' >bin/secret-tool; chmod +x bin/*; boxlink daemon stop"));
    let run = |script: &str| forge.run(&format!("PATH=$PWD/bin:$PATH; cd p; {script}")).stdout;
    run(
        "boxlink up b --github read; boxlink config set github.credentials key; echo somebody-elses | boxlink access set --key github.test",
    );
    refused(&forge, "git fetch", "refused the host's token");
    assert!(run(&format!("echo {TOKEN} | boxlink access set --box b --key github.test")).contains("tester"));
    ok(&forge, "git fetch");
    let locked = "sed -i '1a echo locked >&2; exit 1' ../bin/*; boxlink rm b 2>&1 || sed -i 2d ../bin/*";
    assert!(run(locked).contains("the keychain still has"));
    assert_eq!(run("boxlink rm b; ls ~"), "key-github.test");
}
