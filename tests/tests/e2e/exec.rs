//! A command in a box behaves like a local process.

use boxlink_tests::{Guest, Host};
use nix::sys::signal::Signal;

#[test]
fn a_stalled_reader_loses_nothing_and_holds_up_no_other_command() {
    let script = "mkfifo go
        X b sh -c 'touch started; head -c 50000000 /dev/zero' | (read <go; wc -c) &
        retry X b test -e started; X b echo meanwhile; X b pgrep -c head; echo >go; wait";
    assert_eq!(Host::with_box().ok(script), "meanwhile\n1\n50000000");
}

#[test]
fn stdout_and_stderr_arrive_whole_and_separate() {
    Host::with_box().ok("X b sh -c 'seq 1000000 >&2; seq 1000000; echo end' >out 2>err; seq 1000000 | cmp - err; (cat err; echo end) | cmp - out");
}

#[test]
fn output_is_live_and_stderr_flows_while_stdout_is_stalled() {
    let script = "mkfifo out; exec 3<>out
        X b sh -c 'yes & until [ -e go ]; do sleep 0.02; done; echo live >&2; wait' >out 2>err 3>&- &
        retry X b pgrep yes; X b touch go; retry grep live err; exec 3>&-; wait";
    Host::with_box().ok(script);
}

#[test]
fn merged_streams_keep_their_order() {
    Host::with_box().ok(
        "X b sh -c 'for i in $(seq 1 2 999); do echo $i; echo $((i + 1)) >&2; done' 2>&1 | cmp - <(seq 1000)",
    );
}

