//! A box for each task: listing, reviewing and merging.

use boxlink_tests::forge::Forge;
use boxlink_tests::{Host, Tmux};
use serde_json::json;

use super::{STAND_IN, agent, assert_has, with_stand_in};

const COMMIT: &str = "c() { echo $2 >$1; git add $1; git commit -qm $1; };";

fn project() -> Forge {
    Forge::as_github(Host::default())
}

#[test]
fn ls_shows_the_project_agent_commits_changes_and_requests() {
    let agents = with_stand_in();
    agent(
        &agents,
        &format!(
            "{COMMIT} git switch -qc other; c one; c two; echo x >>app; touch a b; ! curl -s https://docs.example.test"
        ),
    );
    agents.ok(&format!("{COMMIT} cd p; c mine"));
    let words = agents.ok("boxlink ls | cut -c1-200 | xargs -L1");
    assert_eq!(
        words,
        "NAME STATE PROJECT AGENT AHEAD BEHIND CHANGES WAITING ADDRESS GITHUB SSH-AGENT\nb running p claude:ended 2 1 3 1 local off off"
    );
    let stopped = &agents.json("boxlink down b; boxlink ls --json")[0];
    assert_eq!(
        [&stopped["state"], &stopped["behind"], &stopped["changes"]],
        [&json!("stopped"), &json!(1), &json!(null)]
    );
}

#[test]
fn diff_shows_all_of_the_boxs_work_and_none_of_the_users() {
    let forge = project();
    forge.ok(&format!("{COMMIT} cd p; c old 1; echo mine >>app; echo draft >draft; boxlink up b; c later"));
    assert_eq!(forge.ok("cd p; boxlink diff"), "");
    let work = "c committed; echo staged >staged; git add staged; echo box >>app; rm old; touch new; git update-ref refs/boxlink/sent HEAD";
    let status = forge.ok(&format!("X b sh -c '{COMMIT} {work}; git status -s'"));
    assert_eq!(
        forge.ok("cd p; boxlink diff --name-status"),
        "M\tapp\nA\tcommitted\nA\tnew\nD\told\nA\tstaged"
    );
    assert_eq!(forge.ok("boxlink diff b -- app | tail -3"), " app\n mine\n+box");
    assert_eq!(forge.ok("X b git status -s"), status);
}

