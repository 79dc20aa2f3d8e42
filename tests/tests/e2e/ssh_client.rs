//! Reaching a box through a stock sshd.

mod config;
mod host_keys;
mod login;

use std::fs;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use boxlink_tests::{Host, Sshd, eventually};

const WITH_AGENT: &str = "export SSH_AUTH_SOCK=$PWD/agent.sock";
const CONNECT: &str = "boxlink connect b ssh://box";
const GUEST: &str = "^[^ ]*guest-[0-9a-f]* serve";
const LOGIN: &str = "^sshd[a-z-]*: root";

/// What "within seconds" means, on a busy machine.
const PROMPT: Duration = Duration::from_secs(9);

/// A user whose default key file is `work/key` too.
fn user() -> Host {
    let host = Host::default();
    host.ok("mkdir ~/.ssh srv; ssh-keygen -qt ed25519 -N '' -f key; cp key ~/.ssh/id_ed25519");
    host
}

/// Writes a configuration in which `box` is `sshd`, unless `first` says otherwise.
fn configure(host: &Host, sshd: &Sshd, first: &str) {
    let config = format!("{first}\nHost box\nHostName 127.0.0.1\nPort {}\n", sshd.port);
    fs::write(host.root().join("home/.ssh/config"), config).unwrap();
}

fn server(host: &Host, key_type: &str, extra: &str) -> Sshd {
    let sshd = Sshd::boxed_with(host, key_type, extra).known_to(host);
    configure(host, &sshd, "");
    sshd
}

fn user_and_server() -> (Host, Sshd) {
    let host = user();
    let sshd = server(&host, "ed25519", "");
    (host, sshd)
}

/// Connects after `first`, checks which server that reached, and removes the box.
#[track_caller]
fn reaches(host: &Host, sshd: &Sshd, first: &str) {
    host.ok(&format!("{first}\n{CONNECT}; X b test -d {}; boxlink rm b", sshd.folder.display()));
}

#[track_caller]
fn fails_promptly(host: &Host, script: &str, message: &str) {
    let start = Instant::now();
    host.fails(script, 125, message);
    assert!(start.elapsed() < PROMPT, "{script} took {:?}", start.elapsed());
}

fn log(sshd: &Sshd) -> String {
    fs::read_to_string(sshd.folder.join("log")).unwrap()
}

fn fingerprint(host: &Host, sshd: &Sshd) -> String {
    host.ok(&format!("ssh-keygen -lf {}/key.pub | cut -d' ' -f2", sshd.folder.display()))
}

#[test]
fn the_first_connect_starts_a_guest_and_rm_ends_it_and_the_login() {
    let (host, sshd) = user_and_server();
    host.ok(&format!("boxlink connect b {}", sshd.address()));
    assert_eq!(host.ok("X b sh -c 'cut -d: -f1 /etc/passwd' | xargs"), "root dev sshd");
    let running = || [GUEST, LOGIN].map(|pattern| !sshd.processes(&host, pattern).is_empty());
    assert_eq!(running(), [true, true]);
    host.ok("boxlink rm b");
    eventually("the guest and the login end", || running() == [false, false]);
}

#[test]
fn the_guest_and_a_running_command_outlive_the_connection() {
    let (host, sshd) = user_and_server();
    host.ok(CONNECT);
    let mut command =
        host.start("X b sh -c 'echo one; until [ -e /tmp/go ]; do sleep .05; done; echo two; exit 7' >out");
    host.until("grep one out");
    let guest = sshd.processes(&host, GUEST);
    host.ok(&format!("kill -9 {}; retry X b touch /tmp/go", sshd.processes(&host, LOGIN).join(" ")));
    assert_eq!((command.wait(), host.ok("cat out")), (Some(7), "one\ntwo".into()));
    assert_eq!(sshd.processes(&host, GUEST), guest);
    assert_eq!(log(&sshd).matches("Accepted publickey").count(), 2);
}

#[test]
fn a_cached_guest_is_reused_and_a_damaged_or_partial_one_is_not_kept() {
    let (host, sshd) = user_and_server();
    let cached = format!("{}/home/.cache/boxlink/guest-*", sshd.folder.display());
    reaches(&host, &sshd, "");
    reaches(&host, &sshd, &format!("touch -d @1 {cached}"));
    assert_eq!(host.ok(&format!("stat -c %Y {cached}")), "1");
    eventually("the guest ends", || sshd.processes(&host, "guest-").is_empty());
    reaches(&host, &sshd, &format!("echo damage >>{cached}; cut=$(echo {cached}).99999; touch $cut"));
    host.ok(&format!("test ! -e {cached}.99999; cmp {cached} $(command -v boxlink-guest)"));
}

#[test]
fn a_chatty_login_script_does_no_harm_and_a_failing_one_is_quoted() {
    let (host, sshd) = user_and_server();
    let script = sshd.folder.join("home/.bashrc");
    fs::write(&script, "echo your account is locked >&2; exit 1").unwrap();
    host.fails(CONNECT, 125, "your account is locked");
    fs::write(&script, r"touch ~/ran; seq 30000; seq 2000000 >&2; printf '\377\0 and no newline'").unwrap();
    assert_eq!(host.ok(&format!("{CONNECT}; X b echo quiet 2>&1")), "quiet");
    assert!(sshd.folder.join("home/ran").exists());
}

#[test]
fn a_wrong_port_or_a_silent_server_fails_within_seconds() {
    let host = user();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let connect = format!("echo ConnectTimeout 1 >~/.ssh/config; boxlink connect b ssh://127.0.0.1:{port}");
    fails_promptly(&host, &connect, "no SSH server answered within 1s");
    drop(silent);
    fails_promptly(&host, &connect, &format!("127.0.0.1 port {port}: Connection refused"));
}

#[test]
fn a_server_that_offers_the_subsystem_is_sent_no_guest() {
    let host = user();
    host.ok("cp $(command -v boxlink-guest) srv/guest; echo '/srv/guest bridge own | { read _; read _; cat; }' >srv/link");
    let sshd = server(&host, "ed25519", "Subsystem boxlink sh /srv/link");
    reaches(&host, &sshd, "");
    assert!(!sshd.folder.join("home/.cache").exists());
    assert!(!sshd.processes(&host, "^/srv/guest serve").is_empty(), "rm stopped a guest that is not ours");
}
