//! `download` and `upload`.

use boxlink_tests::{Host, Terminal};

use crate::workspace::{project, project_with_submodule};

pub fn cloned() -> Host {
    let host = project();
    host.ok("cd p; boxlink up b");
    host
}

/// The plan, as `action:path` words.
pub fn plan(host: &Host, words: &str) -> String {
    let entries = host.json(&format!("cd p; boxlink {words} --dry-run --json"));
    let word = |entry: &serde_json::Value| {
        format!("{}:{}", entry["action"].as_str().unwrap(), entry["name"].as_str().unwrap())
    };
    entries.as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn edits_on_both_sides_are_merged_and_a_conflict_keeps_both_versions() {
    let host = cloned();
    host.ok("cd p; echo host >a; echo host >c; echo host >d; touch -d 2001-01-01 b dir/file");
    host.ok("X b sh -c 'echo box >b; touch -d 2001-01-01 b; echo box >c; rm gone; touch dir/file; mkdir -p new/deep; echo x >new/deep/run; chmod +x new/deep/run; ln -s /etc new/link'");
    assert_eq!(plan(&host, "download"), "change:b conflict:c delete:gone add:new/deep/run add:new/link");
    host.fails("cd p; boxlink download", 1, "add -y");
    assert_eq!(host.ok("cat p/b"), "b");
    host.ok("cd p; boxlink download -n >../listed; grep -F 'run  (executable)' ../listed; grep -F 'link  (link)' ../listed");

    host.fails("cd p; touch ../built; sleep 0.02; boxlink download -y", 1, "");
    assert_eq!(
        host.ok("cd p; cat a b c c.boxlink-conflict d | xargs; readlink new/link"),
        "host box host box host\n/etc"
    );
    host.ok("cd p; test ! -e gone -a -x new/deep/run -a b -nt ../built -a dir/file -ot ../built");
    assert_eq!(plan(&host, "download"), "");

    assert_eq!(plan(&host, "upload"), "change:a refuse:c add:d");
    host.ok("rm p/c.boxlink-conflict");
    assert_eq!(plan(&host, "upload"), "change:a change:c add:d");
    assert_eq!(
        host.ok("cd p; echo merged >c; boxlink upload -y >/dev/null; X b cat a c d | xargs"),
        "host merged host"
    );
    assert_eq!(host.ok("cd p; boxlink upload --undo; X b sh -c 'cat a c; test ! -e d' | xargs"), "a box");
}

#[test]
fn it_takes_the_same_set_as_git() {
    let host = project_with_submodule();
    host.ok("cd p; printf '*.tmp\\r\\n!keep.tmp\\r\\n' >dir/.gitignore; echo private >>.git/info/exclude; mkdir -p ~/.config/git; echo '*.swp' >~/.config/git/ignore
        echo tracked >forced.log; git add -f forced.log; boxlink up b");
    host.ok("X b sh -c 'touch x.tmp dir/x.tmp dir/keep.tmp private a.swp new.log deps/lib/x.o deps/lib/x.log :odd; echo more | tee -a forced.log >>deps/lib/code'");
    assert_eq!(
        plan(&host, "download"),
        "add::odd change:deps/lib/code add:deps/lib/x.log add:dir/keep.tmp change:forced.log add:x.tmp"
    );
}

#[test]
fn the_hosts_ignore_rules_decide_and_env_files_come_only_on_request() {
    let host = project();
    host.ok("cd p; printf '.env*\\nnode_modules/\\n' >>.gitignore; git commit -qam ignore; echo host >.env.host; boxlink up b");
    host.ok("X b sh -c 'echo box >.env; echo x >>a; mkdir node_modules; touch node_modules/planted node_modules/.env'");
    assert_eq!(plan(&host, "download"), "change:a");
    assert_eq!(plan(&host, "download --with-env"), "add:.env change:a");
    assert_eq!(plan(&host, "download --only-env"), "add:.env");
    host.ok("X b git add -f node_modules");
    assert_eq!(
        plan(&host, "download --with-env"),
        "add:.env change:a skip:node_modules/.env skip:node_modules/planted"
    );
    host.ok("cd p; boxlink download --with-env -y; test -e .env -a ! -e node_modules; echo key >id_rsa");
    assert_eq!(plan(&host, "download"), "skip:node_modules/.env skip:node_modules/planted");
    assert_eq!(plan(&host, "upload"), "skip:id_rsa");
    assert_eq!(plan(&host, "upload --with-env"), "add:.env.host skip:id_rsa");
}

#[test]
fn paths_narrow_it_from_the_current_folder() {
    let host = cloned();
    host.ok("X b sh -c 'echo x | tee a b dir/file >dir/new'");
    assert_eq!(plan(&host, "download b dir ./a"), "change:a change:dir/file add:dir/new");
    assert_eq!(host.ok("cd p/dir; boxlink download -n file ../b"), "change   b\nchange   dir/file");
    host.fails("cd p; boxlink download b typo", 2, "matches no file");
    host.fails("cd p; boxlink download b ../elsewhere", 2, "is not in");
}

#[test]
fn no_git_folder_is_ever_written_and_files_that_the_host_may_run_are_marked() {
    let host = cloned();
    let git_folder = "find p/.git -type f -exec cksum {} + | sort";
    host.ok("boxlink git land b; mkdir outside; ln -s ../outside p/out");
    let before = host.ok(git_folder);
    host.ok(r#"X b bash -c 'mkdir -p .git/hooks; echo evil >.git/hooks/post-checkout; git config core.fsmonitor false; git config core.protectNTFS false
        for d in .GIT "dir/.git." git~1 $(printf ".g\xe2\x80\x8cit") bare/objects bare/refs out .vscode; do mkdir -p "$d"; echo x >"$d/config"; done
        echo x | tee bare/HEAD bare/config >.envrc'"#);
    let listed = host.fails("cd p; boxlink download -y", 1, "").stdout;
    let written: Vec<_> = listed.lines().filter(|line| !line.starts_with("refuse")).collect();
    assert_eq!(
        written,
        [
            "add      .envrc  (the host may run this by itself)",
            "add      .vscode/config  (the host may run this by itself)"
        ]
    );
    assert!(
        listed.contains("bare/HEAD  (its folder would be taken for a git repository)")
            && listed.contains("git~1/config"),
        "{listed}"
    );
    assert_eq!((host.ok(git_folder), host.ok("ls outside")), (before, String::new()));
}

#[test]
fn an_edit_made_while_the_prompt_waits_is_not_overwritten_and_only_what_was_listed_is_applied() {
    let host = cloned();
    host.ok("X b sh -c 'echo box | tee a b c >new; rm gone'");
    let mut terminal = Terminal::start(&host, "cd p; boxlink download");
    terminal.expect("Apply 5 of these? [y/N]");
    host.ok("cd p; echo late | tee a new >gone; X b sh -c 'echo unlisted | tee b >extra'");
    terminal.send("y\r");
    assert_eq!(terminal.process.wait(), Some(1));
    assert_eq!(
        host.ok("cd p; cat a b c new gone | xargs; ls -A | xargs"),
        "late b box late late\n.git .gitignore a b c dir gone new"
    );
    assert_eq!(plan(&host, "download"), "conflict:a change:b add:extra conflict:gone conflict:new");
}

#[test]
fn undo_brings_back_what_was_replaced_and_deleted_but_spares_later_edits() {
    let host = cloned();
    let describe = "cd p; find . -name .git -prune -o -printf '%P %y %m %l\\n' | sort; cat a b gone dir/file";
    let before = host.ok(&format!("chmod 600 p/a; {describe}"));
    host.ok("X b sh -c 'echo box >a; rm -r b gone dir; mkdir b; echo inside >b/file; echo file >dir; ln -s a gone'; cd p; boxlink download -y");
    assert_eq!(host.ok("cd p; cat b/file dir gone | xargs; stat -c %a a"), "inside file box\n600");
    host.ok("boxlink down b; boxlink daemon stop; boxlink download b --undo");
    assert_eq!(host.ok(describe), before);
    host.fails("boxlink download b --undo", 125, "nothing to undo");

    host.fails(
        "cd p; boxlink download -y; echo later >a; boxlink download --undo",
        1,
        "a: it was changed meanwhile",
    );
    assert_eq!(host.ok("cat p/a p/b | xargs"), "later b");
}

#[test]
fn a_crash_half_way_loses_nothing() {
    let host = project();
    host.ok("cd p; mkdir many; for i in $(seq 3000); do echo old >many/$i; done; git add many; git commit -qm many; boxlink up b; X b sh -c 'for f in many/*; do echo new >$f; done'");
    let interrupted = "cd p; daemon=$(cat $BOXLINK_HOME/state/daemon.lock); boxlink download -y >/dev/null 2>&1 &
        until read line <many/1; [ $line = new ]; do :; done; kill -9 $daemon; wait $! || :; cat many/* | sort -u | xargs";
    assert_eq!(host.ok(interrupted), "new old");
    assert_eq!(host.ok("cd p; boxlink download --undo; cat many/* | sort | uniq -c | xargs"), "3000 old");
    assert_eq!(
        host.ok("cd p; boxlink download -y >/dev/null; cat many/* | sort | uniq -c | xargs"),
        "3000 new"
    );
}

#[test]
fn a_workspace_that_has_vanished_is_not_taken_for_deletions() {
    let host = cloned();
    host.fails("X b find . -mindepth 1 -delete; boxlink download b -y", 125, "not a git checkout any more");
    host.ok("test -e p/a");
}

#[test]
fn an_agents_settings_are_only_added_without_logins_and_can_go_on_to_other_boxes() {
    let host = cloned();
    host.ok("cd p; boxlink up sibling; boxlink up asleep; boxlink down asleep; cd ..; boxlink up stranger; mkdir -p ~/.claude; echo mine >~/.claude/CLAUDE.md");
    host.ok("X b sh -c 'mkdir -p ~/.claude/skills/s ~/.claude/projects; cd ~/.claude; echo box | tee CLAUDE.md settings.json skills/s/SKILL.md .credentials.json skills/s/.env >projects/history'");
    let listed = host.ok("boxlink download claude b -n");
    assert!(
        listed.contains("add      settings.json  (the host may run this by itself)")
            && listed.contains("CLAUDE.md  (the host has its own)"),
        "{listed}"
    );
    let said = host.fails("boxlink download claude b -y --propagate project", 0, "added 2 to sibling").stderr;
    assert!(said.contains("skipped asleep: it is not running") && !said.contains("stranger"), "{said}");
    let files = "sh -c 'cd ~/.claude; grep -r . | sort | xargs'";
    assert_eq!(host.ok(files), "CLAUDE.md:mine settings.json:box skills/s/SKILL.md:box");
    assert_eq!(host.ok(&format!("X sibling {files}")), "settings.json:box skills/s/SKILL.md:box");
    host.fails("boxlink download claude b -y --propagate all", 0, "added 2 to stranger");
    assert_eq!(host.ok("boxlink download codex b -y; test ! -e ~/.codex"), "nothing to do");
}

#[test]
fn syncs_that_were_undone_or_built_over_do_not_stand_in_the_way_of_an_older_one() {
    let host = cloned();
    host.ok("cd p; X b sh -c 'echo first >a'; boxlink download -y; X b sh -c 'echo second >dir/file'
        for _ in $(seq 11); do boxlink download -y; boxlink download --undo; done
        boxlink download -y; mv dir ../moved; ln -s ../moved dir");
    host.fails("cd p; boxlink download --undo", 1, "changed meanwhile");
    assert_eq!(host.ok("cd p; boxlink download --undo; cat a"), "a");
}

#[test]
fn a_box_that_stalls_in_a_sync_does_not_keep_the_next_from_starting() {
    let host = cloned();
    host.ok("cd p; echo new >a; boxlink upload -y");
    let guest = host.local_server("b");
    host.ok(&format!(
        "cd p; boxlink config set link.keepalive 1h; boxlink daemon stop; X b true; kill -STOP {guest}
        timeout 0.5 boxlink upload --undo || [ $? = 124 ]"
    ));
    host.fails("cd p; boxlink download --undo", 125, "another sync");
    host.until("cd p; boxlink download --undo 2>&1 | grep 'nothing to undo'");
    host.ok(&format!("kill -CONT {guest}"));
}
