//! A stock OpenSSH server on loopback, with a throwaway host key.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use crate::{Background, Host, eventually};

/// A machine of its own but for /usr and the network, with `work/srv` at /srv if there is one.
const BOX: &str = r#"bwrap --die-with-parent --unshare-pid --unshare-ipc --ro-bind /usr /usr --symlink usr/bin /bin \
    --symlink usr/sbin /sbin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev \
    --perms 1777 --tmpfs /tmp --tmpfs /etc --tmpfs /var --perms 1777 --dir /var/tmp --perms 0700 --tmpfs /root \
    --dir /run/sshd --dir /home/dev --perms 0777 --dir /workspace --ro-bind /etc/alternatives /etc/alternatives \
    --ro-bind-try $PWD/srv /srv --dir ${sshd%/*} --bind $sshd $sshd --chdir / sh -ec '
        printf "%s\n" root:x:0:0::/root:/bin/bash dev:x:1000:1000::/home/dev:/bin/sh sshd:x:99:99::/:/bin/false >/etc/passwd
        printf "%s\n" root:x:0: dev:x:1000: sshd:x:99: >/etc/group
        echo 127.0.0.1 localhost >/etc/hosts
        chown dev: /home/dev
        exec "$@"' sh"#;

/// It lets root in with any key in `work/*.pub`, and stops when it is dropped.
#[derive(Debug)]
pub struct Sshd {
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// Its public host key, as a line of a `.pub` file.
    pub host_key: String,
    /// Holds its configuration and keys, and `home/`, which is `HOME` for its sessions.
    pub folder: PathBuf,
    process: Background,
}

impl Sshd {
    /// Starts one with a host key of `key_type`. `wrapper` is a command to run it under, and `extra` more configuration.
    pub fn start(host: &Host, key_type: &str, wrapper: &str, extra: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = host.root().join(format!("sshd-{port}"));
        let at = folder.display();
        host.ok(&format!("mkdir -p /run/sshd {at}/home; ssh-keygen -qt {key_type} -N '' -C '' -f {at}/key; cat *.pub >{at}/authorized"));
        let config = format!(
            "{extra}\nListenAddress 127.0.0.1:{port}\nHostKey {at}/key\nAuthorizedKeysFile {at}/authorized\nPidFile none\n\
             StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
             SetEnv HOME={at}/home\nSubsystem sftp /usr/lib/openssh/sftp-server\n"
        );
        fs::write(folder.join("config"), config).unwrap();
        let process =
            host.start(&format!("sshd={at}; exec {wrapper} /usr/sbin/sshd -De -f {at}/config 2>{at}/log"));
        eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let host_key = fs::read_to_string(folder.join("key.pub")).unwrap().trim().into();
        Self { port, host_key, folder, process }
    }

    /// One in a sandbox with its own processes, /etc, /var, /tmp and /root, where a guest can do no harm.
    /// Its users are root and dev.
    pub fn boxed(host: &Host) -> Self {
        Self::boxed_with(host, "ed25519", "")
    }

    /// The same, with a host key of `key_type` and `extra` configuration, which can name `work/srv` as /srv.
    pub fn boxed_with(host: &Host, key_type: &str, extra: &str) -> Self {
        Self::start(host, key_type, BOX, extra)
    }

    /// Makes `host` know its key.
    #[must_use]
    pub fn known_to(self, host: &Host) -> Self {
        host.ok(&format!("mkdir -p ~/.ssh; echo '{}' >>~/.ssh/known_hosts", self.known_host()));
        self
    }

    /// Its address for `boxlink connect`.
    pub fn address(&self) -> String {
        format!("ssh://root@127.0.0.1:{}", self.port)
    }

    /// The ids of the processes below it whose command line matches `pattern`.
    pub fn processes(&self, host: &Host, pattern: &str) -> Vec<String> {
        let script = format!(
            "below() {{ for child in $(pgrep -P $1); do echo $child; below $child; done; }}
             below {} | grep -Fxf <(pgrep -f '{pattern}') || :",
            self.process.0.id()
        );
        host.ok(&script).lines().map(Into::into).collect()
    }

    /// Its line in a `known_hosts` file.
    pub fn known_host(&self) -> String {
        format!("[127.0.0.1]:{} {}", self.port, self.host_key)
    }
}
