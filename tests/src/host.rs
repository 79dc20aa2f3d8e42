//! A user with a scratch home and a daemon of their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use boxlink::{Client, Home};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Background, PATIENCE, binaries, in_time};

const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

const NOBODY: u32 = 65534;

/// `X` is how the tests spell `boxlink exec`, and `retry` waits for a condition inside a script.
const PRELUDE: &str =
    r#"set -e; X() { boxlink exec "$@"; }; retry() { until "$@" >/dev/null 2>&1; do sleep 0.02; done; }; "#;

/// How a script ended.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Scripts run in `work/`, with `HOME` at `home/` and `BOXLINK_HOME` at `boxlink/`.
#[derive(Debug)]
pub struct Host {
    root: TempDir,
    programs: PathBuf,
    user: Option<u32>,
    variables: Vec<(String, String)>,
}

impl Default for Host {
    fn default() -> Self {
        Self::in_folder(&std::env::temp_dir())
    }
}

impl Host {
    /// A host whose files are below `parent`.
    pub fn in_folder(parent: &Path) -> Self {
        Self::made_by(tempfile::Builder::new().prefix("boxlink-"), parent)
    }

    /// A host whose files are in exactly this folder, for stored files that name it.
    pub fn at(root: &Path) -> Self {
        let _ = fs::remove_dir_all(root);
        Self::made_by(
            tempfile::Builder::new().prefix(root.file_name().unwrap()).rand_bytes(0),
            root.parent().unwrap(),
        )
    }

    fn made_by(folder: &mut tempfile::Builder<'_, '_>, parent: &Path) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "the end-to-end tests need root; run `make test`");
        let root = folder.permissions(Permissions::from_mode(0o755)).tempdir_in(parent).unwrap();
        for folder in ["work", "home", "boxlink"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        Self { root, programs: binaries().into(), user: None, variables: Vec::new() }
    }

    /// A host that has a local box named `b`.
    pub fn with_box() -> Self {
        let host = Self::default();
        host.ok("boxlink up b --workspace none");
        host
    }

    /// The same, for a user who is not root.
    pub fn unprivileged_with_box() -> Self {
        let mut host = Self::default();
        host.ok(&format!("mkdir ../bin; cp {}/boxlink{{,-guest}} ../bin", host.programs.display()));
        for folder in ["work", "home", "boxlink"] {
            chown(host.root().join(folder), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        (host.programs, host.user) = (host.root().join("bin"), Some(NOBODY));
        host.ok("boxlink up b --workspace none");
        host
    }

    /// Sets a variable for every script.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    /// Puts a folder of programs ahead of the system's.
    pub fn add_to_path(&mut self, folder: &Path) {
        self.set("PATH", &format!("{}:{}:{SYSTEM_PATH}", self.programs.display(), folder.display()));
    }

    /// Writes a file below the home folder, with `<HOME>` in its text as that folder's path. A script can be run.
    pub fn write_in_home(&self, path: &str, text: &str) {
        let (home, mode) = (self.root().join("home"), if text.starts_with("#!") { 0o755 } else { 0o644 });
        let file = home.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text.replace("<HOME>", home.to_str().unwrap())).unwrap();
        fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
    }

    /// The folder that holds everything.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// A path in the folder where scripts run.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join("work").join(name)
    }

    /// A program, with this host's environment and nothing of the real one.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("")).stdin(Stdio::null());
        command.env("PATH", format!("{}:{SYSTEM_PATH}", self.programs.display()));
        command.env("HOME", self.root().join("home")).env("BOXLINK_HOME", self.root().join("boxlink"));
        command.env("CONTAINERS_CONF", self.root().join("containers.conf"));
        command.env("CONTAINERS_STORAGE_CONF", self.root().join("storage.conf"));
        command.env("LANG", "C.UTF-8").env("TERM", "xterm").envs(self.variables.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A bash script that stops at its first failure.
    pub fn script(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.arg("-c").arg([PRELUDE, script].concat());
        command
    }

    /// Runs a script.
    pub fn run(&self, script: &str) -> Ran {
        let limit = PATIENCE.as_secs().to_string();
        let output = self
            .command("timeout")
            .args(["-sKILL", &limit, "bash", "-c", &[PRELUDE, script].concat()])
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a script that must succeed, and returns its stdout.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.code, Some(0), "{script}\n{ran:#?}");
        ran.stdout
    }

    /// Runs a script that must exit with `code` and say `message` on stderr.
    #[track_caller]
    pub fn fails(&self, script: &str, code: i32, message: &str) -> Ran {
        let ran = self.run(script);
        assert!(
            ran.code == Some(code) && ran.stderr.contains(message),
            "expected {code} and {message:?} from {script}\n{ran:#?}"
        );
        ran
    }

    /// Runs a script that prints JSON, whatever it exits with.
    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        let ran = self.run(script);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{script}: {error}\n{ran:#?}"))
    }

    /// Starts a script, whose last command takes over its process.
    pub fn start(&self, script: &str) -> Background {
        Background(self.script(script).spawn().unwrap())
    }

    /// Waits until a script succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) {
        if !in_time(|| self.run(script).code == Some(0)) {
            // One more try, which shows what the script says.
            self.ok(script);
        }
    }

    /// The library's client of this host's daemon, which must already run to have this environment.
    pub fn client(&self) -> Client {
        self.ok("boxlink daemon start");
        Client::with_home(Home::at(self.root().join("boxlink")).unwrap())
    }

    /// The daemon's process id.
    pub fn daemon(&self) -> Pid {
        Pid::from_raw(self.json("boxlink daemon status --json")["pid"].as_i64().unwrap().try_into().unwrap())
    }

    /// The process id of a local box's PID 1.
    pub fn local_init(&self, name: &str) -> String {
        self.json(&format!("cat ../boxlink/state/boxes/{name}/sandbox.json"))["child-pid"].to_string()
    }

    /// The process id of the guest's server in a local box.
    pub fn local_server(&self, name: &str) -> String {
        self.ok(&format!("pgrep -P {} boxlink-guest", self.local_init(name)))
    }

    /// `kill -9` of the daemon.
    pub fn kill_daemon(&self) {
        kill(self.daemon(), Signal::SIGKILL).unwrap();
        self.until("flock -n ../boxlink/state/daemon.lock true");
    }

    /// Starts an ssh-agent at `agent.sock` that holds new keys of these names.
    pub fn ssh_agent(&self, keys: &[&str]) -> Background {
        let agent = self.start("exec ssh-agent -D -a $PWD/agent.sock >/dev/null");
        self.until("test -S agent.sock");
        for key in keys {
            self.ok(&format!(
                "ssh-keygen -qt ed25519 -N '' -C {key} -f {key}; SSH_AUTH_SOCK=agent.sock ssh-add -q {key}"
            ));
        }
        agent
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.run("rm -f ../boxlink/config.toml; boxlink ls | awk 'NR > 1 { print $1 }' | xargs -r boxlink rm -f || :; boxlink ls --removed | awk 'NR > 1 { print $2 }' | xargs -r boxlink rm --removed || :; boxlink daemon stop");
    }
}
