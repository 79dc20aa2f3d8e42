//! The daemon starts itself, and outlasts whatever its boxes and clients do.

use boxlink_protocol::handshake::MAGIC;
use boxlink_tests::{FakeGuest, Guest, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[test]
fn twenty_racing_clients_start_one_daemon() {
    let host = Host::default();
    host.fails("boxlink daemon status", 1, "");
    host.ok("for i in $(seq 20); do boxlink up b --workspace none & pids+=($!); done; for pid in ${pids[@]}; do wait $pid; done");
    let daemons = "for pid in $(pgrep -x boxlink); do grep -lz ^BOXLINK_HOME=$BOXLINK_HOME$ /proc/$pid/environ || :; done";
    assert_eq!(host.ok(daemons), format!("/proc/{}/environ", host.daemon()));
    assert_eq!(
        host.ok("boxlink log | grep -c box.start; stat -c %a ../boxlink/state{,/daemon.sock}"),
        "1\n700\n600"
    );
}

#[test]
fn it_does_not_hold_on_to_the_pipes_of_the_command_that_started_it() {
    assert_eq!(Host::default().ok("boxlink ls --json 3>&1 2>&1 | cat"), "[]");
}

#[test]
fn after_kill_9_it_picks_its_boxes_up_and_their_commands_are_not_taken_for_done() {
    let host = Host::with_box();
    let _guest = Guest::adopted(&host, "adopted");
    let mut running = host.start("X b touch /tmp/same-boot; X b sleep 100 2>said");
    host.until("X b pgrep sleep");
    host.kill_daemon();
    assert_eq!(running.wait(), Some(125));
    host.ok("grep 'outcome unknown' said");
    assert_eq!(host.ok("boxlink ls | awk 'NR > 1 { print $1, $2 }'"), "adopted running\nb running");
    host.ok("X b test -e /tmp/same-boot; X adopted true");
    host.until("X b sh -c '! pgrep sleep'");
    let guest = host.local_init("b");
    host.ok(&format!("kill -0 {guest}; boxlink down b; ! grep -a boxlink-guest /proc/{guest}/cmdline"));
}

#[test]
fn a_boxs_death_fails_its_commands_and_touches_nothing_else() {
    let host = Host::with_box();
    host.ok("boxlink up other --workspace none; X b touch kept");
    let daemon = host.daemon();
    host.fails("X b sh -c 'kill -9 $PPID; sleep 99'", 125, "outcome unknown");
    host.until("boxlink ls | grep '^b  *stopped'");
    host.ok("X other true; X b test -e kept");
    assert_eq!(host.daemon(), daemon);
}

#[test]
fn garbage_from_a_client_or_a_box_does_not_take_it_down() {
    let host = Host::with_box();
    let daemon = host.daemon();
    host.ok("for bytes in 'junk' '\\0\\0\\0\\3abc' '\\377\\377\\377\\377'; do printf $bytes | socat - unix-connect:../boxlink/state/daemon.sock; done");
    let _guest = FakeGuest::listen(&host, "bad", async |mut connection| {
        FakeGuest::welcome(&mut connection).await;
        let _ = connection.read_u8().await;
        let _ = connection.write_all(&[2, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]).await;
        let _ = connection.read_to_end(&mut Vec::new()).await;
    });
    host.run("boxlink connect bad unix:bad.sock");
    host.until("boxlink log | grep 'bad  link.lost.*broke the protocol'");
    host.ok("X b true");
    assert_eq!(host.daemon(), daemon);
}

#[test]
fn a_wrong_address_fails_with_its_cause_and_leaves_no_box() {
    let host = Host::default();
    let saying = |name, bytes: Vec<u8>| {
        FakeGuest::listen(&host, name, move |mut connection| {
            let bytes = bytes.clone();
            async move {
                let _ = connection.write_all(&bytes).await;
                let _ = connection.read_to_end(&mut Vec::new()).await;
            }
        })
    };
    let _guests = [
        saying("web", b"HTTP/1.1 400 Bad Request\r\n".into()),
        saying("later", [&MAGIC[..], &[0, 0, 0, 99]].concat()),
    ];
    host.fails("boxlink connect b unix:missing.sock", 125, "No such file");
    host.fails("boxlink connect b unix:web.sock", 125, "does not speak boxlink's protocol");
    host.fails(
        "boxlink connect b unix:later.sock",
        125,
        "version 99 and this one speaks version 1; run boxlink and",
    );
    host.fails("boxlink connect b carrier:pigeon", 2, "not an address");
    assert_eq!(host.ok("boxlink ls --json; ls ../boxlink/state/boxes"), "[]");
}

#[test]
fn it_follows_xdg_and_copes_with_a_home_too_long_for_a_socket_address() {
    let host = Host::default();
    let script = "unset BOXLINK_HOME; export HOME=$PWD/$(printf 'é %.0s' $(seq 60)); mkdir \"$HOME\"
        trap 'boxlink rm -f b; boxlink daemon stop' EXIT
        boxlink up b --workspace none --github off; X b echo hi; cd \"$HOME\"; ls .config/boxlink .local/state/boxlink/boxes";
    assert_eq!(host.ok(script), "hi\n.config/boxlink:\nconfig.toml\n\n.local/state/boxlink/boxes:\nb");
}

#[test]
fn a_record_that_cannot_be_read_is_left_alone_and_named() {
    let host = Host::with_box();
    host.ok("X b touch kept; boxlink down b; boxlink daemon stop; cd ../boxlink/state/boxes/b; cp box.json ~; sed -i 's/\"format\": 1/\"format\": 99/' box.json");
    host.fails("boxlink up b --workspace none", 125, "a later boxlink wrote it");
    host.ok("boxlink daemon stop; cp ~/box.json ../boxlink/state/boxes/b; X b test -e kept");
}

#[test]
fn a_call_from_another_build_of_the_same_release_is_refused() {
    use boxlink::rpc::{BoxCall, Call, RELEASE, Request, Selector};
    let host = Host::with_box();
    let call = Call::Box(Selector::Name("b".into()), BoxCall::Remove(boxlink::Removal::ForGood));
    std::fs::write(
        host.path("call"),
        boxlink_protocol::codec::encode(&Request { release: RELEASE.into(), call }).unwrap(),
    )
    .unwrap();
    host.ok(
        "socat -t5 - unix-connect:../boxlink/state/daemon.sock <call | grep -a 'another release'; X b true",
    );
}
