//! Commands on a terminal.

use boxlink_tests::{Host, Terminal, eventually};
use nix::sys::signal::Signal;

#[test]
fn the_size_is_right_from_the_first_instant_and_follows_the_window() {
    let host = Host::with_box();
    let script =
        r#"X -t b sh -c 'stty size; trap "stty size" WINCH; echo ready; while :; do sleep 0.02; done'"#;
    let mut terminal = Terminal::start(&host, script);
    terminal.expect("33 101\r\nready");
    terminal.resize(40, 120);
    terminal.expect("40 120");
}

#[test]
fn keys_reach_the_box_and_ctrl_c_interrupts_there() {
    let host = Host::with_box();
    let mut terminal = Terminal::start(&host, "boxlink shell b");
    terminal.expect("$ ");
    terminal.send("sleep 100\r");
    host.until("X b pgrep sleep");
    terminal.send("\x03");
    terminal.expect("^C");
    terminal.send("echo status $? é; exit 3\r");
    terminal.expect("status 130 é");
    assert_eq!(terminal.process.wait(), Some(3));
}

#[test]
fn raw_mode_is_restored_on_every_way_out() {
    let host = Host::with_box();
    type Way<'a> = &'a dyn Fn(&mut Terminal, &str);
    let ways: [Way<'_>; 5] = [
        &|terminal, _| terminal.send("\r"),
        &|_, client| drop(host.ok(&format!("kill -{} {client}", Signal::SIGTERM))),
        &|_, client| drop(host.ok(&format!("kill -{} {client}", Signal::SIGKILL))),
        &|_, _| drop(host.ok("boxlink down b")),
        &|_, _| host.kill_daemon(),
    ];
    for leave in ways {
        let mut terminal =
            Terminal::start(&host, "X -t b sh -c 'echo ready; read line' || :; echo left; exec sleep 100");
        terminal.expect("ready");
        assert!(terminal.is_raw());
        let client = host.ok(&format!("pgrep -P {} boxlink", terminal.process.0.id()));
        leave(&mut terminal, &client);
        terminal.expect("left");
        eventually("the terminal is restored", || !terminal.is_raw());
    }
}

#[test]
fn a_terminal_that_the_box_lacks_falls_back_and_keeps_colour_and_utf8() {
    let host = Host::with_box();
    let script = "X -t b sh -c 'echo $TERM $(tput colors) $COLORTERM $(locale charmap) $(stty -a | grep -o -- -\\\\?iutf8)'";
    assert_eq!(
        host.ok(&format!("TERM=xterm-unheard-of COLORTERM=truecolor {script}")),
        "xterm-256color 256 truecolor UTF-8 iutf8"
    );
    assert_eq!(host.ok("TERM=vt100 X -t b printenv TERM"), "vt100");
}

#[test]
fn a_terminals_last_output_is_delivered_and_its_input_can_end() {
    let host = Host::with_box();
    host.ok("for i in $(seq 20); do X -t b seq 5000 | tr -d '\\r' | cmp - <(seq 5000); done");
    assert_eq!(host.ok("printf 'no newline' | X -t b sh -c 'wc -c >count' >/dev/null; X b cat count"), "10");
}

#[test]
fn a_detached_terminal_can_be_joined_left_and_joined_again() {
    let host = Host::with_box();
    let id = host.ok("X -dt b sh -c 'while read line; do echo got $line at $(stty size); done; exit 5'");
    let mut first = Terminal::start(&host, &format!("boxlink attach b {id}"));
    eventually("it is attached", || first.is_raw());
    host.until("X b sh -c 'stty size </dev/pts/0' | grep '33 101'");
    first.send("one\r");
    first.expect("got one at 33 101");
    first.send("\x1c");
    assert_eq!(first.process.wait(), Some(0));

    let mut second = Terminal::start(&host, &format!("boxlink attach b {id}"));
    second.expect("got one");
    second.send("\x04");
    assert_eq!(second.process.wait(), Some(5));
}

#[test]
fn a_copy_shows_progress_on_a_terminal() {
    let host = Host::with_box();
    host.ok("head -c 3000000 /dev/zero >big; tar cf big.tar big; mkfifo tar");
    let mut terminal = Terminal::start(
        &host,
        "boxlink cp - b: < <(head -c 2000000 big.tar; read <tar; tail -c +2000001 big.tar)",
    );
    terminal.expect("MiB");
    host.ok("echo >tar");
    assert_eq!(terminal.process.wait(), Some(0));
}