#[test]
fn diff_goes_through_the_users_pager_and_cannot_be_made_to_hide_a_line() {
    let forge = project();
    forge.ok(
        "cd p; git config --global core.pager 'sed s/^/paged:/'; boxlink up b; X b sh -c 'echo plain >>app'",
    );
    let tmux = Tmux::start(&forge, "boxlink diff");
    tmux.expect("paged:+plain");
    forge.ok(r#"X b sh -c 'printf "evil\r\033[Kfine\n" >>app'"#);
    tmux.type_line("clear; boxlink diff");
    tmux.expect(r"paged:+evil\r\u{1b}[Kfine");
}

#[test]
fn merge_brings_what_diff_showed_or_says_what_is_not_committed() {
    let forge = project();
    forge.ok(&format!("{COMMIT} cd p; echo draft >draft; boxlink up b; c mine; X b touch work"));
    // Within one second, the mirror has the snapshot already, and its git hangs up at once.
    forge.ok("cd p; for _ in $(seq 20); do boxlink diff >/dev/null; done");
    forge.fails("cd p; boxlink git merge", 125, "has not committed its changes to work");
    forge.ok(
        "cd p; boxlink git merge --commit='The work'; test -e work; test \"$(git status -s)\" = '?? draft'",
    );
    assert_eq!(
        forge.ok("git -C p log --format=%s -1; git -C p log --format=%s -1 HEAD^2"),
        "Merge box b\nThe work"
    );

    // A commit that the working tree hides would not have been seen in the diff.
    forge.ok(&format!("X b sh -c '{COMMIT} git switch -q --detach; c app evil; echo app >app'"));
    forge.fails("cd p; boxlink git merge b", 125, "has not committed its changes to app");
    let merged = forge.run("X b sh -c 'git checkout -q app; touch log'; cd p; boxlink git merge; cat app");
    assert!(merged.stdout.ends_with("evil") && merged.stderr.contains("has not committed log"), "{merged:?}");
}

#[test]
fn merge_never_brings_the_users_own_work_that_the_box_began_with() {
    let forge = project();
    forge.ok(&format!("{COMMIT} cd p; git switch -qc private; c private; boxlink up a; git switch -q main; echo wip >>app; touch draft; boxlink up b"));
    forge.ok(&format!(
        "X a sh -c '{COMMIT} c from-a'; X b sh -c 'touch from-b; git add -A; git commit -qm all'"
    ));
    for name in ["a", "b", "b"] {
        assert_has(
            &forge.run(&format!("cd p; boxlink git merge {name}")).stderr,
            &["only the rest was taken"],
        );
    }
    let state =
        "cd p; git log --format=%s | xargs; git ls-files | xargs; git show HEAD:app; git status -s | xargs";
    assert_eq!(forge.ok(state), "all from-a first\napp from-a from-b\napp\nM app ?? draft");

    forge.ok("X b sh -c 'sed -i 1itop app; git commit -qam top'");
    forge.fails("cd p; boxlink git merge b", 125, "you have uncommitted changes to app");
}

#[test]
fn review_works_in_an_empty_project_and_a_subfolder_and_names_other_branches() {
    let forge = project();
    forge.ok("git init -q new; cd new; boxlink up b; X b sh -c 'mkdir src; touch src/a top'");
    assert_eq!(forge.ok("cd new; mkdir src; cd src; boxlink diff --name-only b -- ."), "src/a");
    assert_eq!(forge.ok("cd new; boxlink git merge --commit >/dev/null; git ls-files | xargs"), "src/a top");
    forge.ok(&format!("X b sh -c '{COMMIT} git switch -qc aside; c aside; git switch -q -'"));
    assert_has(&forge.run("boxlink diff b").stderr, &["here as boxlink-b/aside"]);
}

#[test]
fn a_checkout_with_no_commits_of_its_own_follows_the_user_to_another_branch() {
    let agents = with_stand_in();
    agents.ok(&format!("{COMMIT} cd p; git switch -qc feature; c feature"));
    assert_eq!(agent(&agents, "ls | xargs").0, "app feature");
    agents.ok("git -C p switch -q main");
    assert_eq!(
        agent(&agents, "ls | xargs"),
        ("app".into(), "boxlink: the checkout moved to the commit that you are on".into())
    );
}

#[test]
fn a_checkout_catches_up_when_that_is_safe_and_else_says_how_far_behind_it_is() {
    let agents = with_stand_in();
    agent(&agents, "touch untracked");
    agents.ok(&format!("{COMMIT} cd p; c one"));
    let (files, notes) = agent(&agents, &format!("{COMMIT} ls | xargs; c own"));
    assert_eq!(
        (&*files, &*notes),
        ("app one untracked", "boxlink: the checkout caught up with 1 commit of yours")
    );
    agents.ok(&format!("{COMMIT} cd p; c two; c three"));
    let (files, notes) = agent(&agents, "ls | xargs");
    assert_eq!(files, "app one own untracked");
    assert_has(&notes, &["2 commits behind yours, since it has commits of its own"]);
    agents.ok(&format!("{} --no-edit", notes.split('`').nth(1).unwrap()));
    assert_eq!(agents.ok("boxlink diff b --name-only | xargs"), "own untracked");
    assert_eq!(agent(&agents, "ls | xargs"), ("app one own three two untracked".into(), String::new()));
}

#[test]
fn a_new_box_of_an_old_name_pushes_a_fresh_branch() {
    let forge = project();
    let push = format!(
        "cd p; boxlink up b --github push; X b sh -c '{COMMIT} c new $$; git push -qf origin HEAD'; boxlink rm b"
    );
    (0..3).for_each(|_| drop(forge.ok(&push)));
    assert_eq!(forge.refs(), "boxlink/b boxlink/b.2 boxlink/b.3 main");
    forge.ok("boxlink config set approvals.timeout 0.1; cd p; boxlink up b --github push");
    forge.fails("X b git push -f origin HEAD:boxlink/b", 1, "nobody answered");
}

#[test]
fn a_box_in_which_an_agent_works_takes_no_second_task() {
    let agents = with_stand_in();
    let _first = agents.start(&format!(
        "{STAND_IN} exec boxlink run --agent claude --name b -- 'touch /tmp/began; sleep 1000'"
    ));
    agents.until("X b test -e /tmp/began");
    agents.fails(&format!("{STAND_IN} agent true"), 125, "give this task a box of its own");
    agents.fails("boxlink rm b", 125, "claude is still running in it");
    assert_eq!(agents.json("boxlink ls --json")[0]["agent_running"], true);
    agents.fails(
        &format!("{STAND_IN} boxlink up c; cd ../lib; boxlink run --agent claude --name c"),
        125,
        "belongs to the project",
    );
}

#[test]
fn many_boxes_of_one_project_are_made_and_removed_at_once() {
    let forge = project();
    let all = |command: &str| {
        forge.ok(&format!("cd p; seq 20 | xargs -P20 -I@ boxlink {command} b@; git remote | wc -l"))
    };
    assert_eq!([all("up"), all("rm")], ["21", "1"]);
}

#[test]
fn a_command_that_waits_ends_in_time_for_the_model_to_hear_why() {
    let agents = with_stand_in();
    agents.ok("boxlink config set approvals.agent_wait 0.3");
    let push =
        format!("{STAND_IN} agent 'git push origin HEAD:main 2>/tmp/said || cat /tmp/said' --github push");
    agent(&agents, "git commit -qm work --allow-empty");
    let ran = agents.run(&push);
    assert_has(
        &ran.stdout,
        &["waiting for approval to push main", "the user has not answered yet", "run exactly the same again"],
    );
    assert_has(&ran.stderr, &["box b wants to push main"]);
    agents.ok(&format!("boxlink approvals allow $(boxlink approvals | head -1 | cut -d' ' -f1); {push}"));
    assert_eq!(agents.ok("git -C forge/team/app.git log --format=%s -1 main"), "work");
}

#[test]
fn a_restored_box_has_the_agents_history_but_no_login_and_takes_the_agent_again() {
    let agents = with_stand_in();
    agent(&agents, "echo talk >~/.claude/history.jsonl; echo SECRET-LOGIN >~/.claude/.credentials.json");
    agents.ok("boxlink rm b; ! grep -rs -D skip SECRET-LOGIN ../boxlink || exit; ! ls ../boxlink/state/trash/*/{lent,authority}.json || exit; boxlink restore b");
    assert_eq!(agent(&agents, "cat ~/.claude/history.jsonl; echo ${ANTHROPIC_API_KEY:+key}").0, "talk\nkey");
}
