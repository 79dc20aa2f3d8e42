//! The tools layer, in namespaces of its own and against mirrors on loopback.

use boxlink_tests::{FileServer, Guest, Host, rig};

/// Serves a stand-in release of gh, and points the settings at it.
pub fn gh_mirror(host: &Host) -> FileServer {
    host.ok("mkdir -p mirror gh_9_linux/bin; printf '#!/bin/sh\\necho pinned gh' >gh_9_linux/bin/gh; tar czf mirror/gh_amd64.tar.gz gh_9_linux");
    let mirror = FileServer::start(host, &host.path("mirror"));
    host.ok("cp mirror/gh_{amd64,arm64}.tar.gz; boxlink config set tools.gh.sha256 $(sha256sum <mirror/gh_amd64.tar.gz | cut -c-64)");
    host.ok(&format!("boxlink config set tools.gh.url '{}/gh_{{arch}}.tar.gz'", mirror.url));
    mirror
}

/// A tool's state and the reason for it, once the layer has finished.
pub fn status(host: &Host, sandbox: &str, tool: &str) -> String {
    host.until(&format!("! boxlink tools {sandbox} | grep working"));
    let all = host.json(&format!("boxlink tools {sandbox} --json"));
    let status = all.as_array().unwrap().iter().find(|status| status["name"] == tool).unwrap();
    format!("{}: {}", status["state"].as_str().unwrap(), status["detail"].as_str().unwrap())
}

#[test]
fn gh_is_downloaded_once_follows_the_setting_and_is_repaired() {
    let host = Host::unprivileged_with_box();
    let mirror = gh_mirror(&host);
    assert_eq!(status(&host, "b", "gh"), "off: github.access is off");
    assert_eq!(mirror.requests(), 0);
    host.ok("boxlink up c --github read; boxlink config set --box b github.access push");
    host.until("[ \"$(X b gh; X c gh)\" = $'pinned gh\\npinned gh' ]");

    for trigger in ["boxlink tools b --apply", "boxlink daemon stop", "boxlink down b"] {
        host.ok(&format!("X b sh -c 'echo echo changed >>$(which gh)'; {trigger}"));
        assert!(status(&host, "b", "gh").contains("repaired"));
        assert_eq!(host.ok("X b gh"), "pinned gh");
    }
    assert_eq!(mirror.requests(), 1);

    host.ok("boxlink config set --box b github.access off");
    host.until("X b test ! -e /.boxlink/guest/bin/gh -a ! -e /etc/ssh");
}

/// Wants a login for /first and /second, and refuses one for the archive, which it serves under another name.
const REDIRECTING: &str = r#"
import base64, http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        login, port = self.headers["Authorization"], self.server.server_port
        to = {"/first": "second", "/second": f"http://localhost:{port}/mirror/gh_amd64.tar.gz", "/loop": "/loop"}.get(self.path)
        if login != (to and "Basic " + base64.b64encode(b"me:p@ss").decode()):
            return self.send_error(401)
        if not to:
            return super().do_GET()
        self.send_response(302); self.send_header("Location", to); self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"#;

#[test]
fn a_mirror_may_be_a_file_or_redirect_and_its_login_goes_to_no_other_host() {
    let host = Host::default();
    let _mirror = gh_mirror(&host);
    std::fs::write(host.path("serve.py"), REDIRECTING).unwrap();
    let _server = host.start("exec python3 serve.py >port 2>/dev/null");
    let server = format!("127.0.0.1:{}", host.ok("retry grep . port; cat port; ln -s mirror 'a é'"));
    for (url, expected) in [
        (format!("http://me:p%40ss@{server}/first"), "installed"),
        (format!("http://me:p%40ss@{server}/loop"), "redirected more than"),
        (format!("http://me:wrong@{server}/first"), "from 127.0.0.1 (it answered 401"),
        ("file://$PWD/a%20%C3%A9/gh_amd64.tar.gz".into(), "installed"),
    ] {
        host.ok(&format!("boxlink config set tools.gh.url {url}; boxlink up b --github read"));
        let status = status(&host, "b", "gh");
        assert!(status.contains(expected) && !status.contains("me:"), "{url}: {status}");
        host.ok("boxlink rm b; rm -r ../boxlink/cache");
    }
}

