//! Lists the files of a project by asking git, so that the set is exactly git's.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::SFlag;
use walkdir::WalkDir;

use super::root::signature;
use super::{Listed, Root, Scope};
use crate::os::{self, OsBytes, kind_of};

const GITLINK: &[u8] = b"160000";

/// How deep submodules may nest.
const MAX_NESTING: usize = 16;

/// Runs git in a folder and returns its stdout. It fails with `NotFound` where there is no git.
pub type Git<'a> = &'a dyn Fn(&Path, &[&str]) -> io::Result<Vec<u8>>;

/// One line of a repository's index.
#[derive(Debug, Clone)]
pub struct IndexEntry {
    /// Its mode, object and stage, as `git update-index --index-info` reads them.
    pub info: Vec<u8>,
    /// Its path in the repository.
    pub path: Vec<u8>,
    /// Whether git has been told not to look at the file.
    pub skip_worktree: bool,
}

impl IndexEntry {
    /// Whether it stands for a submodule.
    pub fn is_submodule(&self) -> bool {
        self.info.starts_with(GITLINK)
    }
}

/// What git says of one repository, without its submodules' contents.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Listing {
    pub index: Vec<IndexEntry>,
    /// What is neither tracked nor ignored. Another repository is its folder, with a `/` at the end.
    pub untracked: Vec<Vec<u8>>,
}

/// Lists the repository whose top is `folder`.
pub fn list_repository(folder: &Path, git: Git<'_>) -> io::Result<Listing> {
    let mut listing = Listing::default();
    for line in git(folder, &["ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"])?
        .split(|&byte| byte == 0)
    {
        match (line, line.iter().position(|&byte| byte == b'\t')) {
            ([b'?', b' ', path @ ..], _) => listing.untracked.push(path.into()),
            ([tag, b' ', ..], Some(tab @ 2..)) => {
                listing.index.push(IndexEntry {
                    info: line[2..tab].into(),
                    path: line[tab + 1..].into(),
                    skip_worktree: *tag == b'S',
                });
            }
            _ => {}
        }
    }
    Ok(listing)
}

/// Whether the last name of `path` is that of a file of environment variables.
pub fn is_env_file(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path).to_ascii_lowercase();
    name.starts_with(b".env.") || name.ends_with(b".env") || name == b".envrc" || name == b".dev.vars"
}

/// The files and links of `scope` that exist, in order.
pub fn list(folder: &Path, scope: &Scope, git: Git<'_>) -> io::Result<Vec<Listed>> {
    let mut paths = Vec::new();
    match scope {
        Scope::Paths(_) if !folder.exists() => return Ok(Vec::new()),
        Scope::Paths(starts) => starts.iter().for_each(|start| walk(folder, start.as_path(), &mut paths)),
        // If the project is gone, its files must not be taken for deleted.
        _ if !folder.join(".git").exists() => {
            return Err(io::Error::other(format!("{} is not a git checkout any more", folder.display())));
        }
        _ => match project(folder, b"", matches!(scope, Scope::ProjectAndEnv), git, 0, &mut paths) {
            // The host's ignore rules still sort these out.
            Err(error) if error.kind() == io::ErrorKind::NotFound => walk(folder, "".as_ref(), &mut paths),
            other => other?,
        },
    }
    paths.sort_unstable();
    paths.dedup_by(|later, earlier| later.0 == earlier.0);
    let (mut root, now, mut listed) =
        (Root::open(folder)?, os::wall_clock(), Vec::with_capacity(paths.len()));
    for (path, tracked) in paths {
        let signature = match root.stat(&path) {
            Ok(stat) if matches!(kind_of(&stat), SFlag::S_IFREG | SFlag::S_IFLNK) => signature(&stat, now),
            Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EINVAL) => continue,
            // Inspecting it will say what is wrong.
            Err(_) => None,
        };
        listed.push(Listed { path: OsBytes(path), signature, tracked });
    }
    Ok(listed)
}

fn project(
    top: &Path,
    prefix: &[u8],
    env: bool,
    git: Git<'_>,
    nesting: usize,
    into: &mut Vec<(Vec<u8>, bool)>,
) -> io::Result<()> {
    let folder = top.join(OsBytes(prefix.into()).as_path());
    let Listing { index, untracked } = list_repository(&folder, git)?;
    into.extend(untracked.iter().map(|path| ([prefix, path].concat(), false)));
    for entry in index {
        let path = [prefix, &entry.path].concat();
        if !entry.is_submodule() {
            into.push((path, true));
        } else if nesting < MAX_NESTING && Root::open(top)?.has(&[&path, b"/.git".as_slice()].concat())? {
            project(top, &[&path, b"/".as_slice()].concat(), env, git, nesting + 1, into)?;
        }
    }
    if env {
        let ignored =
            git(&folder, &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])?;
        into.extend(
            ignored
                .split(|&byte| byte == 0)
                .filter(|path| is_env_file(path))
                .map(|path| ([prefix, path].concat(), false)),
        );
    }
    Ok(())
}

fn walk(top: &Path, start: &Path, into: &mut Vec<(Vec<u8>, bool)>) {
    let entries =
        WalkDir::new(top.join(start)).into_iter().filter_entry(|entry| entry.file_name() != ".git").flatten();
    into.extend(entries.filter_map(|entry| {
        Some((entry.path().strip_prefix(top).ok()?.as_os_str().as_bytes().into(), false))
    }));
}
