//! `git merge`, `land` and `push` in a loop of review, and beside the user's own files.

use crate::download::cloned;
use crate::workspace::{project, project_with_submodule};

#[test]
fn a_merge_never_overwrites_a_file_that_the_user_ignores() {
    for (mine, theirs) in [
        ("x.log", "x.log"),
        ("out.log/file", "out.log/file"),
        ("out.log/file", "out.log"),
        ("x.log", "x.log/file"),
    ] {
        let host = cloned();
        let write = |path: &str, text: &str| format!("mkdir -p $(dirname {path}); echo {text} >{path}");
        host.ok(&format!(
            "cd p; {}; X b sh -c '{}; git add -f .; git commit -qm theirs'",
            write(mine, "mine"),
            write(theirs, "box")
        ));
        host.fails("cd p; boxlink git merge", 125, "ignored files there");
        assert_eq!(host.ok(&format!("cat p/{mine}")), "mine");
    }
}

#[test]
fn merging_again_brings_only_what_is_new() {
    for (before, merge) in
        [("echo mine >>a", "boxlink git merge"), (":", "boxlink git merge -- --squash; git commit -qm $n")]
    {
        let host = project();
        host.ok(&format!("cd p; {before}; boxlink up b; for n in one two six; do X b sh -c \"echo $n >b; git commit -qam $n\"; {merge}; done"));
        assert_eq!(host.ok("cd p; cat b; git log -3 --format=%s"), "six\nsix\ntwo\none");
        assert_eq!(
            host.ok(&format!(
                "cd p; git reset -q --keep HEAD~3; n=all; {{ {merge}; }} >/dev/null; git show HEAD:b HEAD:a"
            )),
            "six\na"
        );
    }
}

#[test]
fn a_merge_takes_the_place_of_a_download_of_the_same_files() {
    let host = cloned();
    host.ok("cd p; X b sh -c 'echo box | tee a >new; rm gone; git add .; git commit -qm work'; boxlink download -y; echo mine >new");
    host.fails("cd p; boxlink git merge", 125, "uncommitted changes to new,");
    assert_eq!(host.ok("cd p; echo box >new; boxlink git merge >/dev/null; git status --porcelain; git log -1 --format=%s; cat a new"), "work\nbox\nbox");
}

#[test]
fn work_on_another_branch_is_not_passed_over() {
    let host = cloned();
    host.ok("X b sh -c 'git switch -qc feat; git commit -q --allow-empty -m feat'");
    for call in ["push", "land"] {
        host.fails(&format!("cd p; boxlink git {call}"), 125, "boxlink git checkout b feat");
    }
    assert_eq!(host.ok("cd p; boxlink git checkout b feat; boxlink git push; git -C ../origin.git log -1 --format=%s feat"), "feat");
    host.ok("cd p; X b sh -c 'git switch -qd; git commit -q --allow-empty -m loose'; boxlink git merge; boxlink rm b");
}

#[test]
fn changes_that_git_status_hides_are_still_shown_and_kept() {
    let host = project_with_submodule();
    host.ok("cd p; boxlink up b; X b sh -c 'git update-index --assume-unchanged a; git update-index --skip-worktree b; echo box | tee a b >deps/lib/code'");
    assert_eq!(
        host.fails("cd p; boxlink diff --name-only", 0, "submodule deps/lib has uncommitted").stdout,
        "a\nb"
    );
    host.fails("boxlink rm b", 125, "changes to a, b, deps/lib/code");
}