#[test]
fn a_file_of_etc_that_cannot_be_read_is_not_reported_as_tidied() {
    let host = Host::default();
    let _guest = Guest::adopted(&host, "b");
    host.ok("boxlink config set ssh.agent sign; boxlink tools b --apply");
    host.ok("cd ../b/etc/ssh; rm ssh_known_hosts; ln -s ssh_known_hosts .; boxlink config set ssh.agent off");
    host.fails("boxlink tools b --apply", 1, "");
    assert!(status(&host, "b", "host-keys").starts_with("failed: cannot read /etc/ssh/ssh_known_hosts"));
    host.ok("test -L ../b/etc/ssh/ssh_known_hosts");
}

#[test]
fn a_damaged_cache_is_not_passed_on() {
    let host = Host::with_box();
    let mirror = gh_mirror(&host);
    host.ok("boxlink config set github.access read; boxlink tools b --apply; echo damage | tee -a ../boxlink/cache/gh/*/*");
    assert_eq!(host.ok("boxlink up c; boxlink tools c --apply >/dev/null; X c gh"), "pinned gh");
    assert_eq!(mirror.requests(), 2);
}

#[test]
fn a_wrong_digest_installs_nothing() {
    let host = Host::default();
    let _mirror = gh_mirror(&host);
    host.ok("boxlink config unset tools.gh.sha256; boxlink up b --github read");
    let status = status(&host, "b", "gh");
    assert!(status.starts_with("failed") && status.contains("nothing was installed"), "{status}");
    host.fails("boxlink tools b --apply", 1, "");
    assert_eq!(host.ok("find ../boxlink -name gh; find ../boxlink/cache -type f"), "");
}

#[test]
fn an_offline_host_says_so_and_tries_again_next_time() {
    let host = Host::default();
    let mirror = gh_mirror(&host);
    host.ok("boxlink daemon stop; unshare --net boxlink up b --github read; X b true");
    assert!(status(&host, "b", "gh").starts_with("failed: the host could not download gh from 127.0.0.1"));
    host.ok("boxlink daemon stop");
    assert!(status(&host, "b", "gh").starts_with("installed"));
    assert_eq!(mirror.requests(), 1);
}

#[test]
fn a_download_that_hangs_does_not_hold_up_the_box() {
    let host = Host::default();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    host.ok(&format!("boxlink config set tools.gh.url http://{}/gh", silent.local_addr().unwrap()));
    host.ok("boxlink up b --github read; X b true; boxlink tools b | grep 'gh  *working'; boxlink rm b");
}

#[test]
fn host_keys_go_in_a_marked_block_and_come_out_leaving_every_other_byte() {
    let host = Host::default();
    let _guest = Guest::adopted(&host, "b");
    host.ok("cd ../b/etc; mkdir ssh; printf '# mine\\r\\nother.test ssh-ed25519 AAAA' | tee ~/before >ssh/ssh_known_hosts; chmod 640 ssh/*");
    host.ok("boxlink config set ssh.agent sign; boxlink tools b --apply; X b sed -i /ecdsa/d /etc/ssh/ssh_known_hosts; boxlink tools b --apply");
    let fingerprints = host
        .ok("X b ssh-keygen -lF github.com -f /etc/ssh/ssh_known_hosts | grep -o 'SHA256:.\\{8\\}' | xargs");
    assert_eq!(fingerprints, "SHA256:+DiY3wvv SHA256:p2QAMXNI SHA256:uNiVztks");
    assert_eq!(status(&host, "b", "ssh"), "present: /usr/bin/ssh");
    host.ok("boxlink config set ssh.agent off; boxlink tools b --apply; cd ../b/etc/ssh; cmp ssh_known_hosts ~/before; [ $(stat -c %a *) = 640 ]");
}

