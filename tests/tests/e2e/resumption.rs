//! Links that break, stall and crawl.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use boxlink_protocol::handshake::{self, Answer, GuestInfo, Hello};
use boxlink_tests::{FakeGuest, Guest, Host, Relay, Weather, free_port};
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;

/// Box `b`, at the far end of a bad network.
fn distant_box(host: &Host, weather: Weather) -> (Guest, Relay) {
    let guest = Guest::start(host, "b", "SYSTEM --as-pid-1 GUEST");
    let relay = Relay::unix(&host.path("relay"), &guest.socket, weather);
    host.ok("boxlink config set link.keepalive 100ms; boxlink connect b unix:relay");
    (guest, relay)
}

/// Runs a script that moves `mebibytes` of the file `data`, through at least 100 cuts and silences.
fn through_100_breaks(mebibytes: i64, script: &str) {
    let host = Host::in_folder("/dev/shm".as_ref());
    let weather =
        Weather { breaks_within: Some((mebibytes << 20) / 64), silence_one_in: 5, ..Weather::default() };
    let (_guest, relay) = distant_box(&host, weather);
    // A length that divides no frame makes a repeated or dropped one show.
    host.ok(&format!("head -c 1000003 /dev/urandom >part; for i in $(seq 1100); do cat part; done | head -c {mebibytes}M >data"));
    host.ok(&format!("set -o pipefail; {script}"));
    assert!(relay.0.breaks.load(Relaxed) >= 100, "{relay:?}");
    assert!(!host.ok("boxlink log").contains("link.lost"));
}

#[test]
fn a_gibibyte_copy_is_exact_through_100_breaks() {
    through_100_breaks(
        1024,
        "boxlink cp data b:/tmp; [ \"$(X b cksum /tmp/data | cut -d' ' -f1,2)\" = \"$(cksum <data)\" ]",
    );
}

#[test]
fn a_download_and_a_piped_command_are_exact_through_100_breaks() {
    through_100_breaks(
        64,
        "X -i b tee /tmp/data <data | cmp - data; boxlink cp b:/tmp/data back; cmp data back",
    );
}

#[test]
fn a_forward_is_exact_through_100_breaks() {
    let [inside, outside] = [free_port(), free_port()];
    let server = format!(
        "X -d b socat tcp-listen:{inside},bind=127.0.0.1,fork exec:cat,nofork; retry X b socat /dev/null tcp:127.0.0.1:{inside}"
    );
    through_100_breaks(
        64,
        &format!(
            "{server}; boxlink forward b {outside}:{inside}; socat -t 60 - tcp:127.0.0.1:{outside} <data | cmp - data"
        ),
    );
}

#[test]
fn silence_shows_in_ls_and_the_same_command_carries_on_ten_times_over() {
    let host = Host::default();
    let (_guest, relay) = distant_box(&host, Weather::default());
    let mut running = host.start("mkfifo in; X -i b head -n 10 <>in >out");
    host.until("X b pgrep head");
    for round in 1..=10 {
        relay.0.down.store(true, Relaxed);
        host.ok(&format!("echo {round} >in"));
        host.until("boxlink ls | grep 'reconnecting.*no answer'");
        relay.0.down.store(false, Relaxed);
        host.until("boxlink ls | grep running");
    }
    assert_eq!((running.wait(), host.ok("xargs <out")), (Some(0), "1 2 3 4 5 6 7 8 9 10".into()));
}

#[test]
fn past_the_timeout_callers_get_125_and_the_box_is_usable_when_it_returns() {
    let host = Host::default();
    let (_guest, relay) = distant_box(&host, Weather::default());
    let id = host.ok("boxlink config set link.resume_timeout 1s; X -d b sleep 98");
    let mut running = host.start("X b sleep 99 2>said");
    host.until("X b pgrep -f 'sleep 99'");
    relay.0.down.store(true, Relaxed);
    assert_eq!(running.wait(), Some(125));
    host.ok("grep 'did not answer for 1s.*outcome unknown' said; boxlink ls | grep unreachable");
    host.fails("X b touch never", 125, "cannot reach box b");
    relay.0.down.store(false, Relaxed);
    host.until("X b sh -c '[ $(pgrep -c sleep) = 1 ]'");
    host.ok(&format!("X b test ! -e never; boxlink kill b {id}"));
}

#[test]
fn ctrl_c_does_not_wait_for_a_broken_link() {
    let host = Host::default();
    let (_guest, relay) = distant_box(&host, Weather::default());
    let mut running = host.start("exec boxlink exec b sleep 99 2>/dev/null");
    host.until("X b pgrep sleep");
    relay.0.down.store(true, Relaxed);
    host.until("boxlink ls | grep reconnecting");
    running.signal(Signal::SIGINT);
    assert_eq!(running.wait(), Some(125));
}

#[test]
fn a_restarted_guest_fails_open_calls_at_once_and_serves_new_ones() {
    let host = Host::default();
    let guest = Guest::adopted(&host, "b");
    let mut running = host.start("X b sleep 99 2>said");
    host.until("X b pgrep sleep");
    drop(guest);
    host.until("boxlink ls | grep reconnecting");
    let _guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST");
    assert_eq!(running.wait(), Some(125));
    host.ok("grep 'guest was restarted.*outcome unknown' said; X b true");
}

#[test]
fn a_clock_that_the_guest_does_not_own_is_reported() {
    let host = Host::default();
    let _guest = FakeGuest::listen(&host, "b", async |mut connection| {
        let hello: Hello = handshake::receive(&mut connection).await.unwrap();
        let info = GuestInfo {
            release: "0".into(),
            arch: "x86_64".into(),
            time: hello.time - Duration::from_secs(3 * 3600),
        };
        handshake::send(&mut connection, &Answer::Fresh(info)).await.unwrap();
        let _ = connection.read_to_end(&mut Vec::new()).await;
    });
    host.ok("boxlink connect b unix:b.sock; boxlink ls | grep 'its clock is 3h.* behind'");
}

#[test]
fn text_is_compressed_on_a_slow_link_and_random_bytes_are_not_made_larger() {
    let host = Host::default();
    let slow = Weather { delay: Duration::from_millis(20), rate: Some(2_000_000), ..Weather::default() };
    let (_guest, relay) = distant_box(&host, slow);
    host.ok("boxlink config unset link.keepalive; boxlink down b; boxlink up b; boxlink tools b");
    host.ok("for i in $(seq 60000); do echo \"line $i of some ordinary, repetitive text\"; done >text; head -c 2M /dev/urandom >random");
    let share_sent = |script: &str, file: &str| {
        let before = relay.0.bytes.load(Relaxed);
        host.ok(script);
        (relay.0.bytes.load(Relaxed) - before) as f64 / host.path(file).metadata().unwrap().len() as f64
    };
    assert!(share_sent("boxlink cp text b:", "text") < 0.4);
    assert!(share_sent("X b cat text | cmp - text", "text") < 0.4);
    assert!(share_sent("boxlink cp random b:", "random") < 1.01);
}
