//! Times boxlink, its peers and the local floor in one run. Words on the command line select work by title.

#![allow(missing_docs, reason = "nothing here is a library")]
#![allow(clippy::unwrap_used, reason = "a contender that fails ends the run")]

mod agents;
mod copy;
mod exec;
mod footprint;
mod proxy;
mod qemu_ga;
mod race;
mod report;
mod services;
mod ssh;
mod vm;
mod workspace;

use std::path::Path;

use boxlink::Sandbox;
use boxlink_tests::{Host, Sshd};

/// A host whose folder `far/` is reached in three ways: as box `b`, as ssh host `peer`, and directly.
pub struct Arena {
    pub host: Host,
    pub sandbox: Sandbox,
    /// The absolute path of `far/`.
    pub far: String,
    /// What kind of file system it is on.
    pub medium: &'static str,
    _sshd: Sshd,
}

impl Arena {
    fn new(parent: &str, medium: &'static str) -> Self {
        let host = Host::in_folder(Path::new(parent));
        host.ok(
            "mkdir far; ssh-keygen -qt ed25519 -N '' -f key; boxlink up b --workspace none --mount far:rw",
        );
        let sshd = Sshd::start(&host, "ed25519", "", "");
        // OpenSSH at its best: one connection for everything, the fastest cipher, and no profile to read.
        let config = format!(
            "Host peer\nHostName 127.0.0.1\nPort {}\nUser root\nIdentityFile key\nIdentitiesOnly yes\nUserKnownHostsFile known\n\
             Ciphers aes128-gcm@openssh.com\nControlMaster auto\nControlPath master\nControlPersist yes\n",
            sshd.port
        );
        std::fs::write(host.path("ssh"), config).unwrap();
        host.ok(&format!("echo '{}' >known; ssh -F ssh peer true >/dev/null 2>&1", sshd.known_host()));
        Self {
            sandbox: host.client().sandbox("b"),
            far: host.path("far").display().to_string(),
            host,
            medium,
            _sshd: sshd,
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.host.run("ssh -F ssh -O exit peer");
    }
}

fn main() {
    println!("Medians, with the others' as multiples of boxlink's. ssh encrypts, and a local link does not.");
    footprint::all();
    let memory = Arena::new("/dev/shm", "tmpfs");
    exec::all(&memory);
    services::all(&memory);
    copy::all(&memory);
    workspace::all(&memory);
    ssh::all(&memory);
    drop(memory);
    let disk = Arena::new("/var/tmp", "disk");
    copy::all(&disk);
    workspace::all(&disk);
    drop(disk);
    vm::all();
    std::thread::spawn(agents::all).join().unwrap();
    proxy::all();
    report::write(Path::new(env!("CARGO_TARGET_TMPDIR")));
}
