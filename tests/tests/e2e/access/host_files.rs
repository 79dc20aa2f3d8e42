//! `boxlink-ctl cp`.

use super::host_commands::with_access;
use super::{asks, ok, refused, script};

#[test]
fn the_projects_ordinary_files_need_no_answer() {
    let host = with_access("ask");
    host.ok("echo later >p/dir/later; ln -s ../a p/dir/link");
    assert_eq!(
        ok(&host, "cd $(boxlink-ctl cp host:dir host:b); echo ${PWD%/*} $(cat b dir/*)"),
        "/home/box/host-files b nested later a"
    );
    assert_eq!(ok(&host, "boxlink-ctl cp host:a /tmp/renamed; cat /tmp/renamed"), "a");
    ok(
        &host,
        "mkdir -p out/empty; echo made >out/file; boxlink-ctl cp out host:dir; boxlink-ctl cp out/file host:new.txt",
    );
    assert_eq!(host.ok("test -d p/dir/out/empty; cat p/dir/out/file p/new.txt"), "made\nmade");
}

#[test]
fn anything_else_asks_and_says_why() {
    let host = with_access("ask");
    host.ok("mkdir -p p/{one,two,three}/deep; echo x | tee outside p/a.log >p/one/deep/.env; ln -s ../../outside p/two/link
        git init -q p/nested.log; touch p/nested.log/file; ssh-keygen -qt ed25519 -N '' -f p/three/deep/notes");
    host.ok("cd p; echo plain >vault; echo 'vault filter=hide' >.git/info/attributes; git config filter.hide.clean rev");
    for (words, why) in [
        ("host:vault", "a git filter protects it"),
        ("host:../outside", "work/outside: outside the project"),
        ("host:a.log", "ignore it"),
        ("host:nested.log/file", "another repository"),
        ("a host:~/.zshenv", "WARNING"),
        ("host:one", ".env: it looks like a secret"),
        ("host:two", "outside: a link leads to it"),
        ("host:three", "notes: it looks like a secret"),
        ("host:.git/config", ".git"),
        ("a host:b", "overwritten"),
        ("a host:../new", "outside the project"),
        ("a host:.vscode/tasks.json", "may run"),
        ("a host:.env", "secret"),
    ] {
        let (shown, ran) = asks(&host, &format!("boxlink-ctl cp {words}"), "deny");
        assert!(shown.contains(why) && shown.contains(" bytes") && ran.code != Some(0), "{words}: {shown}");
    }
    host.ok("X b test ! -e /home/box/host-files; test ! -e new -a ! -e p/.vscode; chmod 600 p/b");
    asks(&host, "boxlink-ctl cp a host:b", "allow");
    assert_eq!(host.ok("cat p/b; stat -c %a p/b"), "a\n600");
}

#[test]
fn some_places_are_refused_whatever_the_setting() {
    let host = with_access("always");
    host.ok("mkdir -p ~/.mozilla ~/.local/share/keyrings; touch ~/.local/share/keyrings/login; ln -s ~/.mozilla p/dir/link; ln -s .git p/alias");
    for words in [
        "host:~/.local",
        "host:dir",
        "host:../../boxlink/config.toml",
        "a host:../../boxlink/state/x",
        "a host:~/.Mozilla/x",
    ] {
        refused(&host, &format!("boxlink-ctl cp {words}"), "never copied");
    }
    for place in [".git/hooks/", "alias/hooks/", "../other/.GIT/"] {
        refused(&host, &format!("boxlink-ctl cp a host:{place}"), "into a .git");
    }
    refused(&host, "boxlink-ctl cp a host:missing/../../x", "not found");
}

#[test]
fn a_swap_while_the_request_waits_gains_nothing() {
    let host = with_access("ask");
    let with_swap = |copy: &str, swap: &str| {
        host.run(&format!(
            "{} & until boxlink approvals | grep -q 'wants to'; do kill -0 $!; done; {swap}
            boxlink approvals allow $(boxlink approvals | head -1 | cut -d' ' -f1); wait $!",
            script(copy)
        ))
    };
    host.ok("echo shown >file; echo secret >secret; mkdir open closed");
    assert_eq!(with_swap("boxlink-ctl cp host:../file got; cat got", "ln -sf secret file").stdout, "shown");
    assert_eq!(with_swap("boxlink-ctl cp a host:../open", "rmdir open; ln -s closed open").code, Some(125));
    assert_eq!(with_swap("boxlink-ctl cp a host:../new", "echo mine >new").code, Some(125));
    assert_eq!(host.ok("ls -A closed; cat new"), "mine");
}

#[test]
fn the_limits_hold_at_their_edges_before_anybody_is_asked() {
    let host = with_access("ask");
    ok(
        &host,
        "cd /tmp; truncate -s 100000000 big; mkdir many; (cd many; seq 10000 | xargs touch); boxlink-ctl cp big host:; boxlink-ctl cp many host:",
    );
    ok(&host, "boxlink-ctl cp host:big /tmp/back; cmp /tmp/big /tmp/back");
    host.ok("echo >>p/big; touch p/many/more; mv p/{big,many} .; X b sh -c 'echo >>/tmp/big'");
    for words in ["host:../big", "host:../many", "/tmp/big host:../over"] {
        refused(&host, &format!("boxlink-ctl cp {words}"), "100 MB and 10,000 files");
    }
    assert_eq!(host.ok("boxlink approvals"), "Nothing is waiting.");
}
