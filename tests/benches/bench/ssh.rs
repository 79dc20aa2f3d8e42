//! The SSH transport, on loopback and on slow paths. Here boxlink encrypts too.

use std::time::Duration;

use boxlink_tests::{Relay, Sshd, Weather};

use crate::Arena;
use crate::copy::generate_tree;
use crate::race::{Race, is_wanted};

pub fn all(arena: &Arena) {
    let far_away = Weather { delay: Duration::from_millis(20), ..Weather::default() };
    over_ssh(arena, "over SSH, on loopback", None, 512);
    over_ssh(arena, "over SSH, 40 ms", Some(far_away), 64);
    over_ssh(
        arena,
        "over SSH, 40 ms and 100 Mbit/s",
        Some(Weather { rate: Some(12_500_000), ..far_away }),
        16,
    );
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
    Race::new(host, format!("{path}: exec /bin/true"), 21)
        .process("boxlink exec", "boxlink exec away /bin/true")
        .process("ssh", "ssh -F away.conf away /bin/true")
        .ahead(2.0, &["ssh"])
        .run();

    host.ok(&format!("head -c {mebibytes}M /dev/urandom >file; cp -r /usr/include headers"));
    generate_tree(&host.path("tree"), 2_000, 25);
    for (name, what) in [
        ("file", format!("{mebibytes} MiB of random bytes")),
        ("tree", "2,000 random files".into()),
        ("headers", "/usr/include".into()),
    ] {
        let sum = format!("find {name} -type f -exec cksum {{}} + | sort | cksum");
        let race = Race::new(host, format!("{path}: copy {what}"), 3)
            .before(format!("X away rm -rf /tmp/{name}"))
            .check(format!("[ \"$(X -w /tmp away sh -c '{sum}')\" = \"$({sum})\" ]"))
            .process("boxlink cp", &format!("boxlink cp {name} away:/tmp"))
            .script("rsync", &format!("rsync -ae 'ssh -F away.conf' {name} away:/tmp"))
            .script("rsync -z", &format!("rsync -aze 'ssh -F away.conf' {name} away:/tmp"));
        let race =
            if name == "file" { race.process("scp", "scp -qF away.conf file away:/tmp") } else { race };
        race.ahead(1.0, &["scp", "rsync", "rsync -z"]).run();
    }
    host.ok("boxlink rm -f away; ssh -F away.conf -O exit away; rm -r file tree headers");
}