#[test]
fn a_guest_that_cannot_write_says_what_it_could_not_do_and_still_gets_gh() {
    let host = Host::default();
    let _mirror = gh_mirror(&host);
    let root = rig("debian");
    host.ok("mkdir -pm 777 ../b/link");
    let as_nobody = "-- setpriv --reuid 65534 --regid 65534 --clear-groups GUEST";
    let system = format!(
        "$(for d in usr etc bin lib lib64 var; do echo --ro-bind {}/$d /$d; done) --proc /proc --dev /dev",
        root.display()
    );
    let _guest =
        Guest::start(&host, "b", &format!("{system} --perms 1777 --tmpfs /tmp --unshare-net {as_nobody}"))
            .connect(&host, "b");
    host.fails("boxlink up b --github read --ssh-agent sign; boxlink tools b --apply", 1, "");
    assert_eq!(
        status(&host, "b", "ssh"),
        "failed: cannot change openssh-client in /usr: Read-only file system"
    );
    assert!(status(&host, "b", "host-keys").starts_with("failed: cannot write /etc/ssh/ssh_known_hosts"));
    assert_eq!(host.ok("X b gh"), "pinned gh");
    host.ok("boxlink up b --github off --ssh-agent off; boxlink tools b --apply");
}

const DEBIAN: &str = "--bind root / --proc /proc --dev /dev --as-pid-1 GUEST";

/// A guest in a copy of the minimal Debian root, with apt pointed at a repository on loopback.
pub fn debian_guest(host: &Host, name: &str) -> (Guest, FileServer) {
    let repository = FileServer::start(host, &rig("repo"));
    host.ok(&format!(
        "cp -a {} root; echo 'deb [trusted=yes] {} ./' >root/etc/apt/sources.list",
        rig("debian").display(),
        repository.url
    ));
    (Guest::start(host, name, DEBIAN).connect(host, name), repository)
}

#[test]
fn apt_installs_an_ssh_client_and_turning_the_agent_off_removes_exactly_that() {
    let host = Host::default();
    let _mirror = gh_mirror(&host);
    let _guest = debian_guest(&host, "b");
    host.ok("mkdir root/etc/ssh; echo '# mine' >root/etc/ssh/ssh_known_hosts");
    let snapshot = "X b dpkg-query -W; cd root; find usr etc/ssh var/lib/apt/lists var/cache/apt/archives | sort; cat etc/ssh/ssh_known_hosts";
    let before = host.ok(snapshot);
    host.fails("X b ssh -V", 127, "");

    host.ok("boxlink up b --ssh-agent on --github read; boxlink tools b --apply; X b ssh -V");
    assert_eq!(status(&host, "b", "ssh"), "installed: /usr/bin/ssh");
    assert_eq!(host.ok("X b bash -lc gh"), "pinned gh");

    host.ok("boxlink up b --ssh-agent off --github off; boxlink tools b --apply");
    assert_eq!(host.ok(snapshot), before);
}

#[test]
fn an_install_that_was_killed_is_finished_and_can_still_be_removed_exactly() {
    let host = Host::default();
    let (guest, _repository) = debian_guest(&host, "b");
    let snapshot = "X b dpkg-query -W; X b dpkg --audit; find root/var/lib/boxlink -name 'apt*'";
    let before = host.ok(snapshot);
    host.ok("echo 'post-invoke=test ! -e /usr/bin/ssh || { touch /unpacked; sleep 999; }' >root/etc/dpkg/dpkg.cfg.d/hang");
    host.ok("boxlink config set ssh.agent sign; retry test -e root/unpacked");
    host.ok(&format!(
        "kill -9 {0}; retry test ! -e /proc/{0}; rm root/etc/dpkg/dpkg.cfg.d/hang",
        guest.init(&host)
    ));
    assert_ne!(host.ok("chroot root dpkg --audit"), "");

    let _guest = Guest::start(&host, "b", DEBIAN);
    host.until("boxlink tools b --apply");
    assert_eq!(status(&host, "b", "ssh"), "installed: /usr/bin/ssh");
    assert_eq!(host.ok("X b dpkg --audit"), "");
    host.ok("boxlink config set ssh.agent off; boxlink tools b --apply");
    assert_eq!(host.ok(snapshot), before);
}
