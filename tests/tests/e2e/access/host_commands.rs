//! `boxlink-ctl run`.

use boxlink_tests::Host;

use super::{asks, ok, refused, script};
use crate::workspace::project;

pub fn with_access(access: &str) -> Host {
    let host = project();
    host.ok(&format!("cd p; boxlink up b; boxlink config set host.access {access}; boxlink config set approvals.timeout 30s"));
    host
}

const RUN: &str = "boxlink-ctl run --reason because";

/// Starts a process that leaves its group and its parent, and waits.
const TREE: &str = "sh -c '(setsid sleep 500 >/dev/null 2>&1 & echo $! >../stray); sleep 500'";
const TREE_ENDED: &str = "test -s stray; test ! -e /proc/$(cat stray)";

#[test]
fn access_is_off_until_the_user_a_project_or_a_box_has_it() {
    let host = project();
    host.ok("cd p; boxlink up b");
    for call in [
        &format!("{RUN} true"),
        "boxlink-ctl cp host:missing",
        "truncate -s 20M /tmp/big; boxlink-ctl cp /tmp/big host:new",
    ] {
        refused(&host, call, "boxlink config set --box b host.access ask");
    }
    host.ok("boxlink config set host.projects $PWD/p=always");
    ok(&host, &format!("{RUN} true"));
    host.ok("boxlink config set --box b host.access off");
    refused(&host, &format!("{RUN} true"), "host access is off");
}

#[test]
fn exactly_what_was_shown_runs_in_the_login_shells_environment() {
    let host = with_access("ask");
    host.ok("echo 'echo noise; cd /; export FROM=profile' >~/.profile");
    let command =
        r#"--cwd dir --timeout 9 -- sh -c 'echo $FROM ${PWD##*/} "$0"; echo err >&2; exit 7' '$(x) \'"#;
    let (shown, ran) = asks(&host, &format!("{RUN} {command}"), "allow");
    assert_eq!((ran.code, &*ran.stdout), (Some(7), r"profile dir $(x) \"));
    assert!(ran.stderr.ends_with("err"), "{ran:#?}");
    assert!(["exit 7", "/p/dir", "9s", "because"].iter().all(|text| shown.contains(text)), "{shown}");
}

#[test]
fn each_way_that_a_request_ends_has_its_own_message_and_no_field_reaches_the_terminal_raw() {
    let host = with_access("ask");
    host.ok("mkdir p/$'\\e[1m'");
    let (shown, ran) = asks(
        &host,
        r"boxlink-ctl run --reason $'\e[2J\nWhy:' --cwd $'\e[1m' touch ../../ran $'\e]0;x\a'",
        "deny",
    );
    assert!(
        ran.stderr.contains("denied") && !shown.contains(['\x1b', '\x07']) && !shown.contains("\nWhy:"),
        "{shown:?}"
    );
    let (shown, _) = asks(&host, r"touch $'\e[2J'; boxlink-ctl cp $'\e[2J' host:../$'\e[1m'/", "deny");
    assert!(!(shown + &host.ok("boxlink log")).contains('\x1b'));
    host.ok("boxlink approvals pause");
    refused(&host, &format!("{RUN} touch ../ran"), "paused");
    host.ok("boxlink approvals resume; boxlink config set approvals.timeout 1s");
    refused(&host, &format!("{RUN} touch ../ran"), "nobody answered");
    host.ok("boxlink config set approvals.timeout 1m");
    let _waiting = host
        .start(&script(&format!("for n in 1 2 3 4 5; do {RUN} touch ../ran $n 2>/dev/null & done; wait")));
    host.until("test $(boxlink approvals --json | grep -o '\"waiting\": *true' | wc -l) = 5");
    refused(&host, &format!("{RUN} true"), "5 requests");
    ok(&host, "pkill boxlink-ctl");
    host.until("! boxlink approvals --json | grep '\"waiting\": *true'");
    host.ok(
        "boxlink approvals allow $(boxlink approvals | head -1 | cut -d' ' -f1); X b true; test ! -e ran",
    );
}

#[test]
fn the_limits_hold_at_their_edges() {
    let host = with_access("always");
    assert_eq!(
        ok(&host, &format!("set -o pipefail; {RUN} --timeout 600 head -c 5000000 /dev/zero | wc -c")),
        "5000000"
    );
    refused(
        &host,
        &format!("{RUN} head -c 5000001 /dev/zero >/dev/null"),
        "passed 5 MB; the command may have run in part",
    );
    refused(&host, &format!("{RUN} --timeout 601 true"), "600 seconds");
    host.fails(&script(&format!("{RUN} no-such-program")), 127, "no-such-program");
}

#[test]
fn the_whole_tree_ends_with_the_time_the_caller_or_the_daemon() {
    let host = with_access("always");
    host.fails(&script(&format!("{RUN} --timeout 2 {TREE}")), 124, "may have run in part");
    host.until(TREE_ENDED);
    let start = || {
        host.ok("rm stray");
        host.ok(&script(&format!("{RUN} {TREE} 2>/tmp/said")).replace("X b", "X -d b"));
        host.until("test -e /proc/$(cat stray)/stat -a -s stray");
    };
    start();
    ok(&host, "pkill boxlink-ctl");
    host.until(TREE_ENDED);
    start();
    host.kill_daemon();
    host.until(TREE_ENDED);
    host.until("X b grep 'may have run in part' /tmp/said");
}
