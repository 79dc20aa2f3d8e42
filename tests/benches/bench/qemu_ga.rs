//! QEMU's guest agent as a peer, in a sandbox like a local box and on a unix socket like one.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink_tests::{Background, Host, rig};
use serde_json::{Value, json};

/// How much of a file goes in one call.
const CHUNK: usize = 1 << 20;

pub struct QemuGa {
    socket: BufReader<UnixStream>,
    _process: Background,
}

impl QemuGa {
    /// It can write to `far/`, and nowhere else.
    pub fn start(host: &Host) -> Self {
        let root = rig("bench").join("qemu-ga");
        host.ok("mkdir -p ga; rm -f ga/socket");
        let process = host.start(&format!(
            "exec bwrap --die-with-parent --unshare-all --unshare-user --cap-drop ALL --clearenv --ro-bind / / --dev /dev \
             --bind ga $PWD/ga --bind far $PWD/far --setenv LD_LIBRARY_PATH {0}/usr/lib/x86_64-linux-gnu \
             {0}/usr/sbin/qemu-ga --method unix-listen --path $PWD/ga/socket --statedir $PWD/ga --pidfile $PWD/ga/pid",
            root.display()
        ));
        host.until("socat -u /dev/null unix:ga/socket");
        Self {
            socket: BufReader::new(UnixStream::connect(host.path("ga/socket")).unwrap()),
            _process: process,
        }
    }

    fn call(&mut self, command: &str, arguments: Value) -> Value {
        let request = json!({ "execute": command, "arguments": arguments });
        self.socket.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap().get_mut("return").expect(&line).take()
    }

    /// The agent does not say when a command ends, so it is asked until it has.
    pub fn run(&mut self, program: &str) {
        let process = self.call("guest-exec", json!({ "path": program, "capture-output": true }));
        let mut statuses = std::iter::repeat_with(|| self.call("guest-exec-status", process.clone()));
        assert_eq!(statuses.find(|status| status["exited"] == true).unwrap()["exitcode"], 0);
    }

    pub fn upload(&mut self, from: &Path, to: &str) {
        let handle = self.call("guest-file-open", json!({ "path": to, "mode": "w" }));
        for chunk in std::fs::read(from).unwrap().chunks(CHUNK) {
            self.call(
                "guest-file-write",
                json!({ "handle": handle, "buf-b64": BASE64_STANDARD.encode(chunk) }),
            );
        }
        self.call("guest-file-close", json!({ "handle": handle }));
    }
}
