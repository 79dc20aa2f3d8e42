//! A box reads the project's repositories and public ones. Anything else asks.

use boxlink_tests::Host;
use boxlink_tests::forge::Forge;
use serde_json::json;

use super::{asks, ok, refused};

const CURL: &str = r#"curl -sS --fail-with-body -H "Authorization: token $GH_TOKEN""#;

fn with_box(forge: Forge) -> Forge {
    forge.ok(
        "mkdir forge/world; git clone -q --bare lib forge/world/open.git; cd p; boxlink up b --github push",
    );
    forge
}

#[track_caller]
fn is_kept_from_the_box(forge: &Forge, command: &str, shown: &str) {
    let (request, ran) = asks(forge, command, "deny");
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(request.contains(shown), "{command}: {request}");
    assert!(ran.code != Some(0) && !said.contains(" in team/lib"), "{command}: {ran:#?}");
}

#[test]
fn another_private_repository_asks_by_every_way_in() {
    let forge = with_box(Forge::as_github(Host::default()));
    forge.answers(&json!({ "/repositories/9": { "full_name": "team/lib", "private": true } }));
    let lfs = r#"-d '{"operation": "download", "objects": []}' https://github.com/team/lib.git/info/lfs/objects/batch"#;
    for command in [
        "git clone https://github.com/team/lib.git /tmp/lib",
        "git clone https://www.github.com/Team/LIB /tmp/lib",
        "git clone git@github.com:team/lib.git /tmp/lib",
        "git push https://github.com/team/lib.git HEAD",
        &format!("{CURL} -d 0000 https://github.com/team/lib.git/git-upload-pack"),
        &format!("{CURL} {lfs}"),
        &format!("{CURL} https://github.com/team/lib/archive/main.zip"),
        &format!("{CURL} https://raw.githubusercontent.com/team/lib/main/lib"),
        "gh api repos/team/lib/contents/lib",
        "gh api repositories/9/contents/lib",
        "gh api repos/team/app/compare/main...team:lib:main",
        "gh api -X GET search/code -f q='password repo:team/lib'",
        "gh api markdown -f text='#1' -f context=team/lib",
    ] {
        is_kept_from_the_box(&forge, command, "github.com/team/lib");
    }
    for command in ["gh api user/repos", "gh api notifications", "gh api -X GET search/code -f q=password"] {
        is_kept_from_the_box(&forge, command, "github.read");
    }
    let reached = forge.requests();
    let is_lookup =
        |line: &&str| line.contains(" nobody") || line.rsplit('/').count() <= 4 && line.contains("/repos");
    assert!(reached.lines().all(|line| is_lookup(&line)), "{reached}");
}

#[test]
fn one_answer_serves_a_whole_clone_and_a_grant_or_a_setting_serves_for_good() {
    let forge = with_box(Forge::as_github(Host::default()));
    let clone = "rm -rf /tmp/lib; git clone -q https://github.com/team/lib.git /tmp/lib; cat /tmp/lib/lib";
    assert_eq!(asks(&forge, clone, "allow").1.stdout, "lib");
    forge.ok("boxlink daemon stop");
    assert_eq!(asks(&forge, clone, "allow --always").1.stdout, "lib");
    forge.ok("boxlink daemon stop");
    assert_eq!(ok(&forge, clone), "lib");
    forge.ok("boxlink rm -f b; cd p; boxlink up b --github read; boxlink config set github.read all");
    assert_eq!(ok(&forge, &format!("gh api user/repos >/dev/null; {clone}")), "lib");
}

