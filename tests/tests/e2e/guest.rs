//! The guest as a program: static, PID 1 or subreaper, and hard to knock over.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use boxlink::Exit;
use boxlink_protocol::codec::{self, Message};
use boxlink_protocol::handshake::{self, Answer, Attempt, Hello, Identity, MAGIC, Token};
use boxlink_protocol::link::{Mark, Side};
use boxlink_protocol::message::{Failure, Reply};
use boxlink_protocol::os;
use boxlink_protocol::session::Session;
use boxlink_tests::{Guest, Host, binaries};

const ROLES: [&str; 2] = ["SYSTEM --as-pid-1 GUEST", "SYSTEM GUEST"];

#[test]
fn it_is_static_and_works_in_an_otherwise_empty_root() {
    let host = Host::default();
    let headers = host.ok(&format!("readelf -lWd {}/boxlink-guest", binaries().display()));
    assert!(headers.contains("LOAD") && !headers.contains("INTERP") && !headers.contains("NEEDED"));

    let _guest = Guest::start(&host, "b", "--as-pid-1 GUEST").connect(&host, "b");
    assert!(host.ok("X -u 1234 b /guest --version").starts_with("boxlink-guest "));
    host.fails("X -u stranger b /guest", 125, "no user named");
    host.ok("mkdir -p d/e; seq 99999 >d/e/f; boxlink cp d b:/; boxlink cp b:/d back; diff -r d back");
}

#[test]
fn a_thousand_concurrent_commands_among_orphans_lose_no_status_and_leave_no_zombie() {
    for role in ROLES {
        let host = Host::default();
        let _guest = Guest::start(&host, "b", role).connect(&host, "b");
        let sandbox = host.client().sandbox("b");
        os::raise_descriptor_limit().unwrap();
        let orphans = host.ok("X -d b sh -c 'while :; do (true &); done'");
        let status = |index: usize| u8::try_from(index % 251).unwrap();
        let start = |index| {
            sandbox
                .command("sh")
                .arg("-c")
                .arg(format!("(true &); flock -s gate true; exit {}", status(index)))
        };
        let gate = host.ok("X -d b flock gate sleep 1000; retry X b sh -c '! flock -n gate true'");
        let children: Vec<_> = (0..1000).map(|index| start(index).spawn().unwrap()).collect();
        boxlink_tests::eventually("all run at once", || sandbox.processes().unwrap().len() == 1002);
        host.ok(&format!("boxlink kill b {gate}"));
        for (index, child) in children.into_iter().enumerate() {
            assert_eq!(child.wait().unwrap(), Exit::Code(status(index)));
        }
        host.run(&format!("boxlink kill b {orphans}; boxlink wait b {orphans}"));
        host.until("X b sh -c '! ps -eo stat | grep Z'");
    }
}

#[test]
fn orphans_go_to_the_guest_when_it_is_not_pid_1() {
    let host = Host::default();
    let _guest = Guest::start(&host, "b", "SYSTEM GUEST").connect(&host, "b");
    assert_eq!(
        host.ok("X b sh -c '(sleep 99 &)'; X b sh -c 'ps -o comm= -p $(ps -o ppid= -C sleep)'"),
        "guest"
    );
}

#[test]
fn it_exits_with_its_main_commands_status() {
    let host = Host::default();
    for role in ROLES {
        for (command, status) in
            [("sh -c 'sleep 99 & exit 3'", 3), ("sh -c 'kill -9 $$'", 137), ("no-such-program", 127)]
        {
            let mut guest = Guest::start(&host, "b", &format!("{role} -- {command} 2>/dev/null"));
            assert_eq!(guest.process.wait(), Some(status));
            assert!(!guest.socket.exists());
        }
    }
}

#[test]
fn signals_go_to_the_main_command() {
    let host = Host::default();
    let main = r#"sh -c 'trap "touch /etc/usr1" USR1; trap "exit 7" TERM; touch /etc/ready; while :; do sleep 0.02; done'"#;
    let mut guest = Guest::start(&host, "b", &format!("SYSTEM --as-pid-1 GUEST -- {main}"));
    let init = guest.init(&host);
    host.ok(&format!("cd ../b/etc; retry test -e ready; kill -USR1 {init}; retry test -e usr1; kill {init}"));
    assert_eq!(guest.process.wait(), Some(7));
}

