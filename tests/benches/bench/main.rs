//! Times boxlink, its peers and the local floor in one run. Words on the command line select work by title.

#![allow(missing_docs, reason = "nothing here is a library")]
#![allow(clippy::unwrap_used, reason = "a contender that fails ends the run")]

mod copy;
mod exec;
mod proxy;
mod race;
mod reach;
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
    _sshd: Sshd,
}

impl Arena {
    fn new(parent: &Path) -> Self {
        let host = Host::in_folder(parent);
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
    println!(
        "Medians. The last column is each time as a multiple of the first. ssh encrypts; a local link does not."
    );
    let memory = Arena::new(Path::new("/dev/shm"));
    exec::all(&memory);
    copy::all(&memory, "tmpfs");
    workspace::all(&memory, "tmpfs");
    reach::all(&memory);
    drop(memory);
    let disk = Arena::new(Path::new("/var/tmp"));
    copy::all(&disk, "disk");
    workspace::all(&disk, "disk");
    drop(disk);
    proxy::all();
}
