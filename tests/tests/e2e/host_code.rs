//! Nothing from a box runs on the host unasked, and what a filter protects stays protected.

use boxlink_tests::Host;

const PROJECT: &str = "git config --global user.name Tester; git config --global user.email t@example.test
    git init -qb main p; cd p; echo one >file; git add .; git commit -qm first";

#[test]
fn what_the_hosts_git_would_run_is_read_only_in_a_shared_tree() {
    let host = Host::default();
    host.ok(&format!(
        "{PROJECT}; mkdir -p .husky/_ tools/git; echo '*' >.husky/_/.gitignore; echo ./tools/lint.sh >.husky/pre-commit
        touch tools/lint.sh tools/git/clean.py tools/linked .pre-commit-config.yaml; ln -s ../../tools/linked .git/hooks/pre-push
        git config core.hooksPath .husky/_; git config filter.nbx.clean 'python3 tools/git/clean.py'
        git config include.path ../shared.gitconfig; boxlink up b --workspace mount"
    ));
    for attempt in [
        "echo x >.husky/pre-commit",
        "mv .husky other",
        "echo x >tools/lint.sh",
        "echo x >tools/linked",
        "rm tools/git/clean.py",
        "mv tools other",
        "echo x >shared.gitconfig",
        "echo x >.pre-commit-config.yaml",
    ] {
        assert_ne!(host.run(&format!("X b sh -c '{attempt}'")).code, Some(0), "{attempt}");
    }
    host.ok("X b sh -c 'echo x >.husky/_/post-checkout'; test ! -e p/.husky/_/post-checkout; X b boxlink-ctl status | grep lint.sh");
    host.ok("X b sh -c 'echo two >file; echo new >tools/other; git add -A; git commit -qm work'; grep -q two p/file");
}

#[test]
fn a_copied_repository_has_its_history_and_nothing_live() {
    let host = Host::default();
    host.ok(&format!("{PROJECT}; git remote add origin https://forge.test/o/r.git; boxlink up b"));
    let ran = host.path("ran").display().to_string();
    host.ok(&format!(
        r#"X b sh -ec 'cp -a . /tmp/r; cd /tmp/r; git clone -q . /tmp/s; git -c protocol.file.allow=always submodule -q add /tmp/s sub
        git commit -qm second; git clone -q --bare . nested/bare; git clone -q . nested/plain; mv nested/plain/.git nested/moved
        mkdir nested/shares nested/points; cp .git/HEAD nested/shares; echo ../bare >nested/shares/commondir; ln -s ../moved nested/plain/.git
        echo "gitdir: {state}/boxes/b/files/workspace/b/.git" >nested/points/.git; mkdir -p app/hooks; touch app/config
        for git in .git .git/modules/sub nested/bare nested/moved $OLDPWD/.git; do
            mkdir -p $git/hooks; echo "touch {ran}" >$git/hooks/reference-transaction; chmod +x $git/hooks/*
            git config -f $git/config core.fsmonitor "touch {ran}"; git config -f $git/config core.pager "touch {ran}"
        done'; boxlink cp b:/tmp/r ."#,
        state = host.path("../boxlink/state").display()
    ));
    host.ok("for place in . sub nested/bare nested/moved nested/plain nested/shares nested/points; do
        git -C r/$place status || :; git -C r/$place branch x$RANDOM || :; done; test ! -e ran");
    assert_eq!(host.ok("git -C r log -1 --format=%s; git -C r/sub log -1 --format=%s"), "second\nfirst");
    assert_eq!(
        host.ok("git -C r remote get-url origin; ls r/app"),
        "https://forge.test/o/r.git\nconfig\nhooks"
    );
    host.ok("grep -q fsmonitor r/.git/config.from-box; test -x r/.git/hooks.from-box/reference-transaction");
    host.ok("boxlink cp b:/tmp/r/nested/bare r/nested; git -C r/nested/bare branch again; test ! -e ran");
}

#[test]
fn a_box_has_only_the_encrypted_form_of_git_crypts_files_and_commits_no_other() {
    let host = Host::default();
    host.ok(&format!(
        "{PROJECT}; git-crypt init; echo 'vault/** filter=git-crypt diff=git-crypt' >.gitattributes; mkdir vault
        echo PLAIN >vault/db; git add .; git commit -qm vault; echo PLAIN too >>vault/db; echo PLAIN >vault/untracked"
    ));
    host.fails("cd p; boxlink up shared --workspace mount", 125, "git-crypt has decrypted");
    host.ok("cd p; boxlink up clone");
    let inside = |script: &str| format!("X clone sh -ec '{script}'");
    host.ok(&inside("! grep -r PLAIN .; grep -qa GITCRYPT vault/db; echo two >file; git commit -qam edit"));
    assert_eq!(host.ok(&inside("git show --format= --name-only")), "file");
    host.fails(&inside("echo NEW >vault/new; git add vault/new"), 128, "only the host has");
    host.fails("cd p; boxlink diff clone", 125, "vault/new");
    // Even the plain text that the user hands over stays out of commits.
    host.ok("cd p; X clone rm vault/new; boxlink cp vault/db clone:vault/; X clone touch other; boxlink diff clone | grep other");
    host.ok(&inside("git status; git add -A; git commit -qm more; ! git grep PLAIN HEAD; git checkout vault; rm vault/db; git checkout vault"));
    host.ok("cd p; boxlink upload clone -y || :; X clone sh -c '! grep -r PLAIN .'");
    host.ok("cd p; X clone sh -c 'echo garbage >vault/db'; boxlink download clone -y || :; grep -q 'PLAIN too' vault/db");
}
