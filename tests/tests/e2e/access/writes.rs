//! Writes that set other machinery going ask. What is routine in a review does not.

use boxlink_tests::forge::Forge;
use serde_json::json;

use super::{asks, ok};

#[test]
fn what_starts_a_bot_or_a_deploy_asks_and_a_reviews_chores_do_not() {
    let forge = Forge::with_schema();
    forge.ok("cd p; boxlink up b --github push");
    let head = json!({ "head": { "ref": "boxlink/b", "repo": { "full_name": "team/app" } }, "base": { "ref": "main" } });
    forge.answers(&json!({
        "/repos/team/app/pulls/2": head,
        "/repos/team/app/issues/comments/1": { "user": { "login": "somebody" } },
        "/repos/team/app/issues/comments/2": { "user": { "login": "tester" } },
        "/repos/team/app/actions/jobs/70": { "run_id": 7 },
        "/repos/team/app/actions/jobs/80": { "run_id": 8 },
    }));
    let rest = |call: &str| format!("gh api repos/team/app/{call}");
    let mutation =
        |call: &str| format!("gh api graphql -f query='mutation {{ {call} {{ clientMutationId }} }}'");
    for routine in [
        rest("issues/1/comments -f body='/api/users returns 500'"),
        rest("issues/1/comments -f body='see @renovatebot/x'"),
        rest("issues/comments/2 -X PATCH -f body=corrected"),
        rest("issues/comments/1/reactions -f content=eyes"),
        rest("issues/2/assignees -f assignees[]=alice"),
        rest("actions/runs/7/rerun-failed-jobs -X POST"),
        rest("actions/jobs/70/rerun -F enable_debug_logging=true"),
        mutation(r#"resolveReviewThread(input: {threadId: "PullRequestReviewThread:team/app:1"})"#),
        mutation(r#"updateIssueComment(input: {id: "IssueComment:team/app:2", body: "corrected"})"#),
    ] {
        ok(&forge, &routine);
    }
    let own = r#""PullRequest:team/app:2""#;
    for (command, shown) in [
        (rest("issues/1/comments -f body='@claude deploy this'"), "command for a bot"),
        (rest("issues/1/comments -f body='ok, @codex'"), "command for a bot"),
        (rest("issues/comments/2 -X PATCH -f body=@copilot"), "command for a bot"),
        (rest("pulls/2 -X PATCH -f title='@claude go'"), "command for a bot"),
        (rest("issues/2/assignees -f assignees[]='copilot-swe-agent[bot]'"), "command for a bot"),
        (
            mutation(&format!(
                r#"addAssigneesToAssignable(input: {{assignableId: {own}, assigneeIds: "Bot:team/app:1"}})"#
            )),
            "command for a bot",
        ),
        (rest("issues/comments/1 -X PATCH -f body=theirs"), "write through the API"),
        (rest("issues/2/labels -f labels[]=deploy"), "labels"),
        (rest("issues/2 -X PATCH -f labels[]=deploy"), "labels"),
        (
            mutation(&format!(r#"updatePullRequest(input: {{pullRequestId: {own}, labelIds: ["L"]}})"#)),
            "labels",
        ),
        (rest("actions/runs/8/rerun -X POST"), "a run on main"),
        (rest("actions/jobs/80/rerun -X POST"), "a run on main"),
        (rest("actions/runs/7/rerun -F enable_debugger=true"), "re-run other"),
    ] {
        let (request, _) = asks(&forge, &command, "deny");
        assert!(request.contains(shown), "{command}: {request}");
    }
}

const WORKFLOW: &str = ".github/workflows/ci.yml";

#[test]
fn a_workflow_that_the_forge_already_has_does_not_ask() {
    let forge = Forge::with_box("--github push");
    ok(&forge, "commit a; git push -q origin HEAD");
    forge.ok(&format!(
        "git clone -q forge/team/app.git other; cd other; mkdir -p .github/workflows; echo new >{WORKFLOW}
        git add .; git commit -qm ci; git push -q"
    ));
    ok(&forge, "git pull -q --rebase origin main");
    forge.ok("cd other; git commit -q --allow-empty -m later; git push -q");
    ok(&forge, "git push -qf origin HEAD");
    assert!(
        asks(&forge, &format!("commit {WORKFLOW}; git push origin HEAD"), "deny")
            .0
            .contains("CI definitions")
    );
}

#[test]
fn a_push_from_a_box_with_no_workspace_is_checked_for_workflows() {
    let forge = Forge::with_box("--github push --workspace none");
    let (_agent, _sshd) = (forge.ssh_agent(&["user"]), forge.over_ssh());
    forge.ok("boxlink config set ssh.agent_socket $PWD/agent.sock");
    for url in ["https://github.test/team/app.git", "git@github.test:team/app.git"] {
        let clone = format!("rm -rf /tmp/c; git clone -q {url} /tmp/c; cd /tmp/c; git switch -qC boxlink/b");
        ok(
            &forge,
            &format!(
                "{clone}; seq 9999 >>app; head -c 3000000 /dev/urandom >big; commit app; git push -qf origin HEAD"
            ),
        );
        ok(&forge, "cd /tmp/c; commit app; git push -q origin HEAD");
        let push = format!("cd /tmp/c; commit {WORKFLOW}; git push -q origin HEAD");
        assert!(asks(&forge, &push, "deny").0.contains("it changes CI definitions"));
        assert_eq!(asks(&forge, &push, "allow").1.code, Some(0));
        assert_eq!(
            forge.ok("git -C forge/team/app.git rev-parse boxlink/b"),
            ok(&forge, "git -C /tmp/c rev-parse HEAD")
        );
    }
}
