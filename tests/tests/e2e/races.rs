//! Many boxes of one project at once.

use crate::workspace::project;

#[test]
fn fifty_boxes_start_run_and_go_at_once() {
    let host = project();
    let all = |script: &str| {
        host.ok(&format!(
            "cd p; for n in $(seq 25); do (set -e; {script}) & jobs+=($!); (boxlink run -- git commit -q --allow-empty -m run-$n) & jobs+=($!); done
            for n in $(seq 50); do git config user.mine $n 2>/dev/null || :; done; for job in ${{jobs[@]}}; do wait $job; done"
        ))
    };
    all(
        "boxlink up b$n; X b$n sh -c \"git commit -q --allow-empty -m gone-$n; git tag t; boxlink-ctl land; git commit -q --amend --allow-empty -m up-$n\"; boxlink rm b$n",
    );
    assert_eq!(host.ok("boxlink ls --json; cd p; git remote; git log --remotes --format=%s | grep -c '^run-\\|^up-'; git fsck --no-dangling"), "[]\norigin\n50");
    assert_eq!(host.ok("cat ../boxlink/state/daemon.log; boxlink log | grep -c 'could not' || :"), "0");
}

#[test]
fn a_lock_that_the_users_own_git_holds_is_waited_for() {
    let host = project();
    host.ok("cd p; touch .git/config.lock; boxlink up b & sleep 0.5; rm .git/config.lock; wait $!; git fetch -q boxlink-b");
}
