//! Getting a project into a box, and its commits back out.

use boxlink_tests::{Guest, Host};

/// A project in `p/` whose origin is `origin.git`, with two commits on main.
pub fn project() -> Host {
    let host = Host::default();
    host.ok("git config --global user.name 'A \"T\" #1'; git config --global user.email t@example.test
        git config --global init.defaultBranch main; git config --global protocol.file.allow always
        git init -q --bare origin.git; git clone -q origin.git p 2>/dev/null; cd p
        for name in a b c gone; do echo $name >$name; done; echo '*.log' >.gitignore; git add .; git commit -qm one
        mkdir dir; echo nested >dir/file; git add .; git commit -qm two; git push -qu origin main");
    host
}

const ADD_SUBMODULE: &str =
    "git init -q ../lib; (cd ../lib; echo lib >code; echo '*.o' >.gitignore; git add .; git commit -qm lib)
    git submodule -q add ../lib deps/lib; git commit -qm submodule";

pub fn project_with_submodule() -> Host {
    let host = project();
    host.ok(&format!("cd p; {ADD_SUBMODULE}"));
    host
}

const COMMIT: &str = "X b sh -c 'echo $$ >>work; git add work; git commit -qm work'";
const LANDED: &str = "[ \"$(git -C p rev-parse boxlink-b/boxlink/b)\" = \"$(X b git rev-parse HEAD)\" ]";

#[test]
fn a_clone_has_the_history_the_remotes_the_submodules_and_the_uncommitted_work() {
    let host = project_with_submodule();
    host.ok("cd p; git tag -am v1 v1; echo staged >a; git add a; echo edited >>a; rm gone; echo new >new; ln -s a link; echo changed >deps/lib/code");
    host.ok("cd p/dir; boxlink up b");
    for question in [
        "status --porcelain",
        "diff",
        "diff --cached",
        "log --format=%H",
        "remote get-url origin",
        "describe",
        "rev-parse origin/main",
        "submodule status",
    ] {
        assert_eq!(
            host.ok(&format!("X b git {question} | cut -d'(' -f1")),
            host.ok(&format!("git -C p {question} | cut -d'(' -f1")),
            "{question}"
        );
    }
    let made = host.ok("X b sh -c 'pwd; git branch --show-current; git fsck --no-dangling; git commit -qm x; git log -1 --format=\"%an %ae\"'");
    assert_eq!(made, "/workspace\nboxlink/b\nA \"T\" #1 t@example.test");
}

#[test]
fn secrets_hooks_stashes_and_other_branches_stay_on_the_host() {
    let host = project();
    host.ok("cd p; git switch -qc private; echo SECRET-branch >a; git commit -qam private; git tag private-tag; git switch -q main
        echo SECRET-stash >a; git stash -q; echo SECRET-hook >.git/hooks/pre-commit; echo SECRET-ignored >debug.log
        git remote add fork https://user:SECRET-url@forge.test/o/r.git; git config http.extraHeader SECRET-header
        echo SECRET-env >.env.local; echo template >.env.example; ssh-keygen -qt ed25519 -N '' -f deploy; rm deploy.pub; git init -q nested");
    let said = host.fails("cd p; boxlink up b", 0, "left out .env.local").stderr;
    assert!(said.contains("left out deploy,") && said.contains("left out nested/"), "{said}");
    assert_eq!(
        host.ok("X b git status --porcelain; X b git remote get-url fork"),
        "?? .env.example\nhttps://forge.test/o/r.git"
    );
    host.ok("X b sh -c '! grep -r SECRET . && ! git cat-file --batch-all-objects --batch | grep -a SECRET && ! git for-each-ref | grep private'");
}

#[test]
fn shallow_clones_linked_worktrees_and_projects_with_no_commits_work() {
    let host = project();
    host.ok("git clone -q --depth 1 file://$PWD/origin.git shallow; git -C p worktree add -q ../linked; git init -q unborn; git init -q --object-format=sha256 long
        echo a | tee unborn/a >long/a; git -C long add a; git -C long commit -qm one");
    for project in ["shallow", "linked", "unborn", "long"] {
        assert_eq!(host.ok(&format!("cd {project}; boxlink up b; X b cat a")), "a");
        host.ok(&format!("cd {project}; {COMMIT}; boxlink git land; [ $(git rev-parse boxlink/b) = $(X b git rev-parse HEAD) ]; boxlink rm -f b"));
    }
}

#[test]
fn without_a_project_there_is_no_workspace_and_the_home_folder_never_is_one() {
    let host = project();
    assert_eq!(host.ok("boxlink run -- ls -A; cd p; boxlink run --workspace none -- ls -A; git init -q ~; cd ~; boxlink run -- ls -A"), "");
    host.fails("boxlink up b --workspace clone", 2, "not in a git project");
    host.fails("cd ~; boxlink up b --workspace mount", 2, "home folder");
    host.fails("cd p; boxlink up b --mount .:rw", 125, "the host runs git there");
    host.fails("mkdir -p broken/.git; cd broken; boxlink up b", 125, "cannot read the project");
    let guest = Guest::start(&host, "b", "SYSTEM --dir /workspace/theirs --as-pid-1 GUEST");
    host.fails(
        &format!("cd p; boxlink connect b unix:{}", guest.socket.display()),
        125,
        "/workspace in the box is not empty",
    );
    assert_eq!(host.ok("boxlink ls --json; git -C p remote"), "[]\norigin");
}

#[test]
fn commits_land_by_themselves_under_the_boxs_own_refs_and_change_nothing_else() {
    let host = project();
    let snapshot = "cd p; git for-each-ref | grep -v /boxlink-b/; git status --porcelain; ls . .git/FETCH_HEAD 2>&1 || :";
    let before = host.ok(snapshot);
    host.ok(&format!("cd p; boxlink up b; {COMMIT}"));
    host.until(LANDED);
    host.ok(&format!(
        "X b git tag v9; X b git branch main; X b git branch deep/er/branch; boxlink daemon stop; {COMMIT}"
    ));
    host.until(LANDED);
    assert_eq!(
        host.ok("git -C p branch -r --list 'boxlink-b/*' | xargs"),
        "boxlink-b/boxlink/b boxlink-b/deep/er/branch boxlink-b/main"
    );
    assert_eq!(host.ok(snapshot), before);

    // Writing the ref in place goes unnoticed, so only the fetch can bring this one.
    host.ok("X b sh -c 'id=$(git commit-tree -m quiet -p HEAD HEAD^{tree}); echo $id >.git/refs/heads/boxlink/b'; git -C p fetch -q boxlink-b");
    host.ok(LANDED);
}

#[test]
fn commits_that_fail_fsck_are_too_large_or_lack_their_history_never_reach_the_project() {
    let host = project();
    host.ok("cd p; boxlink up b; boxlink config set git.land_limit 1");
    let attempts = [
        (
            "tree=$(printf \"100644 blob $(git rev-parse HEAD:a)\\t.git\\n\" | git mktree); git branch bad $(git commit-tree -m x $tree)",
            "hasDotgit",
        ),
        (
            "git switch -qc bad; head -c 3000000 /dev/urandom >big; git add big; git commit -qm big; git switch -q -",
            "more than git.land_limit",
        ),
        (
            "cut=$(git commit-tree -m y -p $(git commit-tree -m x HEAD^{tree}) HEAD^{tree}); echo $cut >.git/shallow; git branch bad $cut",
            "history that the host lacks",
        ),
    ];
    for (script, message) in attempts {
        let id = host.ok(&format!("X b sh -c '{script}; git rev-parse bad'"));
        host.until(&format!("boxlink ls | grep '{message}'"));
        host.fails("boxlink rm b", 125, message);
        host.ok(&format!("! git -C p cat-file -e {id}"));
        host.ok("X b git branch -qD bad");
        host.until("! boxlink ls | grep 'could not be landed'");
    }
}

#[test]
fn land_makes_a_local_branch_and_refuses_to_drop_commits() {
    let host = project();
    let tip = |branch: &str| host.ok(&format!("git -C p rev-parse {branch}"));
    let first = host.ok(&format!(
        "cd p; boxlink up b; {COMMIT}; X b boxlink-ctl land >/dev/null; X b git rev-parse HEAD"
    ));
    assert_eq!(tip("boxlink/b"), first);
    let second = host.ok("X b git commit -q --amend -m rewritten; X b git rev-parse HEAD");
    host.fails("boxlink git land b", 125, "not a fast-forward");
    host.fails("X b boxlink-ctl land", 125, "not a fast-forward");
    host.fails("boxlink git land b --as main", 125, "checked out");
    host.ok("boxlink git land b --as other");
    assert_eq!((tip("boxlink/b"), tip("other")), (first, second.clone()));
    host.ok("boxlink down b; boxlink git land b --force");
    assert_eq!((tip("boxlink/b"), host.ok("git -C origin.git for-each-ref | wc -l")), (second, "1".into()));
}

#[test]
fn rm_keeps_a_box_whose_work_the_host_lacks() {
    let host = project_with_submodule();
    host.ok("cd p; echo mine >>a; boxlink up b; X b touch build.log");
    let cases = [
        ("echo edit >>b", "changes to b; run `boxlink download b`", "git checkout -q b"),
        ("echo edit >>b; git stash -q -- b", "stash", "git stash drop -q"),
        (
            "git switch -qd; git commit -q --allow-empty -m loose",
            "on no branch",
            "git switch -q boxlink/b 2>/dev/null",
        ),
        ("git -C deps/lib commit -q --allow-empty -m sub", "submodule", "git -C deps/lib reset -q HEAD~"),
        ("git init -q other; touch other/file", "repository of its own", "rm -rf other"),
    ];
    for (make, message, drop) in cases {
        host.fails(&format!("X b sh -c '{make}'; boxlink down b; boxlink rm b"), 125, message);
        host.ok(&format!("X b sh -c '{drop}'"));
    }
    let last = host.ok(&format!(
        "X b sh -c 'echo taken >>c'; boxlink download b -y >/dev/null; {COMMIT}; X b git rev-parse HEAD"
    ));
    host.fails("boxlink rm b", 0, "stay on the host, in boxlink-b/boxlink/b");
    assert_eq!(host.ok("cd p; git remote; boxlink up b; X b touch x; boxlink rm -f b"), "origin");
    assert_eq!(host.ok(&format!("git -C p for-each-ref --contains {last} | wc -l")), "1");
}

#[test]
fn the_end_of_run_keeps_a_box_with_unsaved_work_and_lands_the_rest() {
    let host = project();
    host.fails(
        "cd p; boxlink run -- sh -c 'echo x >>a; git commit -qam work; exit 3'",
        3,
        "commits stay on the host",
    );
    assert_eq!(host.ok("boxlink ls --json; git -C p log --remotes -1 --format=%s --grep work"), "[]\nwork");
    host.fails("cd p; boxlink run -- sh -c 'echo unsaved >b'", 0, "is kept");
    assert_eq!(host.ok("cd p; boxlink daemon stop; boxlink download -y >/dev/null; cat b"), "unsaved");
    let cloned = "git clone -q $1 r 2>/dev/null; touch r/new";
    host.fails(
        &format!("boxlink run --mount origin.git -- sh -c '{cloned}' - $PWD/origin.git"),
        0,
        "repository at /workspace/r has work",
    );
}

#[test]
fn a_mount_shares_the_tree_and_keeps_the_hosts_repository_out_of_reach() {
    let host = project_with_submodule();
    host.ok("git -C p worktree add -q ../linked; git -C p config secret.value SECRET");
    for project in ["p", "linked"] {
        let git_folder = "find p/.git -type f ! -path '*/objects/*' ! -path '*boxlink-b*' ! -name 'config' ! -name packed-refs -exec cksum {} + | sort";
        let before = host.ok(git_folder);
        host.ok(&format!(
            "cd {project}; boxlink up b --workspace mount; echo from host >a; [ \"$(X b pwd)\" = $PWD ]"
        ));
        assert_eq!(
            host.ok(&format!("X b sh -c 'cat a; echo from box >b; git status --porcelain'; cat {project}/b")),
            "from host\n M a\n M b\nfrom box"
        );
        host.ok(&format!("{COMMIT}; X b sh -c '! grep -r SECRET . /.boxlink/git; cd $(git rev-parse --git-dir); mkdir hooks; echo evil >hooks/pre-commit'"));
        host.until(LANDED);
        for attack in [
            "rm -rf .git",
            "mv .git aside",
            "mv deps aside",
            "mv deps/lib aside",
            "echo gitdir: evil >deps/lib/.git",
        ] {
            assert_ne!(host.run(&format!("X b sh -c '{attack}'")).code, Some(0), "{attack}");
        }
        host.fails("boxlink download b", 2, "nothing to sync");
        host.ok("boxlink rm -f b");
        assert_eq!(host.ok(git_folder), before);
    }
}

#[test]
fn push_pull_and_checkout_use_the_hosts_record_and_not_the_boxs_word() {
    let host = project();
    host.ok(&format!("git init -q --bare elsewhere.git; cd p; boxlink up b; {COMMIT}; X b git remote set-url origin $PWD/../elsewhere.git; X b git branch main; X b git tag v9"));
    host.ok("git -C p remote set-url origin ../elsewhere.git; boxlink git push b; git -C p remote set-url origin $PWD/origin.git");
    assert_eq!(host.ok("for r in origin elsewhere; do git -C $r.git for-each-ref --format='%(refname:short) %(subject)'; done"), "boxlink/b work\nmain two");
    host.fails("X b git commit -q --amend -m again; boxlink git push b", 1, "rejected");
    host.ok("git -C p fetch -q; boxlink git push b --force");

    host.ok("git clone -q origin.git other; cd other; echo upstream >u; git add u; git commit -qm upstream; git push -q origin main main:feature");
    assert_eq!(
        host.ok("cd p; boxlink git pull main >/dev/null; X b cat u; boxlink git pull b"),
        "upstream\nAlready up to date."
    );
    host.ok(&format!("cd p; boxlink git checkout feature; {COMMIT}; boxlink git push"));
    assert_eq!(host.ok("git -C origin.git log -2 --format=%s feature"), "work\nupstream");
    host.ok("cd p; git switch -qc local; git commit -q --allow-empty -m unpublished; git switch -q main; boxlink git checkout b local");
    assert_eq!(host.ok("X b git log -1 --format='%D %s' --decorate-refs=refs/heads"), "local unpublished");
    host.fails("boxlink git checkout b missing", 125, "cannot fetch missing");
    assert_eq!(host.json("boxlink ls --json")[0]["branch"], "local");
}

#[test]
fn git_is_installed_in_a_box_that_has_a_workspace_and_lacks_it() {
    let host = project();
    let (guest, _repository) = crate::tools::debian_guest(&host, "plain");
    host.ok(&format!("boxlink rm plain; cd p; boxlink connect b unix:{}; boxlink tools b --apply | grep 'git  *installed'; {COMMIT}", guest.socket.display()));
    host.until(LANDED);
    host.ok("boxlink rm b; test ! -e root/usr/bin/git");
}

#[test]
fn rm_finds_work_in_a_worktree_in_the_index_and_in_what_the_host_ignores() {
    let host = project();
    host.ok("cd p; echo staged >a; git add a; echo edited >a; boxlink up b; boxlink rm b");
    for (work, found) in [
        ("git worktree add -q /tmp/other; echo x >/tmp/other/a", "worktree at /tmp/other"),
        ("echo only >b; git add b; echo b >b", "staged of b"),
        ("git rm -q .gitignore; git commit -qm open .gitignore; echo x >new.log", "new.log"),
    ] {
        host.ok(&format!("cd p; boxlink up b; X b sh -c '{work}'"));
        host.fails("boxlink rm b", 125, found);
        host.ok("boxlink rm -f b");
    }
    host.ok("boxlink up c --workspace none; X c sh -c 'git init -q new; touch new/file'");
    host.fails("boxlink rm c", 125, "repository at");
}

#[test]
fn no_repository_of_the_hosts_is_written_through_a_mount_or_a_copy() {
    let host = project();
    host.ok("cd p; git init -q nested.log; git worktree add -q tree; boxlink up m --workspace mount; boxlink up b");
    let before = host.ok("cd p; cat .git/config nested.log/.git/config tree/.git");
    host.ok("X m sh -c 'for file in nested.log/.git/config tree/.git; do ! echo x >>$file || exit; done; touch tree/fine'");
    host.fails("cd p; X b touch arrived; boxlink cp b:. .", 1, "repository's own folder");
    assert_eq!(host.ok("cd p; test -e arrived; cat .git/config nested.log/.git/config tree/.git"), before);
    host.ok("boxlink cp 'b:arr*' made/; test -e made/arrived");
    host.fails("boxlink up claude", 2, "names an agent");
}
