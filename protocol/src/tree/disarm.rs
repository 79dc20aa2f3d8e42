//! Keeps a repository that is copied out of a box from running anything when the user's git enters it.
//!
//! git takes any folder with the right names in it for a repository, so each folder is judged as it is filled.
//! What could run code is kept, under a name that git does not read.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstatat};

use crate::git::{folded, is_git_name};
use crate::os::OsBytes;

const SUFFIX: &str = ".from-box";

/// What makes git run something, or read settings that can. `commondir` names another folder that has them.
const LIVE: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];

/// What else it takes to make a repository.
const SHAPE: [&str; 3] = ["head", "objects", "refs"];

/// The settings that a repository needs in order to be read, and to know where it came from.
const KEPT: [(&str, &[&str]); 4] = [
    ("branch", &["merge", "remote"]),
    ("core", &["bare", "filemode", "logallrefupdates", "repositoryformatversion"]),
    ("extensions", &["objectformat", "refstorage"]),
    ("remote", &["fetch", "url"]),
];

const MAX_READ: u64 = 1 << 20;

fn has(folder: BorrowedFd<'_>, name: &str) -> bool {
    fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
}

fn is_repository(folder: BorrowedFd<'_>) -> bool {
    has(folder, "HEAD") && (has(folder, "commondir") || (has(folder, "objects") && has(folder, "refs")))
}

fn set_aside(folder: BorrowedFd<'_>, name: &OsBytes) -> io::Result<()> {
    match renameat(folder, name.as_os_str(), folder, aside(name).as_os_str()) {
        Err(Errno::ENOENT) => Ok(()),
        other => Ok(other?),
    }
}

fn aside(name: &OsBytes) -> OsBytes {
    OsBytes([&name.0, SUFFIX.as_bytes()].concat())
}

/// `None` unless it is a plain file.
fn read(folder: BorrowedFd<'_>, name: &OsBytes) -> Option<String> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let (file, mut bytes) =
        (File::from(openat(folder, name.as_os_str(), flags, Mode::empty()).ok()?), Vec::new());
    file.take(MAX_READ).read_to_end(&mut bytes).ok().map(|_| String::from_utf8_lossy(&bytes).into())
}

/// An entry whose name matters to git, from just before it is written.
pub struct Watched {
    was_repository: bool,
}

impl Watched {
    /// Changes `name` if the entry would be live at once.
    pub fn before(folder: BorrowedFd<'_>, name: &mut OsBytes) -> Option<Self> {
        // Most names are cleared by their first byte.
        let first = name.0.first()?.to_ascii_lowercase();
        let plain = (b".cghor".contains(&first) || !first.is_ascii()).then(|| folded(&name.0))?;
        let is_live = LIVE.contains(&plain.as_str());
        if !is_live && !SHAPE.contains(&plain.as_str()) && !is_git_name(&name.0) {
            return None;
        }
        let was_repository = is_repository(folder);
        if is_live && was_repository {
            *name = aside(name);
        }
        Some(Self { was_repository })
    }

    /// `depth` is the number of folders above the entry that are part of the copy.
    pub fn after(
        self,
        folder: BorrowedFd<'_>,
        name: &OsBytes,
        is_folder: bool,
        depth: usize,
    ) -> io::Result<()> {
        if is_git_name(&name.0)
            && !is_folder
            && !read(folder, name).is_some_and(|text| is_submodule(&text, depth))
        {
            set_aside(folder, name)?;
        }
        if !is_repository(folder) {
            return Ok(());
        } else if !self.was_repository {
            LIVE.iter().try_for_each(|&live| set_aside(folder, &live.into()))?;
        }
        let Some(given) = read(folder, &aside(&"config".into())).filter(|_| !has(folder, "config")) else {
            return Ok(());
        };
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        File::from(openat(folder, "config", flags, Mode::from_bits_truncate(0o644))?)
            .write_all(harmless(&given).as_bytes())
    }
}

/// Whether a `.git` file leads to a submodule's folder in the same copy. Elsewhere may be a folder that the box can write.
fn is_submodule(text: &str, depth: usize) -> bool {
    let Some(path) = text.strip_prefix("gitdir: ") else { return false };
    let below = path.trim_start_matches("../");
    (path.len() - below.len()) / "../".len() < depth
        && below.starts_with(".git/modules/")
        && !below.contains("..")
}

/// Whether a link at this path could lead such a file out of the copy.
pub fn is_on_way_to_submodules(names: &[&OsBytes]) -> bool {
    let is_hook = names.iter().rev().nth(1).is_some_and(|folder| folder.0.starts_with(b"hooks"));
    !is_hook && names.windows(2).any(|pair| is_git_name(&pair[0].0) && folded(&pair[1].0) == "modules")
}

/// Writes the kept settings anew, and only those that are so plain that git cannot read them in another way.
fn harmless(config: &str) -> String {
    let is_plain = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+*:/._@~-".contains(&byte))
            && !text.contains("::")
            && !text.starts_with('-')
    };
    let (mut kept, mut keys): (_, &[&str]) = (String::new(), &[]);
    for line in config.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            let (section, name) =
                header.trim_end_matches(']').split_once(' ').unwrap_or((header.trim_end_matches(']'), ""));
            let name = name.trim_matches('"');
            keys = KEPT
                .iter()
                .find(|(known, _)| *known == section && is_plain(name))
                .map_or(&[], |(_, keys)| keys);
            let name = if name.is_empty() { String::new() } else { format!(" \"{name}\"") };
            kept.extend((!keys.is_empty()).then(|| format!("[{section}{name}]\n")));
        } else if let Some((key, value)) = line.split_once('=') {
            let (key, value) = (key.trim().to_lowercase(), value.trim().trim_matches('"'));
            if keys.contains(&key.as_str()) && is_plain(value) {
                let _ = writeln!(kept, "\t{key} = {value}");
            }
        }
    }
    kept
}
