//! A stock OpenSSH server on loopback, with a throwaway host key.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use crate::{Background, Host, eventually};

/// It lets root in with any key in `work/*.pub`, and stops when it is dropped.
#[derive(Debug)]
pub struct Sshd {
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// Its public host key, as a line of a `.pub` file.
    pub host_key: String,
    /// Holds its configuration and keys, and `home/`, which is `HOME` for its sessions.
    pub folder: PathBuf,
    _process: Background,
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
        Self { port, host_key, folder, _process: process }
    }

    /// Its line in a `known_hosts` file.
    pub fn known_host(&self) -> String {
        format!("[127.0.0.1]:{} {}", self.port, self.host_key)
    }
}
