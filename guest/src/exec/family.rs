//! Finds a process's relatives in /proc, and ends them.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::time::Duration;

use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::exec::{self, ProcessId};
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// How often to look again for children that were being born while their parents were stopped.
const MAX_SWEEPS: usize = 16;

/// How much of a command line is kept for listing.
pub const MAX_COMMAND: usize = 200;

const MAX_ORPHANS: usize = 100;

struct Entry {
    pid: Pid,
    parent: Pid,
    session: Pid,
}

/// `None` for a process that has ended, even if it has not been reaped.
fn read_entry(pid: Pid) -> Option<Entry> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes before, in parentheses, and may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let word = |index| after_name.split_ascii_whitespace().nth(index);
    let field = |index| word(index)?.parse().ok().map(Pid::from_raw);
    // A process whose first thread has ended looks like a zombie while its others run.
    let has_ended = word(0)? == "Z" && word(17)? == "1";
    (!has_ended).then_some(Entry { pid, parent: field(1)?, session: field(3)? })
}

fn all() -> impl Iterator<Item = Entry> {
    // A /proc that belongs to another pid namespace would name strangers.
    let is_ours = fs::read_link("/proc/self").ok() == Some(Pid::this().to_string().into());
    let folders = fs::read_dir("/proc").into_iter().filter(move |_| is_ours).flatten().flatten();
    folders.filter_map(|folder| read_entry(Pid::from_raw(folder.file_name().to_str()?.parse().ok()?)))
}

/// The processes that `is_root` picks, and all their descendants.
fn with_descendants(is_root: &dyn Fn(&Entry) -> bool) -> Vec<Pid> {
    let (mut found, mut children) = (Vec::new(), HashMap::<Pid, Vec<Pid>>::new());
    for entry in all() {
        if is_root(&entry) { &mut found } else { children.entry(entry.parent).or_default() }.push(entry.pid);
    }
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    with_descendants(&|entry| entry.parent == ancestor)
}

/// The processes whose parents have ended, and which `init` has therefore taken over.
pub fn orphans(init: Pid) -> Vec<exec::Process> {
    let describe = |Entry { pid, .. }| {
        let words =
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).ok()?).replace('\0', " ");
        Some(exec::Process {
            id: ProcessId(0),
            pid: pid.as_raw().cast_unsigned(),
            command: words.trim_end().chars().take(MAX_COMMAND).collect(),
            age: Duration::ZERO,
            detached: true,
            terminal: false,
            stdin: false,
            exit: None,
        })
    };
    all()
        .filter(|entry| entry.parent == init && entry.pid != Pid::this())
        .filter_map(describe)
        .take(MAX_ORPHANS)
        .collect()
}

/// A number that a command and all that it starts carry, even through `setsid`, a double fork and `env -i`.
///
/// It is their limit on file locks, which every child inherits and Linux does not enforce.
#[derive(Debug, Clone, Copy)]
pub struct Tag(pub libc::rlim_t);

impl Tag {
    pub fn random() -> Self {
        Self(Token::random().0 >> 2 | 1 << 62)
    }

    fn is_on(self, pid: Pid) -> bool {
        fs::read_to_string(format!("/proc/{pid}/limits"))
            .is_ok_and(|limits| limits.contains(&self.0.to_string()))
    }
}

/// The session that `leader` leads, the processes with `tag`, and every descendant of those.
#[derive(Debug, Clone, Copy)]
pub struct Family {
    pub leader: Pid,
    pub tag: Option<Tag>,
}

impl Family {
    pub fn members(self) -> Vec<Pid> {
        with_descendants(&|entry| {
            entry.session == self.leader || self.tag.is_some_and(|tag| tag.is_on(entry.pid))
        })
    }

    /// Errors are not worth reporting, as each means that a process has gone by itself.
    pub fn terminate(self) {
        let members = self.members();
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            if members.is_empty() {
                let _ = killpg(self.leader, signal);
            }
            members.iter().for_each(|&pid| _ = kill(pid, signal));
        }
    }

    /// They are stopped first: a killed parent's children would move to init and be lost from view.
    pub fn kill(self) {
        let _ = killpg(self.leader, Signal::SIGSTOP);
        let mut stopped = BTreeSet::new();
        for _ in 0..MAX_SWEEPS {
            let known = stopped.len();
            for pid in self.members() {
                if stopped.insert(pid) {
                    let _ = kill(pid, Signal::SIGSTOP);
                }
            }
            if stopped.len() == known {
                break;
            }
        }
        let _ = killpg(self.leader, Signal::SIGKILL);
        for pid in stopped {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
