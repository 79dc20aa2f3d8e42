//! The SSH transport, on loopback and on slow paths, and what else runs over a link.

use std::time::Duration;

use boxlink_tests::{Relay, Sshd, Weather, free_port};

use crate::Arena;
use crate::copy::generate_tree;
use crate::race::{Race, is_wanted};

pub fn all(arena: &Arena) {
    let far_away = Weather { delay: Duration::from_millis(20), ..Weather::default() };
    over_ssh(arena, "ssh transport on loopback", None, 1024);
    over_ssh(arena, "ssh transport with 40 ms of round trip", Some(far_away), 128);
    over_ssh(
        arena,
        "ssh transport with 40 ms and 100 Mbit/s",
        Some(Weather { rate: Some(12_500_000), ..far_away }),
        32,
    );
    on_the_link(arena);
}

/// Both boxlink and OpenSSH go through the same sshd and the same network here.
fn over_ssh(arena: &Arena, path: &str, weather: Option<Weather>, mebibytes: usize) {
    let host = &arena.host;
    if !is_wanted(path) {
        return;
    }
    let sshd = Sshd::boxed(host);
    let relay = weather.map(|weather| Relay::tcp(sshd.port, weather));
    let port = relay.as_ref().map_or(sshd.port, |(_, port)| *port);
    let config = format!(
        "Host away\nHostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {}\nCiphers aes128-gcm@openssh.com\n\
         UserKnownHostsFile {}\nControlMaster auto\nControlPath away\nControlPersist yes\n",
        host.path("key").display(),
        host.path("known-away").display()
    );
    host.ok(&format!("mkdir -p ~/.ssh; echo '{config}' | tee ~/.ssh/config >away.conf; echo '[127.0.0.1]:{port} {}' >known-away", sshd.host_key));
    host.ok("ssh -F away.conf away true >/dev/null 2>&1; boxlink connect away ssh://away --workspace none");
    Race::new(host, format!("{path}: exec /bin/true"), 20)
        .process("boxlink exec", "boxlink exec away /bin/true")
        .process("ssh", "ssh -F away.conf away /bin/true")
        .run();

    host.ok(&format!("head -c {mebibytes}M /dev/urandom >file; cp -r /usr/include headers"));
    generate_tree(&host.path("tree"), 2_000, 25);
    for (name, what) in [
        ("file", format!("{mebibytes} MiB of random bytes")),
        ("tree", "2,000 random files".into()),
        ("headers", "/usr/include".into()),
    ] {
        let sum = format!("find {name} -type f -exec cksum {{}} + | sort | cksum");
        let race = Race::new(host, format!("{path}: upload {what}"), 3)
            .before(format!("X away rm -rf /tmp/{name}"))
            .check(format!("[ \"$(X -w /tmp away sh -c '{sum}')\" = \"$({sum})\" ]"))
            .process("boxlink cp", &format!("boxlink cp {name} away:/tmp"))
            .script("rsync", &format!("rsync -ae 'ssh -F away.conf' {name} away:/tmp"))
            .script("rsync -z", &format!("rsync -aze 'ssh -F away.conf' {name} away:/tmp"));
        if name == "file" { race.process("scp", "scp -qF away.conf file away:/tmp") } else { race }.run();
    }
    host.ok("boxlink rm -f away; ssh -F away.conf -O exit away; rm -r file tree headers");
}

fn on_the_link(arena: &Arena) {
    let Arena { host, far, .. } = arena;
    if is_wanted("1 GiB through a forward") {
        let [served, ours, theirs] = [(); 3].map(|()| free_port());
        let server = format!(
            "socat -b 262144 tcp-listen:{served},bind=127.0.0.1,fork,reuseaddr exec:'head -c 1G /dev/zero',nofork"
        );
        let _server = host.start(&format!("exec {server}"));
        host.ok(&format!("X -d b {server}; boxlink forward b {ours}:{served}; ssh -F ssh -O forward -L {theirs}:127.0.0.1:{served} peer; sleep 1"));
        let read = |port| format!("[ $(socat -b 262144 -u tcp:127.0.0.1:{port} - | wc -c) = {} ]", 1 << 30);
        let race = Race::new(host, "1 GiB through a forward", 3).script("boxlink forward", &read(ours));
        race.script("ssh -L", &read(theirs)).script("no forward", &read(served)).run();
    }
    if is_wanted("1 GiB by sftp") {
        host.ok("head -c 1G /dev/urandom >file; boxlink ssh-config >boxes.conf");
        Race::new(host, "1 GiB by sftp", 3)
            .before("rm -f far/file")
            .check("cmp file far/file")
            .process("scp to the guest's server", &format!("scp -qF boxes.conf file b.box:{far}"))
            .process("scp to sshd", &format!("scp -qF ssh file peer:{far}"))
            .run();
        host.ok("rm file far/file");
    }
}
