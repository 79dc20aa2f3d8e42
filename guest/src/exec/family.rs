//! Finds a process's relatives in /proc, and ends them.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// How often to look again for children that were being born while their parents were stopped.
const MAX_SWEEPS: usize = 16;

struct Entry {
    pid: Pid,
    parent: Pid,
    session: Pid,
}

fn read_entry(pid: Pid) -> Option<Entry> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes before, in parentheses, and may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |index| after_name.split_ascii_whitespace().nth(index)?.parse().ok().map(Pid::from_raw);
    Some(Entry { pid, parent: field(1)?, session: field(3)? })
}

/// The processes that `is_root` picks, and all their descendants.
fn with_descendants(is_root: impl Fn(&Entry) -> bool) -> Vec<Pid> {
    // A /proc that belongs to another pid namespace would name strangers.
    if fs::read_link("/proc/self").ok() != Some(Pid::this().to_string().into()) {
        return Vec::new();
    }
    let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let (mut found, mut children) = (Vec::new(), HashMap::<Pid, Vec<Pid>>::new());
    for entry in names.filter_map(|name| read_entry(Pid::from_raw(name.to_str()?.parse().ok()?))) {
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
    with_descendants(|entry| entry.parent == ancestor)
}

/// Kills the session that `leader` leads, and every descendant of its members.
///
/// They are stopped first: a killed parent's children would move to init and be lost from view.
/// Errors are not worth reporting, as each means that a process has gone by itself.
pub fn end(leader: Pid) {
    let _ = killpg(leader, Signal::SIGSTOP);
    let mut stopped = BTreeSet::new();
    for _ in 0..MAX_SWEEPS {
        let known = stopped.len();
        for pid in with_descendants(|entry| entry.session == leader) {
            if stopped.insert(pid) {
                let _ = kill(pid, Signal::SIGSTOP);
            }
        }
        if stopped.len() == known {
            break;
        }
    }
    let _ = killpg(leader, Signal::SIGKILL);
    for pid in stopped {
        let _ = kill(pid, Signal::SIGKILL);
    }
}