#[test]
fn the_projects_remotes_its_submodules_and_public_repositories_do_not_ask() {
    let forge = Forge::as_github(Host::default());
    forge.ok("for name in tool base; do git clone -q --bare lib forge/team/$name.git; done
        cd p; git remote add upstream https://github.com/team/base.git
        git config -f .gitmodules submodule.t.url ../tool.git; git config -f .gitmodules submodule.t.path t");
    let forge = with_box(forge);
    ok(
        &forge,
        "for each in team/tool team/base world/open; do git clone -q https://github.com/$each.git /tmp/$each; done",
    );
    let raw = format!(
        "{CURL} https://raw.githubusercontent.com/team/app/main/app; echo; {CURL} https://gist.githubusercontent.com/u/1/raw"
    );
    assert_eq!(ok(&forge, &raw), "/team/app/main/app for the user\n/u/1/raw for anybody");
    refused(&forge, "git clone https://github.com/team/missing.git", "not found");
    // What the box itself writes there counts for nothing.
    let added = "git remote add lib https://github.com/team/lib.git; git config -f .gitmodules submodule.l.url ../lib.git; git fetch lib";
    is_kept_from_the_box(&forge, added, "team/lib");
}

#[test]
fn a_search_or_a_timeline_shows_nothing_of_other_private_repositories() {
    let forge = with_box(Forge::as_github(Host::default()));
    let issue = |name: &str| json!({ "title": name, "repository_url": format!("https://api.github.com/repos/{name}") });
    let issues = ["team/app", "team/lib", "world/open"].map(issue);
    forge.answers(&json!({
        "/search/issues": { "items": issues },
        "/repos/team/app/issues/1/timeline": issues.iter().map(|issue| json!({ "source": { "issue": issue } })).collect::<Vec<_>>(),
        "/repos/team/app/issues/1/parent": issues[1],
    }));
    let expected = "team/app\nworld/open";
    assert_eq!(ok(&forge, "gh api -X GET search/issues -f q=crash -q .items[].title"), expected);
    assert!(forge.requests().contains("q=crash+is%3Apublic user"), "{}", forge.requests());
    assert_eq!(ok(&forge, "gh api repos/team/app/issues/1/timeline -q .[].source.issue.title"), expected);
    is_kept_from_the_box(&forge, "gh api repos/team/app/issues/1/parent", "team/lib");
}

#[test]
fn graphql_cannot_walk_from_the_project_into_another_private_repository() {
    let forge = with_box(Forge::with_schema());
    let query = |text: &str| format!("gh api graphql -f query='{text}'");
    let in_app = |text: &str| query(&format!(r#"{{ repository(owner: "team", name: "app") {{ {text} }} }}"#));
    let file = r#"object(expression: "HEAD:lib") { ... on Blob { text } }"#;
    for (command, shown) in [
        (query(&format!(r#"{{ repository(owner: "team", name: "lib") {{ {file} }} }}"#)), "team/lib"),
        (in_app(&format!("forks(first: 1) {{ nodes {{ {file} }} }}")), "team/lib"),
        (in_app("issue(number: 3) { subIssues(first: 1) { edges { node { title: body } } } }"), "team/lib"),
        (
            in_app(
                "issue(number: 3) { timelineItems(first: 1) { nodes { ... on CrossReferencedEvent { source { ... on Comment { body } } } } } }",
            ),
            "team/lib",
        ),
        (
            in_app(&format!("owner {{ repositories(first: 1) {{ nodes {{ {file} }} }} }}")),
            "RepositoryOwner.repositories",
        ),
        (
            query(r#"{ node(id: "IssueComment:team/lib:1") { ...F } } fragment F on Comment { body }"#),
            "team/lib",
        ),
        (query(r#"{ nodes(ids: ["Blob:team/lib:1"]) { ... on Blob { text } } }"#), "team/lib"),
        (query(r#"{ node(id: "GistComment:team/lib:1") { ... on Comment { body } } }"#), "GistComment by id"),
        (query(r#"{ search(query: "x", type: ISSUE, first: 1) { issueCount } }"#), "search"),
    ] {
        is_kept_from_the_box(&forge, &command, shown);
    }
    let links = in_app("issue(number: 3) { body subIssues(first: 1) { nodes { title } } }");
    assert_eq!(
        ok(&forge, &links),
        r#"{"data":{"repository":{"issue":{"body":"body in team/app","subIssues":{"nodes":[]}}}}}"#
    );
    let after_a_write = r#"mutation { addReaction(input: {subjectId: "PullRequest:team/app:2", content: EYES}) {
        subject { ... on PullRequest { closingIssuesReferences(first: 1) { nodes { body } } } } } }"#;
    assert!(ok(&forge, &query(after_a_write)).contains(r#""nodes":[]"#));
    assert!(
        ok(&forge, &query(&format!(r#"{{ repository(owner: "world", name: "open") {{ {file} }} }}"#)))
            .contains("text in world/open")
    );
    let walk = in_app(&format!("forks(first: 1) {{ nodes {{ {file} }} }}"));
    assert!(asks(&forge, &walk, "allow").1.stdout.contains("text in team/lib"));
}

#[test]
fn no_read_returns_a_secret_and_an_unknown_one_asks() {
    let forge = with_box(Forge::as_github(Host::default()));
    forge.ok("boxlink config set github.read all");
    for read in [
        "repos/team/app/secret-scanning/alerts",
        "orgs/team/secret-scanning/alerts",
        "repos/team/app/hooks/1",
        "repos/team/app/actions/runners/downloads",
        "'user/codespaces/one?internal=true'",
        r#"graphql -f query='{ repository(owner: "team", name: "app") { object { ... on Commit { u: tarballUrl } } } }'"#,
        "graphql -f query='{ enterprise { ownerInfo { samlIdentityProvider { recoveryCodes } } } }'",
    ] {
        refused(&forge, &format!("gh api {read}"), "may never get or add a credential");
    }
    assert_eq!(forge.requests(), "");
    is_kept_from_the_box(&forge, "gh api repos/team/app/brand-new", "does not know");
    is_kept_from_the_box(&forge, "gh api graphql -f query='{ viewer { brandNew } }'", "User.brandNew");
    ok(&forge, "gh api repos/team/app/actions/workflows/token.yml");

    forge.answers(
        &json!({ "/repos/team/app/actions/jobs/1/logs": "https://objects.test/echo?sig=SIGNATURE" }),
    );
    let followed =
        ok(&forge, &format!("{CURL} -iL https://api.github.com/repos/team/app/actions/jobs/1/logs"));
    assert!(
        !followed.contains("SIGNATURE")
            && forge.requests().contains("objects.test/echo?sig=SIGNATURE nobody"),
        "{followed}"
    );
}
