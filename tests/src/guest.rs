//! A guest that something other than boxlink runs: root in a bubblewrap sandbox, listening on a unix socket.

use std::path::PathBuf;

use crate::{Background, Host, binaries};

/// A root with the machine's /usr, users of its own, and a writable /etc.
const SYSTEM: &str = "--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/sbin /sbin --symlink usr/lib /lib \
    --symlink usr/lib64 /lib64 --proc /proc --dev /dev --perms 1777 --tmpfs /tmp --bind $sandbox/etc /etc \
    --ro-bind /etc/alternatives /etc/alternatives --perms 0777 --dir /workspace --chdir /workspace";

const USERS: &str =
    "printf 'root:x:0:0::/root:/bin/bash\\ndev:x:1000:1000::/home/dev:/bin/sh\\n' >$sandbox/etc/passwd
    printf 'root:x:0:\\ndev:x:1000:\\ndocker:x:999:dev\\n' >$sandbox/etc/group";

/// It is killed, with everything in it, when this is dropped.
#[derive(Debug)]
pub struct Guest {
    /// bubblewrap, which exits with the guest's status.
    pub process: Background,
    /// Where the guest listens.
    pub socket: PathBuf,
    /// Holds `etc/`, which the guest sees as /etc.
    pub folder: PathBuf,
}

impl Guest {
    /// A guest as PID 1 of an ordinary system, adopted as box `name`.
    pub fn adopted(host: &Host, name: &str) -> Self {
        Self::start(host, name, "SYSTEM --as-pid-1 GUEST").connect(host, name)
    }

    /// Runs bubblewrap with `words`, in which `SYSTEM` stands for an ordinary root and `GUEST` for the guest.
    pub fn start(host: &Host, name: &str, words: &str) -> Self {
        let folder = host.root().join(name);
        let (program, socket) = (binaries().join("boxlink-guest"), folder.join("link/socket"));
        let (options, command) = words
            .split_once(" -- ")
            .filter(|(before, _)| !before.contains("GUEST"))
            .unwrap_or_else(|| words.split_at(words.find("GUEST").unwrap()));
        let script = format!(
            "sandbox={}; mkdir -p $sandbox/{{etc,link}}; rm -f $sandbox/link/socket; [ -e $sandbox/etc/passwd ] || {{ {USERS}; }}
             exec bwrap --die-with-parent --unshare-pid --unshare-ipc --clearenv {} --bind $sandbox/link /link --ro-bind {} /guest -- {}",
            folder.display(),
            options.replace("SYSTEM", SYSTEM),
            program.display(),
            command.replace("GUEST", "/guest serve --listen unix:/link/socket"),
        );
        let _ = std::fs::remove_file(&socket);
        let mut process = host.start(&script);
        crate::eventually("the guest listens", || socket.exists() || process.0.try_wait().unwrap().is_some());
        Self { process, socket, folder }
    }

    /// Adopts it as box `name`.
    #[must_use]
    pub fn connect(self, host: &Host, name: &str) -> Self {
        host.ok(&format!("boxlink connect {name} unix:{}", self.socket.display()));
        self
    }

    /// The guest's first process, as the host numbers it.
    pub fn init(&self, host: &Host) -> String {
        host.ok(&format!("pgrep -P {}", self.process.0.id()))
    }
}