#[test]
fn shutdown_lets_commands_finish_reports_their_statuses_and_kills_the_stubborn() {
    let host = Host::default();
    let mut guest = Guest::adopted(&host, "b");
    let mut polite =
        host.start(r#"X b sh -c 'trap "sleep 0.2; echo bye; exit 6" TERM; sleep 98 & wait' >said"#);
    let mut stubborn = host.start(r#"X b sh -c 'trap "" TERM; sleep 99'"#);
    host.until("[ $(X b pgrep -c sleep) = 2 ]");
    host.ok(&format!("kill {}", guest.init(&host)));
    assert_eq!((polite.wait(), stubborn.wait(), guest.process.wait()), (Some(6), Some(137), Some(0)));
    assert_eq!(host.ok("cat said"), "bye");
}

#[test]
fn as_a_subreaper_it_ends_its_own_descendants_and_nothing_else() {
    let host = Host::default();
    let around =
        "sh -c 'sleep 1000 & GUEST -- sh -c \"setsid sleep 999 & sleep 0.1\"; pgrep -a sleep >/etc/left'";
    assert_eq!(Guest::start(&host, "b", &format!("SYSTEM -- {around}")).process.wait(), Some(0));
    assert_eq!(host.ok("cut -d' ' -f2- ../b/etc/left"), "sleep 1000");
}

#[test]
fn a_command_that_signals_everything_does_not_take_the_box_down() {
    let host = Host::with_box();
    host.ok("X b touch /tmp/same-boot; X b sh -c 'kill -TERM -1; kill -HUP -1; kill -INT -1'; X b test -e /tmp/same-boot");
}

fn hello(number: u64) -> Hello {
    let (identity, attempt) =
        (Identity { id: Token(1), name: "test".into() }, Attempt { dialer: Token(1), number });
    Hello {
        identity,
        adopt: true,
        attempt,
        resume: None,
        keepalive: Duration::from_secs(5),
        time: os::wall_clock(),
    }
}

fn greeting(version: u32, hello: &Hello) -> Vec<u8> {
    [&MAGIC[..], &version.to_be_bytes(), &codec::encode(hello).unwrap()].concat()
}

/// Everything that the guest says to `bytes` before it hangs up.
fn answer_to(guest: &Guest, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (UnixStream::connect(&guest.socket).unwrap(), Vec::new());
    socket.set_read_timeout(Some(boxlink_tests::PATIENCE)).unwrap();
    let _ = socket.write_all(bytes);
    let ended = socket.read_to_end(&mut answer);
    assert!(ended.is_ok() || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    answer
}

#[test]
fn garbage_and_oversized_frames_end_only_their_own_connection() {
    let host = Host::default();
    let guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST 2>complaints");
    let oversized = [2, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];
    answer_to(&guest, &[greeting(handshake::VERSION, &hello(1)), oversized.into()].concat());
    answer_to(&guest, &[greeting(handshake::VERSION, &hello(2)), vec![0xee; 100_000]].concat());
    assert!(
        answer_to(&guest, &greeting(handshake::VERSION, &hello(1))).is_empty(),
        "a stale hello is ignored"
    );
    host.until("grep '4294967295 bytes' complaints && grep 'unknown frame kind' complaints");

    let guest = guest.connect(&host, "b");
    let mut running = host.start("X b sh -c 'until [ -e go ]; do sleep 0.02; done'");
    host.until("X b pgrep sleep");
    assert!(answer_to(&guest, b"GET / HTTP/1.1\r\n\r\n").is_empty());
    assert!(
        answer_to(&guest, &[&MAGIC[..], &handshake::VERSION.to_be_bytes(), &[0xff; 4]].concat()).is_empty()
    );
    assert_eq!(
        answer_to(&guest, &greeting(999, &hello(3))),
        [&MAGIC[..], &handshake::VERSION.to_be_bytes()].concat()
    );
    host.ok("X b touch go");
    assert_eq!(running.wait(), Some(0));
}

#[test]
fn a_request_from_a_later_release_is_answered_unsupported() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct LaterRequest(u32, String);
    impl Message for LaterRequest {}

    let host = Host::default();
    let guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST");
    let reply: Reply<()> = os::runtime().unwrap().block_on(async {
        let mut socket = tokio::net::UnixStream::connect(&guest.socket).await.unwrap();
        handshake::send(&mut socket, &hello(1)).await.unwrap();
        handshake::receive::<Answer>(&mut socket).await.unwrap();
        let session = Session::new(Side::Host);
        tokio::spawn(session.resume(Mark::default(), Duration::from_secs(5)).unwrap().run(Box::new(socket)));
        session.open(&LaterRequest(200, "new".into())).await.unwrap().1.receive().await.unwrap()
    });
    assert_eq!(reply, Err(Failure::Unsupported));
}

#[test]
fn only_its_owner_can_reach_the_link_and_a_second_guest_cannot_take_it() {
    let host = Host::default();
    let _guest = Guest::adopted(&host, "b");
    assert_eq!(host.ok("X b stat -c %a /link/socket"), "600");
    host.fails("X b /guest serve --listen unix:/link/socket", 125, "already in use");
    host.fails("X b touch file; X b /guest serve --listen unix:file", 125, "already in use");
    host.ok("X b test -f file -a -S /link/socket");
}
