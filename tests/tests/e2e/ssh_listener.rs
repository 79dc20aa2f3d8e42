//! The guest listening for the link on an SSH port of its own.

use boxlink_tests::{Background, Host, PATIENCE};

use crate::ssh_server::{configured, ok};
use std::fs;
use std::io::Read;
use std::net::TcpStream;

/// A guest that listens for SSH on loopback, and lets in the keys in `work/keys/authorized`.
pub struct Listening {
    _guest: Background,
    pub port: u16,
    pub fingerprint: String,
}

impl Listening {
    const BWRAP: &str = "bwrap --die-with-parent --unshare-pid --as-pid-1 --clearenv --ro-bind /usr /usr \
        --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp \
        --bind keys /keys --ro-bind $(which boxlink-guest) /guest /guest serve --listen ssh:127.0.0.1:0";

    pub fn host() -> Host {
        let host = Host::default();
        host.ok(
            r#"mkdir keys; for key in good limited unknown; do ssh-keygen -qt ed25519 -N '' -f $key; done
            printf '\xef\xbb\xbf%s\r\n\r\n# %s\r\ncommand="true" %s\r\n' \
                "$(cat good.pub)" "$(cat unknown.pub)" "$(cat limited.pub)" >keys/authorized"#,
        );
        host
    }

    pub fn start(host: &Host, options: &str) -> Self {
        host.ok("rm -f log");
        let keys = "--authorized-keys /keys/authorized --host-key /keys/host";
        let guest = host.start(&format!("exec {} {keys} {options} 2>log", Self::BWRAP));
        let line =
            host.ok("retry grep -E 'SHA256:.{43}' log; sed -n 's/.*listening on ssh:127.0.0.1://p' log");
        let (port, fingerprint) = line.split_once(" with host key ").unwrap();
        Self { _guest: guest, port: port.parse().unwrap(), fingerprint: fingerprint.into() }
    }

    fn ssh(&self, key: &str) -> String {
        let options = "-oBatchMode=yes -oStrictHostKeyChecking=accept-new -oUserKnownHostsFile=known";
        format!("ssh -F none {options} -oHostKeyAlias=guest -i {key} -p {} 127.0.0.1", self.port)
    }

    /// A connection that the server has greeted, and that says nothing.
    fn stranger(&self) -> TcpStream {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE / 4)).unwrap();
        socket.read_exact(&mut [0; 4]).unwrap();
        socket
    }
}

#[test]
fn the_listener_admits_only_listed_keys_without_options() {
    let host = Listening::host();
    host.fails(Listening::BWRAP, 125, "--authorized-keys");
    let guest = Listening::start(&host, "");
    assert_eq!(host.ok(&format!("{} echo in", guest.ssh("good"))), "in");
    for key in ["limited", "unknown"] {
        host.fails(&format!("{} true", guest.ssh(key)), 255, "Permission denied (publickey)");
    }
    host.ok("grep 'authorized:4: ignored' log; cp unknown.pub keys/authorized");
    host.fails(&format!("{} true", guest.ssh("good")), 255, "Permission denied");
}

#[test]
fn the_host_key_is_private_printed_and_lasts() {
    let host = Listening::host();
    for _ in 0..2 {
        let guest = Listening::start(&host, "");
        assert!(
            host.ok(&format!("{} true; ssh-keygen -lf known", guest.ssh("good")))
                .contains(&guest.fingerprint)
        );
    }
    assert_eq!(host.ok("stat -c %a keys/host"), "600");
}

#[test]
fn idle_strangers_are_displaced_and_keep_nobody_out() {
    let host = Listening::host();
    let guest = Listening::start(&host, "");
    let mut strangers: Vec<_> = (0..40).map(|_| guest.stranger()).collect();
    strangers[0].read_to_end(&mut Vec::new()).unwrap();
    host.ok(&format!("{} true", guest.ssh("good")));
}

#[test]
fn the_login_timeout_spares_those_who_have_logged_in() {
    let host = Listening::host();
    let guest = Listening::start(&host, "--login-timeout 3");
    let wait = "'touch /keys/in; until test -e /keys/go; do sleep 0.02; done'";
    let mut client = host.start(&format!("exec {} {wait} 2>/dev/null", guest.ssh("good")));
    host.until("test -e keys/in");
    guest.stranger().read_to_end(&mut Vec::new()).unwrap();
    host.ok("touch keys/go");
    assert_eq!(client.wait(), Some(0));
}

#[test]
fn the_listeners_subsystem_carries_the_link() {
    let host = Listening::host();
    let guest = Listening::start(&host, "");
    fs::write(host.path("dial"), format!("exec {} -qs boxlink", guest.ssh("good"))).unwrap();
    let _relay = host.start("exec socat UNIX-LISTEN:link,fork 'EXEC:sh dial'");
    host.ok("retry test -S link; boxlink connect b unix:link
             head -c 20M /dev/urandom >big; X -i b cat <big | cmp - big");
    assert_eq!(ok(&configured(host), "ssh b.box echo nested"), "nested");
}

#[test]
fn a_host_key_saved_on_windows_is_the_same_key() {
    let host = Listening::host();
    host.ok(r"sed '1s/^/\xef\xbb\xbf/; s/$/ \r/' unknown >keys/host");
    assert_eq!(Listening::start(&host, "").fingerprint, host.ok("ssh-keygen -lf unknown | cut -d' ' -f2"));
}
