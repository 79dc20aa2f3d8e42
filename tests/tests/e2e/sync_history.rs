//! A sync after either side has merged, reset or thrown work away.

use crate::download::{cloned, plan};
use crate::workspace::{project, project_with_submodule};

const CLEAN: &str = "git checkout -q .; git clean -qfd";

#[test]
fn the_users_uncommitted_work_stays_when_the_box_throws_it_away() {
    for afterwards in ["", "echo more >>a; echo other >notes"] {
        let host = project();
        host.ok(&format!(
            "cd p; echo mine >>a; echo draft >notes; boxlink up b; X b sh -c '{CLEAN}; {afterwards}'"
        ));
        assert_eq!(plan(&host, "download"), "conflict:a conflict:notes");
        host.fails("cd p; boxlink download -y", 1, "");
        assert_eq!(host.ok("boxlink rm b; cat p/a p/notes | xargs"), "a mine draft");
    }
}

#[test]
fn it_stays_the_users_after_an_upload_and_after_the_box_has_built_on_it() {
    let host = cloned();
    host.ok("cd p; echo mine | tee -a a >notes; boxlink upload -y; X b sh -c 'echo box | tee -a a >>notes'");
    assert_eq!(plan(&host, "download"), "change:a change:notes");
    host.ok(&format!("cd p; boxlink download -y; X b sh -c '{CLEAN}'"));
    assert_eq!(plan(&host, "download"), "conflict:a conflict:notes");
    assert_eq!(plan(&host, "upload"), "change:a add:notes");
}

#[test]
fn an_edit_of_uncommitted_work_is_a_change_and_what_it_replaces_is_saved() {
    let host = project();
    host.ok("cd p; seq 10 19 | tee notes >local.env; boxlink up b; boxlink upload -y --with-env; X b sed -i s/15/fixed/ notes local.env");
    assert_eq!(plan(&host, "download --with-env"), "conflict:local.env change:notes");
    host.ok("cd p; boxlink download -y notes; grep -q fixed notes; git show boxlink.dropped:notes | cmp - <(seq 10 19)");
    host.ok("cd p; X b sh -c 'seq 20 29 >theirs'; boxlink download -y ./theirs; sed -i s/25/fixed/ theirs; boxlink upload -y theirs");
    host.ok("git -C p show boxlink.dropped:theirs | cmp - <(seq 20 29)");
}

#[test]
fn a_download_that_was_thrown_away_is_offered_again_and_never_undone_in_the_box() {
    for discard in [
        CLEAN,
        "git stash -qu",
        "git add -A; git commit -qm taken; boxlink download; git reset -q --hard HEAD~",
    ] {
        let host = cloned();
        host.ok(&format!("cd p; X b sh -c 'echo box | tee a >new; rm gone'; boxlink download -y; {discard}"));
        assert_eq!(plan(&host, "download"), "change:a delete:gone add:new", "{discard}");
        assert_eq!(plan(&host, "upload"), "conflict:a conflict:gone conflict:new", "{discard}");
        host.fails("boxlink rm b", 125, "boxlink download b");
    }
}

#[test]
fn a_download_that_was_edited_or_committed_is_not_offered_again() {
    let host = cloned();
    host.ok("cd p; X b sh -c 'echo box | tee a >new'; boxlink download -y; echo more >>a; git add new; git commit -qm new; echo other >new");
    assert_eq!(plan(&host, "download"), "");
    assert_eq!(plan(&host, "upload"), "change:a change:new");
    host.ok("cd p; git reset -q --hard HEAD~; git switch -qc side; boxlink download -y; git add -A; git commit -qm both; git switch -q main; boxlink rm b");
}

#[test]
fn merged_commits_are_the_new_base_in_both_directions() {
    for merge in [
        "boxlink git merge",
        "git fetch -q boxlink-b; git merge -q --squash boxlink-b/boxlink/b; git commit -qm squashed",
    ] {
        let host = cloned();
        host.ok(&format!(
            "cd p; X b sh -c 'echo one | tee a b c >new; git add .; git commit -qm one'; {merge}"
        ));
        host.ok("cd p; X b sh -c 'echo two | tee a c >new'; echo mine | tee b >c");
        assert_eq!(plan(&host, "download"), "change:a conflict:c change:new", "{merge}");
        assert_eq!(plan(&host, "upload"), "change:b conflict:c", "{merge}");
    }
}

#[test]
fn submodules_links_and_converted_line_ends_are_known_as_committed() {
    let host = project_with_submodule();
    host.ok("cd p; ln -s a link; echo 'dos text eol=crlf' >.gitattributes; printf 'one\\r\\n' >dos; git add . 2>/dev/null; git commit -qm odd
        echo mine >deps/lib/draft; boxlink up b; X b sh -c 'ln -sf b link; echo two >dos; rm deps/lib/code deps/lib/draft'");
    assert_eq!(
        plan(&host, "download"),
        "delete:deps/lib/code conflict:deps/lib/draft change:dos change:link"
    );
}

#[test]
fn a_file_is_never_more_open_than_its_source_or_the_umask() {
    let host = cloned();
    host.ok("cd p; X b sh -c 'umask 077; echo x | tee .env >a; chmod 600 a; umask 0; echo x | tee open >run; chmod 700 run'; boxlink download -y --with-env
        X b sh -c 'mkdir made; echo x | tee made/file >made/run; chmod +x made/run'; umask 077; boxlink download -y; echo x >private; boxlink upload -y");
    assert_eq!(
        host.ok("cd p; stat -c %a .env a open run made made/file made/run | xargs; X b stat -c %a private"),
        "600 600 644 700 700 600 700\n600"
    );
}

#[test]
fn work_that_was_handed_to_a_box_and_tidied_away_is_not_lost_with_it() {
    let host = project();
    host.ok("cd p; echo mine | tee -a a b >notes; boxlink up b; git checkout -q a; git clean -qfd; echo rewritten >b");
    assert_eq!(
        (plan(&host, "download"), plan(&host, "upload")),
        ("change:a add:notes".into(), "conflict:a change:b conflict:notes".into())
    );
    host.fails("boxlink rm b", 125, "changes to a, notes");
}

#[test]
fn a_rename_of_uncommitted_work_is_no_conflict_and_another_branch_is_named() {
    let host = project();
    host.ok("cd p; echo mine >notes; boxlink up b; X b mv notes renamed");
    assert_eq!(plan(&host, "download"), "delete:notes add:renamed");
    host.fails("cd p; git checkout -q HEAD~; boxlink download -n", 0, "may mix two branches");
    for call in ["download b", "diff b", "rm b"] {
        host.fails(&format!("[ ! -e p ] || mv p moved; boxlink {call}"), 125, "which is gone");
    }
}