#[test]
fn every_byte_value_survives_stdin_stdout_and_arguments() {
    let host = Host::with_box();
    host.ok(
        "head -c 30000000 /dev/urandom >in; X -i b cat <in | cmp - in; cat in | X -i b cat >out; cmp in out",
    );
    host.ok(r#"word=$'a b\n"$(x)" \xff\\'; [ "$(X b printf %s "$word")" = "$word" ]"#);
    assert_eq!(host.ok("X b printf '[%s]' '' -i --json -- '*'"), "[][-i][--json][--][*]");
}

#[test]
fn stdin_is_passed_on_only_with_i() {
    let host = Host::with_box();
    assert_eq!(host.ok("echo hi | X -i b cat"), "hi");
    assert_eq!(host.ok("echo mine | { X b cat; echo -; cat; }"), "-\nmine");
}

#[test]
fn the_end_of_stdin_does_not_end_stdout() {
    assert_eq!(Host::with_box().ok("X -i b sh -c 'cat; sleep 1; echo late' </dev/null"), "late");
}

#[test]
fn stdin_that_never_ends_does_not_hold_up_the_exit_and_is_not_read_afterwards() {
    let script = "mkfifo in; exec 3<>in; X -i b true <in; X b true; echo kept >&3; read line <&3; echo $line; yes | X -i b head -1";
    assert_eq!(Host::with_box().ok(script), "kept\ny");
}

#[test]
fn a_background_child_does_not_hold_up_the_exit_and_lives_on() {
    let host = Host::with_box();
    assert_eq!(
        host.ok("X b sh -c '(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch /tmp/ok) & echo up'"),
        "up"
    );
    host.ok("X b touch go; retry X b test -e /tmp/ok");
}

#[test]
fn a_background_child_that_floods_the_pipe_does_not_hold_up_the_exit() {
    Host::with_box().ok("X b sh -c 'timeout 100 yes & sleep 0.1' >/dev/null; X b pkill yes");
}

#[test]
fn a_link_lost_for_good_is_an_unknown_outcome() {
    let host = Host::default();
    let guest = Guest::adopted(&host, "b");
    host.ok("boxlink config set link.resume_timeout 300ms");
    let script = format!("X b sleep 100 & retry X b pgrep sleep; kill -9 {}; wait $!", guest.init(&host));
    host.fails(&script, 125, "outcome unknown");
}

#[test]
fn statuses_follow_the_shell() {
    let host = Host::with_box();
    host.fails("X b sh -c 'exit 7'", 7, "");
    host.fails("X b sh -c 'kill -9 $$'", 137, "");
    host.fails("X b sh -c 'kill -40 $$'", 168, "");
    host.fails("X b no-such-program", 127, "no-such-program");
    host.fails("X b touch plain; X b ./plain", 126, "./plain");
    host.fails("X b /tmp", 126, "/tmp");
    host.fails(
        "X b sh -c 'printf \"#!/bin/sh\\r\\n\" >dos; chmod +x dos'; X b ./dos",
        127,
        "carriage return",
    );
    assert_eq!(host.ok("X b sh -c 'echo \"echo \\$1\" >bare; chmod +x bare'; X b ./bare script"), "script");
    host.fails("X -w /nowhere b true", 125, "/nowhere");
    host.fails("X nobody true", 125, "no box named \"nobody\"");
}

#[test]
fn json_tells_a_signal_from_an_exit_code() {
    let host = Host::with_box();
    let (killed, exited) = (
        host.json("X --json b sh -c 'kill -9 $$'"),
        host.json("X --json b sh -c 'echo o; echo e >&2; exit 137'"),
    );
    assert_eq!((&killed["signal"], &killed["exit_code"]), (&9.into(), &().into()));
    assert_eq!((&exited["signal"], &exited["exit_code"]), (&().into(), &137.into()));
    assert_eq!((&exited["stdout"], &exited["stderr"]), (&"o\n".into(), &"e\n".into()));
}

#[test]
fn a_signal_to_the_client_is_passed_on_even_while_stdin_is_stalled() {
    let host = Host::with_box();
    let mut client =
        host.start(r#"exec boxlink exec -i b sh -c 'trap "exit 42" TERM; sleep 100 & wait' </dev/zero"#);
    host.until("X b pgrep sleep");
    client.signal(Signal::SIGTERM);
    assert_eq!(client.wait(), Some(42));
}

#[test]
fn killing_the_client_ends_the_commands_tree() {
    let host = Host::with_box();
    let client = host.start(
        "exec boxlink exec -i b sh -c 'setsid sleep 98 & (sleep 99 &); cat; touch saw-the-end' < <(sleep 5)",
    );
    host.until("[ $(X b pgrep -c sleep) = 2 ]");
    drop(client);
    host.until("X b sh -c '! pgrep sleep && ! pgrep cat'");
    host.ok("X b test ! -e saw-the-end");
}

#[test]
fn a_timeout_ends_the_tree_and_keeps_the_output() {
    let host = Host::with_box();
    assert_eq!(
        host.fails("X --timeout 1 b sh -c 'echo so far; sleep 99 & setsid sleep 98 & wait'", 124, "").stdout,
        "so far"
    );
    host.until("X b sh -c '! pgrep sleep'");
    host.ok("X --timeout 60 b true");
    host.fails("X --timeout -1 b true", 2, "");
}

#[test]
fn yes_into_head_ends() {
    assert_eq!(
        Host::with_box().ok("X b yes | head -1; echo ${PIPESTATUS[0]}; X b sh -c '! pgrep yes'"),
        "y\n141"
    );
}

#[test]
fn output_that_cannot_be_written_is_never_a_success() {
    Host::with_box().fails("X b echo hi >/dev/full", 125, "No space left");
}

#[test]
fn a_command_starts_clean_whatever_the_daemon_inherited() {
    let host = Host::default();
    host.ok("trap '' INT HUP PIPE; SECRET=1 boxlink up b --workspace none 9</dev/null");
    assert_eq!(host.ok("X b grep -cE '^Sig(Blk|Ign):\\s0+$' /proc/self/status"), "2");
    assert_eq!(host.ok("X b sh -c 'ls /proc/$$/fd; echo ${SECRET-none}'"), "0\n1\n2\nnone");
}

#[test]
fn folder_and_variables_are_set_and_the_commands_own_win() {
    let host = Host::default();
    host.ok(
        "FROM_HERE=here boxlink up b --workspace none -e A=box -e B=box -e FROM_HERE; X b mkdir 'sub dir'",
    );
    assert_eq!(
        host.ok("X -w 'sub dir' -e B='x=y z' b sh -c 'pwd; echo $A $B $FROM_HERE'"),
        "/workspace/sub dir\nbox x=y z here"
    );
}

#[test]
fn another_user_gets_the_groups_and_home_of_a_login() {
    let host = Host::default();
    let _guest = Guest::adopted(&host, "b");
    assert_eq!(
        host.ok("X -u dev b sh -c 'id -u; id -G; echo $HOME $USER >/dev/stdout'"),
        "1000\n1000 999\n/home/dev dev"
    );
    assert_eq!(host.ok("X -u 4242 b sh -c 'id -u; id -G; echo $HOME'"), "4242\n4242\n/");
    assert_eq!(host.ok("X -u dev:docker b id -gn"), "docker");
    host.fails("X -u stranger b true", 125, "no user named \"stranger\"");
    host.fails("X -u dev -w /link b cat socket", 1, "Permission denied");
    Host::with_box().fails("X -u root b true", 125, "cannot run as root");
}

#[test]
fn the_images_path_is_searched_alike_with_and_without_a_terminal_and_no_profile_runs() {
    let host = Host::default();
    let _guest = Guest::start(&host, "b", "SYSTEM --setenv PATH /opt/bin:/usr/bin --as-pid-1 GUEST")
        .connect(&host, "b");
    host.ok("X b sh -c 'mkdir -p /opt/bin; ln -s /bin/echo /opt/bin/tool; echo \"echo noise; PATH=/bin\" >/etc/profile'");
    assert_eq!(
        host.ok("X b tool found; X -t b tool found; echo 'tool found' | boxlink shell b"),
        "found\nfound\r\nfound"
    );
}

#[test]
fn output_that_passes_through_a_child_arrives_whole() {
    let host = Host::with_box();
    assert_eq!(
        host.ok("for _ in $(seq 20); do X b bash -c 'exec > >(tee log); echo done'; done | uniq -c | xargs"),
        "20 done"
    );
    assert_eq!(host.ok("X b bash -c 'exec > >(sleep 0.3; cat); echo late'"), "late");
    assert_eq!(host.ok("X b bash -c 'exec > >(cat | cat); seq 2000000' | { sleep 2; tail -1; }"), "2000000");
}

#[test]
fn a_timeout_asks_and_then_kills_all_that_the_command_started_and_nothing_else() {
    let host = Host::with_box();
    host.ok("X b sh -c 'setsid sleep 55 >/dev/null 2>&1 &'");
    let script = r#"setsid sh -c "sleep 77 &"; env -i setsid sh -c "trap \"\" TERM; sleep 78 >/dev/null 2>&1 &"; trap "echo asked; exit 0" TERM; sleep 79 & wait"#;
    assert_eq!(host.fails(&format!("X --timeout 1 b sh -c '{script}'"), 124, "").stdout, "asked");
    assert_eq!(host.ok("X b pgrep -a sleep | cut -d' ' -f2-"), "sleep 55");
}
