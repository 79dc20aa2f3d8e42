//! Shows the host's notices to the program that is waiting, whose own protocol has no room for them.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use boxlink_protocol::message::Reply;
use boxlink_protocol::message::access::Notice;
use boxlink_protocol::session::Control;
use nix::libc;
use nix::sys::termios::{LocalFlags, tcgetattr};
use rustix::net::{SendFlags, send};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// How often a program that has been told to wait is checked for having given up.
const LIVENESS_POLL: Duration = Duration::from_millis(200);

const TERMINAL_MAJOR: u64 = 136;

/// Whoever is at the other end of a connection to the guest.
#[derive(Clone, Copy)]
pub enum Caller {
    Process(Option<i32>),
    /// The one whose loopback socket has this port.
    Port(u16),
}

impl Caller {
    /// Its folder in /proc.
    fn find(self) -> Option<PathBuf> {
        let port = match self {
            Self::Process(pid) => return Some(format!("/proc/{}", pid?).into()),
            Self::Port(port) => format!(":{port:04X}"),
        };
        let sockets = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|table| fs::read_to_string(table).unwrap_or_default())
            .concat();
        let mut rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let link = PathBuf::from(format!(
            "socket:[{}]",
            rows.find(|row| row.len() > 9 && row[1].ends_with(&port) && row[9] != "0")?[9]
        ));
        let holds = |process: &PathBuf| {
            fs::read_dir(process.join("fd"))
                .into_iter()
                .flatten()
                .flatten()
                .any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == link))
        };
        fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path()).find(holds)
    }

    /// Returns when a caller that was told to wait has gone: its last bytes may be stuck behind a full buffer.
    pub async fn attend(self, control: &mut Control) {
        let mut process = None;
        loop {
            tokio::select! {
                biased;
                Ok(Ok(Notice(text))) = control.receive::<Reply<Notice>>() => {
                    process = self.find();
                    process.as_ref().and_then(|process| tell(process, &text));
                }
                () = tokio::time::sleep(LIVENESS_POLL), if process.is_some() => {
                    if process.as_ref().is_some_and(|process| fs::read_link(process.join("cwd")).is_err()) {
                        return;
                    }
                }
                else => std::future::pending().await,
            }
        }
    }
}

/// A pipe or a terminal is opened anew, so that the write cannot block.
///
/// Coding agents give their commands a file or a socket. Those are written through the process's own
/// descriptor: it must not get a root guest to open a file for it.
fn tell(process: &Path, text: &str) -> Option<()> {
    let line = format!("boxlink: {text}\n");
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(process.join("fd/2")).ok()?;
    let meta = handle.metadata().ok()?;
    let kind = meta.file_type();
    if kind.is_fifo() || (kind.is_char_device() && nix::sys::stat::major(meta.rdev()) == TERMINAL_MAJOR) {
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let stderr = File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        // A program that draws the whole screen would have it spoiled.
        let draws = |stderr: &File| {
            tcgetattr(stderr).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
        };
        return stderr.ok().filter(|stderr| !draws(stderr))?.write_all(line.as_bytes()).ok();
    }
    let pid = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)?;
    let theirs = pidfd_getfd(pidfd_open(pid, PidfdFlags::empty()).ok()?, 2, PidfdGetfdFlags::empty());
    let mut stderr = File::from(theirs.ok()?);
    if stderr.metadata().ok()?.is_file() {
        stderr.write_all(line.as_bytes()).ok()
    } else {
        send(stderr, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL).ok().map(drop)
    }
}
