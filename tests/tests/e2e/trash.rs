//! What `rm` and `run` leave in the trash, and what they leave running.

use boxlink::{BoxOptions, Workspace};
use boxlink_tests::{Guest, Host, Podman};

use crate::download::cloned;
use crate::workspace::project;

const REMOVED: &str = "boxlink ls --removed | awk 'NR > 1 { print $1 }' | xargs";

#[test]
fn a_removed_box_comes_back_with_its_files_commits_and_undo_history() {
    let host = cloned();
    host.ok("cd p; X b sh -c 'echo box >a'; boxlink download -y; X b sh -c 'git commit -qam work; echo 1 >~/report; echo 2 >build.log; echo 3 >/tmp/note
        git worktree add -q ~/tree; echo 4 >~/tree/draft; mv ~/tree ~/moved'");
    host.fails("boxlink rm b", 0, "`boxlink restore b` brings it back");
    assert_eq!(
        host.ok(&format!("boxlink ls --json; git -C p remote; boxlink daemon stop; {REMOVED}")),
        "[]\norigin\nb"
    );
    host.fails("X b true", 125, "boxlink restore b");
    assert_eq!(
        host.ok("boxlink restore b; X b sh -c 'cat ~/report build.log /tmp/note ~/moved/draft' | xargs"),
        "1 2 3 4"
    );
    assert_eq!(
        host.ok(
            "cd p; git fetch -q boxlink-b; git log -1 --format=%s boxlink-b/boxlink/b; git branch -r | wc -l"
        ),
        "work\n3"
    );
    assert_eq!(host.ok(&format!("boxlink download b --undo; cat p/a; {REMOVED}")), "a");
    host.fails("boxlink restore b", 125, "the trash has no box");
}

#[test]
fn the_trash_holds_no_credential_or_grant() {
    let host = project();
    host.ok("cd p; SSH_AUTH_SOCK=/SECRET boxlink up b --github push --allow npm --ssh-agent sign -e TOKEN=SECRET; boxlink forward --reverse b 9:9000
        boxlink config set --box b host.access always; X b sh -c 'mkdir ~/.codex; echo SECRET >~/.codex/auth.json'; boxlink rm b");
    assert_eq!(host.run("grep -rls -D skip --exclude=boxlink-* -e SECRET -e 'PRIVATE KEY' ../boxlink/state/trash ../boxlink/config.toml").stdout, "");
    host.fails("boxlink restore b", 0, "-e TOKEN=");
    assert_eq!(host.ok("boxlink config list --box b | awk '$NF == \"box\" || / box  /'; boxlink forward b --json; X b sh -c 'echo ${TOKEN-none}'"), "[]\nnone");
    assert_eq!(host.json("boxlink ls --json")[0]["github"], "off");
}

#[test]
fn only_a_box_that_was_written_in_is_kept_and_force_keeps_nothing() {
    let host = project();
    host.ok("cd p; echo mine >>a; boxlink run -- git status; boxlink run --workspace mount -- touch here; boxlink run --workspace none --ssh-agent sign -- true
        boxlink up idle; boxlink down idle; boxlink ls; boxlink rm idle; boxlink up b; X b sh -c 'touch ~/x'; boxlink rm -f b");
    assert_eq!(host.ok(REMOVED), "");
    host.ok("cd p; boxlink run -- sh -c 'echo result >out.log' 2>&1 | grep 'is in the trash'");
    let removed = &host.json("boxlink ls --removed --json")[0];
    assert_eq!(removed["expires"].as_u64().unwrap() - removed["removed"].as_u64().unwrap(), 7 * 24 * 3600);
    assert_eq!(
        host.ok(&format!("boxlink restore {} --as again; X again cat out.log", removed["id"])),
        "result"
    );
}

#[test]
fn a_name_that_is_taken_again_is_not_mixed_up() {
    let host = project();
    host.ok("cd p; for n in 1 2; do boxlink up b; X b sh -c \"echo $n >a\"; boxlink rm --trash b; done; boxlink up b");
    host.fails("boxlink restore b", 125, "--as NAME");
    assert_eq!(host.ok("boxlink restore b --as second; boxlink restore b --as first; for name in first second b; do X $name cat a; done | xargs"), "1 2 a");
    host.ok("X first git commit -qam one; boxlink git land first; git -C p diff --quiet boxlink/first boxlink-first/boxlink/first");
    host.ok("cd p; boxlink up m --workspace mount; X m git commit -q --allow-empty -m shared; boxlink rm m; boxlink restore m --as n");
    assert_eq!(host.ok("X n git log -1 --format=%s"), "shared");
}

#[test]
fn the_trash_is_bounded_by_size_and_age_and_a_box_that_does_not_fit_is_kept() {
    let host = Host::default();
    let make = |name: &str, size: u32| {
        format!("boxlink up {name}; X {name} sh -c 'head -c {size}M /dev/urandom >file'; boxlink rm {name}")
    };
    host.ok("boxlink config set trash.limit 100");
    host.ok(&["old", "middle", "new"].map(|name| make(name, 40)).join("; "));
    host.fails(&make("huge", 110), 125, "too large for the trash");
    assert_eq!(
        host.ok(&format!("X huge test -s file; {REMOVED}; boxlink log old | grep -c box.purge")),
        "new middle\n1"
    );
    assert_eq!(host.ok(&format!("boxlink rm --removed new; {REMOVED}")), "middle");
    assert_eq!(
        host.ok(&format!("boxlink config set trash.keep 1ms; {REMOVED}; ls ../boxlink/state/trash")),
        ""
    );
    assert_eq!(host.ok("boxlink config set trash.limit 0; boxlink rm huge; ls ../boxlink/state/{trash,boxes}/* 2>/dev/null || :"), "");
}

#[test]
fn a_container_and_an_adopted_box_come_back_too() {
    let host = project();
    let _podman = Podman::with_image(&host, &[], &[]);
    host.ok("boxlink up c --image small; X c sh -c 'echo layer >/etc/note'; boxlink rm c; [ -z $(podman ps -q) ]; boxlink restore c --as d");
    assert_eq!(host.ok("X d cat /etc/note; boxlink rm d; boxlink rm --removed d; podman ps -aq; ls ../boxlink/state/guests"), "layer");
    let guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST");
    host.ok(&format!(
        "cd p; boxlink connect b unix:{}; X b sh -c 'echo box >a'; boxlink download -y; boxlink rm b",
        guest.socket.display()
    ));
    assert_eq!(host.ok("boxlink restore b; X b cat a; boxlink download b --undo; cat p/a"), "box\na");
}

#[test]
fn nothing_that_is_running_is_ended_unasked() {
    let host = Host::with_box();
    host.ok("mkdir shared");
    for (start, named) in [
        ("X b sleep 91", "`sleep 91`"),
        ("X -d b sleep 92", "`sleep 92`"),
        ("X b sh -c 'nohup sleep 93 >/dev/null 2>&1 &'", "`sleep 93`"),
    ] {
        let _command = host.start(&format!("{start} >/dev/null"));
        host.until("X b pgrep sleep");
        host.fails("boxlink rm b", 125, named);
        host.fails("boxlink up b --mount shared", 125, named);
        host.ok("X b pkill sleep");
    }
    host.ok("boxlink up b --mount shared; X -d b sleep 94; boxlink down b; boxlink rm b");
}

#[test]
fn the_end_of_a_run_leaves_other_commands_running() {
    let host = Host::default();
    let mut run = host.start("exec boxlink run -- sh -c 'until [ -e go ]; do sleep 0.02; done' 2>said");
    host.until("boxlink ls | grep running");
    let name = host.json("boxlink ls --json")[0]["name"].to_string();
    host.ok(&format!("X -d {name} sleep 95; X -d {name} touch go"));
    assert_eq!(run.wait(), Some(0));
    host.ok(&format!("grep 'is kept: `sleep 95`' said; X {name} pgrep sleep"));
}

#[test]
fn a_run_keeps_its_box_when_the_daemon_is_stopped() {
    let host = Host::default();
    let mut run = host.start("exec boxlink run -- sh -c 'echo half >/tmp/result; sleep 96' 2>said");
    host.until("pgrep -fx 'sleep 96'");
    host.ok("boxlink daemon stop");
    assert_eq!(run.wait(), Some(125));
    assert_eq!(host.ok("X $(grep -o 'rm work-[0-9a-f]*' said | cut -c4-) cat /tmp/result"), "half");

    let held = host
        .client()
        .transient(&BoxOptions { workspace: Some(Workspace::None), ..BoxOptions::default() })
        .unwrap();
    host.ok("boxlink daemon stop; boxlink daemon start");
    assert!(held.command("true").status().unwrap().success());
    drop(held);
    assert_eq!(host.json("boxlink ls --json").as_array().unwrap().len(), 1);
}

#[test]
fn up_waits_for_a_box_that_is_reconnecting() {
    let host = Host::default();
    host.ok("boxlink config set link.keepalive 100ms; boxlink up b; X -d b sleep 97");
    let server = host.local_server("b");
    host.ok(&format!("kill -STOP {server}"));
    host.until("boxlink ls --json | grep reconnecting");
    let mut up = host.start("exec boxlink up b -e A=1");
    host.ok(&format!("sleep 1; kill -CONT {server}"));
    assert_eq!(up.wait(), Some(0));
    assert_eq!(host.ok("X b sh -c 'echo $A; pgrep -c sleep'; boxlink log | grep -c box.start"), "1\n1\n1");
}
