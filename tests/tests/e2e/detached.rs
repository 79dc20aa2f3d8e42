//! Commands started with `exec -d`.

use boxlink_tests::Host;

#[test]
fn a_detached_command_outlives_the_daemon_with_its_output_and_status() {
    let host = Host::with_box();
    let id = host
        .ok("X -d b sh -c 'echo out; echo err >&2; until [ -e go ]; do sleep 0.02; done; echo more; exit 9'");
    host.until(&format!("boxlink logs b {id} 2>&1 | grep err"));
    host.kill_daemon();
    let listed = host.json("boxlink ps b --json");
    assert_eq!((&listed[0]["id"], &listed[0]["running"]), (&id.as_str().into(), &true.into()));
    host.ok("boxlink daemon stop");
    host.fails(&format!("X b touch go; boxlink wait b {id}"), 9, "");
    let logs = host.run(&format!("boxlink logs b {id}"));
    assert_eq!((logs.code, logs.stdout.as_str(), logs.stderr.as_str()), (Some(0), "out\nmore", "err"));
    assert!(host.ok("boxlink ps b").contains("exited 9"));
}

#[test]
fn the_scrollback_is_bounded_and_a_gap_is_named() {
    let host = Host::with_box();
    let logs = host.run("id=$(X -d b seq 3000000); boxlink wait b $id; boxlink logs b $id");
    let dropped: usize = logs.stderr.split(' ').find_map(|word| word.parse().ok()).expect(&logs.stderr);
    assert!(logs.stdout.ends_with("2999999\n3000000") && logs.stdout.len() < 2 << 20);
    assert_eq!((dropped + logs.stdout.len() + 1).to_string(), host.ok("seq 3000000 | wc -c"));
}

#[test]
fn logs_follow_to_the_end_and_attach_passes_input() {
    let host = Host::with_box();
    let script = "id=$(X -di b sh -c 'echo first; tr a-z A-Z; exit 4'); boxlink logs -f b $id >followed &
        retry grep first followed; echo typed | boxlink attach b $id || echo $?; wait; cat followed";
    assert_eq!(host.ok(script), "first\nTYPED\n4\nfirst\nTYPED");
}

#[test]
fn leaving_an_attachment_does_not_disturb_the_command_and_kill_does() {
    let host = Host::with_box();
    let id = host.ok("X -d b sh -c 'setsid sleep 98 & seq 100000; sleep 99'");
    host.ok(&format!(
        "boxlink attach b {id} >seen & retry grep 100000 seen; kill $!; boxlink logs -f b {id} | head -1"
    ));
    assert_eq!(host.ok("X b pgrep -c sleep"), "2");
    host.fails(&format!("boxlink kill -s kill b {id}; boxlink wait b {id}"), 137, "");
    host.until("X b sh -c '! pgrep sleep'");
    host.fails(&format!("boxlink kill b {id}"), 125, "already ended");
    host.fails("id=$(X -d b sleep 99); boxlink kill $id; boxlink wait $id", 143, "");
}

#[test]
fn a_detached_command_still_times_out_and_mistakes_are_named() {
    let host = Host::with_box();
    host.fails("boxlink wait b $(X -d --timeout 0.1 b sleep 99)", 124, "");
    host.fails("X -d b no-such-program", 127, "no-such-program");
    host.fails("boxlink logs b 1234", 125, "no process 00001234");
}

#[test]
fn a_command_line_from_the_box_cannot_move_the_cursor() {
    let listed = Host::with_box()
        .ok("X -d b sh -c 'sleep 99' $'\\e[2J\\u202e' >/dev/null; boxlink ps b; boxlink ps b --json");
    assert!(listed.contains("\\u{1b}[2J\\u{202e}") && !listed.contains(['\x1b', '\u{202e}']), "{listed}");
}
