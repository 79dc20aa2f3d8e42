//! Keeps a box from taking all of the host's processes, or from filling the disk that it shares with the host.
//!
//! It runs in PID 1, which nothing in the box can signal or trace, so it holds even while the host's daemon is away.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use boxlink_protocol::os;
use boxlink_protocol::tree::Space;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{FsType, TMPFS_MAGIC, fstatfs};
use nix::unistd::{Pid, getpid};

/// Processes and threads together.
const MAX_TASKS: u64 = 8192;

/// The kernel lets root past that limit, so processes are counted too, and ended beyond this many.
const MAX_PROCESSES: usize = 4096;

/// The most that a disk takes in a millisecond, which decides how soon to look again.
const FASTEST_WRITE: u64 = 4 << 20;
const PAUSES: std::ops::RangeInclusive<u64> = 20..=1000;

/// Once the disk is down to its reserve, writers are ended each time that this share of the reserve goes.
const STEPS: u64 = 16;

const ZFS_MAGIC: FsType = FsType(0x2fc1_2fc1);

pub struct Guard {
    disk: File,
    /// The line of /proc/PID/io that counts writes to it.
    counter: &'static str,
    /// When the disk was last judged: what was free, and what each process had written.
    mark: Option<(Space, HashMap<Pid, u64>)>,
}

impl Guard {
    /// `folder` is on the disk to guard. Only PID 1 owns every process that it can see.
    pub fn start(folder: &Path) -> io::Result<Self> {
        if getpid().as_raw() != 1 {
            return Err(io::Error::other("--guard is only for the first process of a box"));
        }
        let most = MAX_TASKS.min(getrlimit(Resource::RLIMIT_NPROC)?.1 / 2);
        setrlimit(Resource::RLIMIT_NPROC, most, most)?;
        let disk = File::open(folder)?;
        // The wider count takes in pipes and terminals, and is used only where the exact one stays at zero.
        let counter = if [TMPFS_MAGIC, ZFS_MAGIC].contains(&fstatfs(&disk)?.filesystem_type()) {
            "wchar:"
        } else {
            "write_bytes:"
        };
        Ok(Self { disk, counter, mark: None })
    }

    /// Ends what has gone too far, other than `server`, and says when to look again.
    pub fn look(&mut self, server: Pid) -> Duration {
        let processes = all_but(server);
        if processes.len() > MAX_PROCESSES {
            // Stopped processes start no more, and the server is let go on.
            let _ = kill(Pid::from_raw(-1), Signal::SIGSTOP);
            all_but(server).into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
            let _ = kill(Pid::from_raw(-1), Signal::SIGCONT);
            return Duration::ZERO;
        }
        let Ok(space) = Space::of(&self.disk) else { return Duration::from_millis(*PAUSES.end()) };
        if space.is_nearly_full() {
            self.end_writers(space, &processes)
        } else {
            self.mark = None
        }
        Duration::from_millis(
            (space.bytes.above_reserve() / FASTEST_WRITE).clamp(*PAUSES.start(), *PAUSES.end()),
        )
    }

    fn end_writers(&mut self, space: Space, processes: &[Pid]) {
        if let Some((before, earlier)) = &self.mark {
            let lost_bytes = before.bytes.free.saturating_sub(space.bytes.free);
            let lost_files = before.files.free.saturating_sub(space.files.free);
            if lost_bytes <= space.bytes.reserve / STEPS && lost_files <= space.files.reserve / STEPS {
                return;
            }
            // Something outside the box may be what fills it.
            let least = lost_bytes / STEPS;
            let is_writer = |pid: &&Pid| {
                written(**pid, self.counter)
                    .is_none_or(|now| now.saturating_sub(earlier.get(pid).copied().unwrap_or(0)) > least)
            };
            processes.iter().filter(is_writer).for_each(|&pid| end(pid));
        }
        self.mark = Some((
            space,
            processes.iter().filter_map(|&pid| Some((pid, written(pid, self.counter)?))).collect(),
        ));
    }
}

fn all_but(server: Pid) -> Vec<Pid> {
    let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
    let numbers = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    numbers.filter(|pid| ![getpid(), server].contains(pid)).collect()
}

/// By itself and the children that it has waited for. `None` if it hides that.
fn written(pid: Pid, counter: &str) -> Option<u64> {
    let counts = os::read_text(format!("/proc/{pid}/io")).ok()?;
    counts.lines().find_map(|line| line.strip_prefix(counter)?.trim().parse().ok())
}

fn end(pid: Pid) {
    let stderr = format!("/proc/{pid}/fd/2");
    let opened = File::options().append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(stderr);
    let _ = opened
        .and_then(|mut stderr| stderr.write(b"boxlink: killed, because the host's disk is nearly full\n"));
    let _ = kill(pid, Signal::SIGKILL);
}
