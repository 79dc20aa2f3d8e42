//! Requests, answers and grants.

use boxlink_tests::Terminal;
use boxlink_tests::forge::Forge;

use super::{asks, ok, refused, script};

const TAG: &str = "git push -q origin HEAD:refs/tags/";

#[test]
fn a_grant_covers_its_kind_survives_a_restart_and_a_pause_and_can_be_revoked() {
    let forge = Forge::with_box("--github push");
    assert_eq!(asks(&forge, &format!("{TAG}a"), "allow --always").1.code, Some(0));
    forge.kill_daemon();
    ok(&forge, &format!("{TAG}b"));
    asks(&forge, "git push origin HEAD:other", "deny");
    forge.ok("boxlink approvals pause");
    refused(&forge, &format!("{TAG}c"), "paused");
    forge.ok("boxlink approvals resume");
    ok(&forge, &format!("{TAG}d"));
    forge.ok("boxlink approvals revoke $(boxlink approvals grants | awk 'NR == 2 { print $1 }')");
    asks(&forge, &format!("{TAG}e"), "deny");
    assert_eq!(forge.refs(), "main a b d");
}

#[test]
fn a_withdrawn_request_never_runs_and_a_late_answer_covers_one_identical_retry() {
    let forge = Forge::with_box("--github push");
    forge.ok("boxlink config set approvals.notify \"cat >$PWD/told\"");
    ok(
        &forge,
        &format!(
            "{TAG}a 2>/tmp/said | cat & until boxlink-ctl status | grep -qi 'waiting.*tags/a'; do sleep 0.1; ((++n < 30)) || break; done; pkill git"
        ),
    );
    forge.until("boxlink approvals | grep -q 'not waiting'; grep -q refs/tags/a told");
    forge.ok("boxlink approvals allow $(boxlink approvals | head -1 | cut -d' ' -f1)");
    asks(&forge, &format!("{TAG}b"), "deny");
    assert_eq!(forge.refs(), "main");
    ok(&forge, &format!("{TAG}a"));
    forge.ok("git -C forge/team/app.git tag -d a; boxlink config set approvals.timeout 1s");
    refused(&forge, &format!("{TAG}a"), "nobody answered");
}

#[test]
fn at_most_five_requests_wait() {
    let forge = Forge::with_box("--github push");
    let _waiting =
        forge.start(&script(&format!("for name in 1 2 3 4 5; do {TAG}$name 2>/dev/null & done; wait")));
    forge.until("test $(boxlink approvals | grep -c 'wants to') = 5");
    refused(&forge, &format!("{TAG}6"), "5 requests");
}

#[test]
fn the_live_view_answers_with_one_key() {
    let forge = Forge::with_box("--github push");
    let mut terminal = Terminal::start(&forge, "boxlink approvals watch; echo ended");
    terminal.expect("Watching");
    let _push = forge.start(&script(&format!("{TAG}v1 2>/dev/null")));
    terminal.expect("refs/tags/v1");
    terminal.expect("deny");
    // A key that comes at once is ignored.
    std::thread::sleep(std::time::Duration::from_secs(1));
    terminal.send("y");
    forge.until("git -C forge/team/app.git rev-parse v1");
    terminal.send("q");
    terminal.expect("ended");
}

#[test]
fn a_shell_is_told_of_a_request_with_nothing_drawn() {
    let forge = Forge::with_box("--github push");
    let mut terminal = Terminal::start(&forge, "boxlink shell b");
    terminal.send(&format!("{TAG}v1 2>/dev/null\n"));
    terminal.expect("\x1b]9;boxlink: b waits for approval");
}

#[test]
fn a_lasting_answer_releases_every_request_that_it_covers() {
    let forge = Forge::with_box("--github push");
    let pushes = ["a", "b", "c"].map(|tag| forge.start(&script(&format!("{TAG}{tag}"))));
    let mut other = forge.start(&script("git push -q origin HEAD:other 2>/dev/null"));
    forge.until("[ $(boxlink approvals | grep -c ' wants to ') = 4 ]");
    forge.ok(
        "boxlink approvals allow --always $(boxlink approvals | grep -m1 'wants.*tags/' | cut -d' ' -f1)",
    );
    assert_eq!(pushes.map(|mut push| push.wait()), [Some(0); 3]);
    forge.ok("boxlink approvals deny $(boxlink approvals | grep ' wants to ' | cut -d' ' -f1)");
    assert_eq!((other.wait(), forge.refs()), (Some(1), "main a b c".into()));
}
