//! Resolves and judges the paths that a box names on the host.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use boxlink::Action;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Listed, MAX_PATH};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

use crate::daemon::boxes::{Managed, resolved};
use crate::daemon::sync::rules;
use crate::daemon::workspace::filters;
use crate::daemon::workspace::git::Git;

/// Keychains and browser profiles, from the home folder.
const VAULTS: [&str; 23] = [
    ".config/bravesoftware",
    ".config/chromium",
    ".config/google-chrome",
    ".config/microsoft-edge",
    ".config/mozilla",
    ".config/opera",
    ".config/vivaldi",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".mozilla",
    ".password-store",
    ".pki",
    ".var/app",
    "library/application support/arc",
    "library/application support/bravesoftware",
    "library/application support/chromium",
    "library/application support/firefox",
    "library/application support/google/chrome",
    "library/application support/microsoft edge",
    "library/cookies",
    "library/keychains",
    "library/safari",
    "snap",
];

const SYSTEM: [&str; 4] = ["/dev", "/library/keychains", "/proc", "/sys"];

pub struct Places {
    home: PathBuf,
    /// Where a relative path starts.
    start: PathBuf,
    /// `None` unless the box was made in a git project.
    project: Option<Git>,
    /// In lower case, since a file system may ignore it.
    closed: Vec<PathBuf>,
}

fn lower(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

impl Places {
    pub fn of(sandbox: &Managed) -> Self {
        let (record, own) = (sandbox.record().clone(), &sandbox.context.home);
        let home = resolved(&record.surroundings.home().unwrap_or("/".into()));
        let start = resolved(record.project.as_deref().unwrap_or(&home));
        let is_project = start.join(".git").exists() && !home.starts_with(&start);
        let closed = own.folders().map(Into::into).into_iter().chain([own.settings_file()]);
        let closed = closed.chain(VAULTS.map(|vault| home.join(vault))).chain(SYSTEM.map(Into::into));
        Self {
            closed: closed.flat_map(|path| [lower(&resolved(&path)), lower(&path)]).collect(),
            project: is_project.then(|| Git::new(&start, &record.surroundings)),
            home,
            start,
        }
    }

    /// A path as the box wrote it, made absolute.
    pub fn absolute(&self, path: &OsBytes) -> PathBuf {
        path.as_path().strip_prefix("~").map_or_else(
            |_| self.start.join(path.as_path()),
            |rest| {
                let slash = path.0.ends_with(b"/").then_some("");
                slash.iter().fold(self.home.join(rest), |path, end| path.join(end))
            },
        )
    }

    /// `path` with no link left in it, unless no box may have it.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        if path.as_os_str().len() > MAX_PATH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let real: PathBuf = resolved(path).components().collect();
        if real.components().any(|part| part == Component::ParentDir) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let folded = lower(&real);
        if self.closed.iter().any(|closed| folded.starts_with(closed)) {
            return Err(io::Error::other(
                "keychains, browser profiles, /proc, /sys, /dev and boxlink's own files are never copied",
            ));
        }
        Ok(real)
    }

    pub fn is_in_project(&self, resolved: &Path) -> bool {
        self.project.as_ref().is_some_and(|git| resolved.starts_with(git.folder()))
    }

    /// For each resolved path: `None` if it is an ordinary part of the project, or else what is against it.
    pub fn screen(&self, paths: &[&Path]) -> Vec<Option<Action>> {
        let outside = || Some(Action::Skip("outside the project".into()));
        let Some(git) = &self.project else { return paths.iter().map(|_| outside()).collect() };
        let within = |path: &&Path| path.strip_prefix(git.folder()).ok().map(OsBytes::from);
        let inside: Vec<_> = paths.iter().filter_map(within).filter(|path| !path.0.is_empty()).collect();
        let listed: Vec<_> = inside
            .iter()
            .map(|path| Listed { path: path.clone(), signature: None, tracked: false })
            .collect();
        let verdicts = rules::screen(git, &inside, &listed, false).and_then(|mut verdicts| {
            let ordinary: Vec<_> =
                inside.iter().filter(|path| !verdicts.contains_key(path)).cloned().collect();
            let protected = filters::protected_in_project(git, &ordinary)?.into_iter();
            verdicts.extend(protected.map(|path| (path, Action::Skip("a git filter protects it".into()))));
            Ok(verdicts)
        });
        let judge = |path| {
            within(path)
                .zip(verdicts.as_ref().ok())
                .map_or_else(outside, |(path, all)| all.get(&path).cloned())
        };
        // Such a repository is judged by its own ignore rules, though the project's may ignore all of it.
        let nested = |path: &Path| {
            let mut below_top = path.ancestors().take_while(|above| *above != git.folder());
            below_top
                .any(|above| above.join(".git").exists())
                .then(|| Action::Skip("in another repository".into()))
        };
        paths.iter().map(|path| judge(path).or_else(|| nested(path))).collect()
    }

    /// Says whether the host may run a file at a resolved path without being asked.
    pub fn may_run(&self) -> impl Fn(&Path) -> bool {
        let hooks = self.project.as_ref().and_then(|git| git.maybe(&["config", "core.hooksPath"]));
        move |path| rules::may_run(&path.strip_prefix(&self.start).unwrap_or(path).into(), hooks.as_deref())
    }
}

/// Opens a resolved path one name at a time, so that a link put anywhere on it since is not followed.
pub fn open(path: &Path, make_folders: bool) -> io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let step = |at: OwnedFd, name: &std::ffi::OsStr| match openat(&at, name, flags, Mode::empty()) {
        Err(Errno::ENOENT) if make_folders => mkdirat(&at, name, Mode::from_bits_truncate(0o777))
            .and_then(|()| openat(&at, name, flags, Mode::empty())),
        opened => opened,
    };
    let opened = path.iter().skip(1).try_fold(File::open("/")?.into(), step);
    let swapped = || io::Error::other("a link has been put on its path");
    opened.map(File::from).map_err(|errno| if errno == Errno::ELOOP { swapped() } else { errno.into() })
}
