//! The client API, used directly.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use boxlink::{BoxOptions, ErrorKind, Exit, Signal, Stdio, Workspace};
use boxlink_tests::Host;

#[test]
fn a_program_can_make_a_box_work_in_it_and_remove_it() {
    let host = Host::default();
    let client = host.client();
    let options = BoxOptions { workspace: Some(Workspace::None), ..BoxOptions::default() };
    let sandbox = client.up(&"demo".parse().unwrap(), &options).unwrap();
    host.ok("seq 300000 >numbers");
    assert!(sandbox.copy().upload([host.path("numbers")], ".").unwrap().is_complete());

    let output = sandbox.command("sh").args(["-c", "cat numbers; cat numbers >&2; exit 2"]).output().unwrap();
    let numbers = std::fs::read(host.path("numbers")).unwrap();
    assert!(output.exit == Exit::Code(2) && output.stdout == numbers && output.stderr == numbers);
    assert_eq!(
        sandbox.command("sleep").arg("9").timeout(Duration::from_millis(20)).status().unwrap(),
        Exit::TimedOut
    );
    assert_eq!(sandbox.command("missing").status().unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(sandbox.command("echo").arg("a\0b").status().unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(
        sandbox.command("echo").arg("x".repeat(9 << 20)).status().unwrap_err().kind(),
        ErrorKind::Usage
    );

    assert!(sandbox.remove(false).unwrap().is_empty());
    assert_eq!(sandbox.info().unwrap_err().kind(), ErrorKind::NoSuchBox);
}

#[test]
fn a_child_can_be_talked_to_signalled_and_dropped() {
    let host = Host::with_box();
    let start = || {
        host.client().sandbox("b").command("cat").stdin(Stdio::Piped).stdout(Stdio::Piped).spawn().unwrap()
    };
    let (mut child, dropped) = (start(), start());
    child.stdin.as_mut().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "hello");
    let _still_open = child.stdin.take();
    child.controller().signal(Signal::INT);
    assert_eq!(child.wait().unwrap(), Exit::Signal(Signal::INT));

    host.until("X b pgrep cat");
    let _outlives_the_child = dropped.controller();
    drop(dropped);
    host.until("X b sh -c '! pgrep cat'");
}
