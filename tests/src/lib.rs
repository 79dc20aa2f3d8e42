//! Fixtures for the end-to-end tests and the benchmark.
//!
//! Everything runs in a scratch home with throwaway keys, against servers that are started here.

#![allow(clippy::unwrap_used, reason = "a fixture that cannot be set up fails its test")]

pub mod agents;
mod disk;
mod fake_guest;
pub mod forge;
mod guest;
mod host;
mod hostile;
mod http;
mod podman;
mod relay;
mod root;
mod sshd;
mod terminal;
mod tmux;
mod vm;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use self::disk::SmallDisk;
pub use self::fake_guest::FakeGuest;
pub use self::guest::Guest;
pub use self::host::{Host, Ran};
pub use self::hostile::Attack;
pub use self::http::FileServer;
pub use self::podman::Podman;
pub use self::relay::{Relay, Tally, Weather};
pub use self::root::small_root;
pub use self::sshd::Sshd;
pub use self::terminal::Terminal;
pub use self::tmux::Tmux;
pub use self::vm::Vm;

/// How long anything may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The folder with `boxlink` and `boxlink-guest`, which cargo does not build for another package's tests.
pub fn binaries() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os("BOXLINK_TEST_BINARIES").map(PathBuf::from).unwrap_or_else(|| {
            let mut build = Command::new(env!("CARGO"));
            build.args(["build", "--quiet", "--workspace", "--bins"]).current_dir(env!("CARGO_MANIFEST_DIR"));
            // Build scripts that watch these would take them for a change.
            let about_this_package =
                |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
            env::vars()
                .map(|(name, _)| name)
                .filter(about_this_package)
                .for_each(|name| _ = build.env_remove(name));
            assert!(build.args((!cfg!(debug_assertions)).then_some("--release")).status().unwrap().success());
            env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
        })
    });
    &FOLDER
}

/// One of the folders that `scripts/build-rigs` makes.
pub fn rig(name: &str) -> PathBuf {
    let rigs = env::var_os("BOXLINK_TEST_RIGS")
        .map_or_else(|| env::home_dir().unwrap().join(".cache/boxlink-rigs"), Into::into);
    assert!(rigs.join(format!("{name}.done")).exists(), "the {name} rig is missing; run `make test`");
    rigs.join(name)
}

/// A loopback port that is free, and that the system will not hand to anything else by chance.
pub fn free_port() -> u16 {
    let free = |&port: &u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).find(free).unwrap()
}

/// Bytes in a mebibyte.
pub const MIB: f64 = 1024.0 * 1024.0;

/// A field of a file in a process's /proc folder. A size is in bytes.
pub fn process_figure(pid: &impl std::fmt::Display, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim();
    value
        .strip_suffix(" kB")
        .map_or_else(|| value.parse().unwrap(), |size| size.parse::<f64>().unwrap() * 1024.0)
}

/// Waits for `condition`, and fails the test if it never comes.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(in_time(condition), "timed out waiting until {what}");
}

fn in_time(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE / 2;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// A process that is killed when this is dropped.
#[derive(Debug)]
pub struct Background(pub Child);

impl Background {
    /// Sends it a signal.
    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    /// Waits for it, and returns its exit code unless a signal killed it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
