//! The same features over every transport. Scripts for the box use only busybox, ssh-add and socat.

use boxlink_tests::{Guest, Host, Podman, Sshd, Terminal, Vm, free_port};

use crate::ssh_listener::Listening;
use crate::tools::{gh_mirror, status};

/// What a box needs beside a shell.
pub const PROGRAMS: &[&str] = &["ssh", "ssh-add", "socat"];

/// `make` is the command that makes box `b`. It runs in a project, which the box gets a clone of.
fn check(host: &Host, make: &str) {
    host.ok("git init -q project; echo committed >project/file; git -C project add file");
    host.until(&format!("cd project; {make}"));
    workspace(host);
    host.ok("head -c 3000000 /dev/urandom >random");
    exec(host);
    terminal(host);
    copy(host);
    agent(host);
    tools(host);
    forward(host);
}

fn workspace(host: &Host) {
    assert_eq!(
        host.ok("X b sh -c 'cat file; echo edited >file'; boxlink download b -y; cat project/file"),
        "committed\nchange   file\nedited"
    );
}

fn exec(host: &Host) {
    let ran = host.fails("X -e A=1 -w /tmp b sh -c 'echo $A $PWD; echo err >&2; exit 9'", 9, "err");
    assert_eq!(ran.stdout, "1 /tmp");
    host.ok("X -i b cat <random | cmp - random");
    host.fails("X --timeout 0.2 b sleep 99", 124, "");
    assert_eq!(host.ok("id=$(X -d b sh -c 'echo kept; touch /tmp/said; exec sleep 99'); retry X b test -e /tmp/said; boxlink daemon stop; boxlink logs b $id; boxlink kill b $id"), "kept");
}

fn terminal(host: &Host) {
    let mut terminal =
        Terminal::start(host, "X -t b sh -c 'stty size; read line; stty size; echo got $line'");
    terminal.expect("33 101");
    terminal.resize(20, 50);
    host.until("X b sh -c 'for tty in /dev/pts/[0-9]*; do stty size <$tty; done' | grep '20 50'");
    terminal.send("keys\r");
    terminal.expect("got keys");
    assert_eq!(terminal.process.wait(), Some(0));
}

fn copy(host: &Host) {
    host.ok("mkdir -p tree/sub; cp random tree/sub; ln -s sub/random tree/link; boxlink cp tree b:/tmp; boxlink cp b:/tmp/tree back");
    host.ok("diff -r --no-dereference tree back");
}

fn agent(host: &Host) {
    let _agent = host.ssh_agent(&["granted"]);
    host.fails("X b ssh-add -l", 1, "");
    host.ok("SSH_AUTH_SOCK=$PWD/agent.sock boxlink config set ssh.agent sign; X b ssh-add -l | grep granted");
    host.fails("X b ssh-add -D", 1, "");
}

fn tools(host: &Host) {
    let _mirror = gh_mirror(host);
    host.run("boxlink config set github.access read; boxlink tools b --apply");
    assert!(status(host, "b", "gh").starts_with("installed"));
    assert_eq!(host.ok("X b gh"), "pinned gh");
}

fn forward(host: &Host) {
    let [inside, server, reversed] = [(); 3].map(|()| free_port());
    host.ok(&format!("X -d b socat tcp-listen:{inside},bind=127.0.0.1,fork,reuseaddr exec:md5sum,nofork"));
    let _server = host
        .start(&format!("exec socat tcp-listen:{server},bind=127.0.0.1,fork,reuseaddr exec:md5sum,nofork"));
    let outside = &host.json(&format!("boxlink forward b 0:{inside} --json"))["host_port"];
    host.ok(&format!("boxlink forward --reverse b {server}:{reversed}"));
    host.until(&format!(
        "[ \"$(X -i b socat -t 60 - tcp:127.0.0.1:{reversed} <random)\" = \"$(md5sum <random)\" ]"
    ));
    host.until(&format!("[ \"$(socat -t 60 - tcp:127.0.0.1:{outside} <random)\" = \"$(md5sum <random)\" ]"));
}

#[test]
fn local_box() {
    check(&Host::default(), "boxlink up b");
}

#[test]
fn unix_socket() {
    let host = Host::default();
    let guest = Guest::start(&host, "b", "SYSTEM --as-pid-1 GUEST");
    check(&host, &format!("boxlink connect b unix:{}", guest.socket.display()));
}

#[test]
fn hybrid_vsock() {
    let host = Host::default();
    let vm = Vm::boot(&host, PROGRAMS);
    check(&host, &format!("boxlink connect b {}", vm.address()));
}

#[test]
fn stock_sshd() {
    let host = Host::default();
    host.ok("mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f key; cp key ~/.ssh/id_ed25519");
    let sshd = Sshd::boxed(&host).known_to(&host);
    check(&host, &format!("boxlink connect b ssh://dev@127.0.0.1:{}", sshd.port));
}

#[test]
fn the_guests_own_ssh_port() {
    let host = Listening::host();
    let guest = Listening::start(&host, "");
    host.ok("mkdir ~/.ssh; cp good ~/.ssh/id_ed25519");
    check(
        &host,
        &format!("boxlink connect b ssh://127.0.0.1:{} --host-key {}", guest.port, guest.fingerprint),
    );
    assert_eq!(host.ok("head -c 300M /dev/urandom | X -i b cat | wc -c"), "314572800");
}

#[test]
fn running_container() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, PROGRAMS, &[]);
    host.ok("podman run -d --name running small sleep 1000");
    check(&host, "boxlink connect b podman:running");
}

#[test]
fn image() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, PROGRAMS, &["USER dev"]);
    check(&host, "boxlink up b --image small");
}

#[test]
fn command() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, PROGRAMS, &[]);
    host.ok("podman run -d --name pod small sleep 1000");
    check(&host, "boxlink connect b 'cmd:podman exec -i --detach-keys= pod'");
}
