//! Makes changes so that no edit is ever lost: not one made meanwhile, and not in a crash.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, renameat};
use nix::sys::stat::{FileStat, SFlag, fstatat};
use nix::unistd::symlinkat;

use super::journal::{EDITED, Journal, edited};
use super::root::identity;
use super::{Change, Kind, Root, Version};
use crate::digest::copy_hashed;
use crate::handshake::Token;
use crate::os::{self, OsBytes, Stage, Temporary, kind_of};
use crate::tree::{self, Item, Problem, Reader};

/// Makes `changes` with the content in `tree`, and returns a problem for each that was not made.
pub fn apply(
    folder: &Path,
    changes: Vec<Change>,
    tree: Reader,
    journals: &Path,
    name: Token,
    umask: u32,
) -> io::Result<Vec<Problem>> {
    std::fs::DirBuilder::new().recursive(true).mode(0o777 & !umask).create(folder)?;
    let (mut editor, journal) = (Editor::new(folder, name)?, Journal::new(journals, name));
    editor.root.umask = umask;
    let prepared = journal.write(&mut editor.root, changes)?;
    let _busy = journal.mark_busy(folder)?;
    let mut awaited = BTreeMap::new();
    // Deletions come first, since a folder may be about to take a file's place.
    for (change, old) in prepared {
        match old {
            Ok(old) if change.new.is_some() => {
                drop(awaited.insert(change.source.clone().unwrap_or(change.path.clone()), (change, old)))
            }
            old => editor.attempt(&change.path, |editor| editor.delete(&change.path, old?)),
        }
    }
    let why = match editor.take_from(tree, &mut awaited) {
        Ok(()) => "it did not arrive as it was listed".into(),
        Err(error) => format!("it did not arrive: {error}"),
    };
    editor.problems.extend(
        awaited.values().map(|(change, _)| Problem::new(&change.path.0, io::Error::other(why.clone()))),
    );
    Ok(editor.problems)
}

/// Takes back each change of a journal that has not been edited since, and names those that have.
pub fn undo(folder: &Path, journals: &Path, name: Token) -> io::Result<Vec<Problem>> {
    let (mut editor, journal) = (Editor::new(folder, name)?, Journal::new(journals, name));
    // An undo may be what frees a full disk.
    let _busy = journal.mark_busy(folder);
    let (added, others): (Vec<_>, Vec<_>) =
        journal.steps()?.into_iter().partition(|step| step.change.old.is_none());
    for step in added.into_iter().chain(others) {
        let Change { path, old, new, .. } = &step.change;
        let restore = |editor: &mut Editor| match (editor.root.read(&path.0, io::sink())?.unzip(), old) {
            ((now, _), _) if now == *old => Ok(()),
            ((now, _), _) if now != *new => Err(edited()),
            ((_, stat), None) => editor.delete(path, stat),
            ((_, stat), Some(old)) => editor.write(path, stat, *old, step.mode, journal.old_content(&step)?),
        };
        editor.attempt(path, |editor| {
            restore(editor).map_err(|error| if is_in_the_way(&error) { edited() } else { error })
        });
    }
    if editor.problems.iter().all(|problem| problem.reason == EDITED) {
        journal.retire();
    }
    Ok(editor.problems)
}

/// Whether something of another kind has been put at a path, or at one of its folders.
fn is_in_the_way(error: &io::Error) -> bool {
    error.raw_os_error() == Some(Errno::ELOOP as i32)
        || matches!(error.kind(), io::ErrorKind::NotADirectory | io::ErrorKind::InvalidInput)
}

/// Removes the temporary names of syncs that were killed. No sync may be running.
pub fn tidy(journals: &Path) {
    for (folder, name, _busy) in Journal::left_busy(journals) {
        let (Ok(mut root), Ok(steps)) = (Root::open(&folder), Journal::new(journals, name).steps()) else {
            continue;
        };
        for step in steps {
            drop(root.locate(&step.change.path.0, false).map(|(folder, _)| Temporary::named(folder, name)));
        }
    }
}

struct Editor {
    root: Root,
    /// The journal's name, which is also that of each temporary file in turn.
    name: Token,
    stage: Stage,
    problems: Vec<Problem>,
}

impl Editor {
    fn new(folder: &Path, name: Token) -> io::Result<Self> {
        Ok(Self { root: Root::open(folder)?, name, stage: Stage::default(), problems: Vec::new() })
    }

    fn attempt(&mut self, path: &OsBytes, edit: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Err(error) = edit(self) {
            self.problems.push(Problem::new(&path.0, error));
        }
    }

    /// Writes the entries of `tree` that are awaited, and passes over any others.
    fn take_from(
        &mut self,
        mut tree: Reader,
        awaited: &mut BTreeMap<OsBytes, (Change, Option<FileStat>)>,
    ) -> Result<(), tree::Error> {
        let mut folders = Vec::new();
        while let Some(item) = tree.item()? {
            let (name, target, at_source) = match item {
                Item::File { name, meta, .. } => (name, None, u32::from(meta.mode)),
                Item::Symlink { name, target, .. } => (name, Some(target), 0),
                Item::Enter { name, .. } => {
                    folders.push(name.map(|name| [name.0, b"/".into()].concat()).unwrap_or_default());
                    continue;
                }
                Item::Leave => {
                    folders.pop();
                    continue;
                }
                Item::HardLink { .. } | Item::Problem(_) => continue,
            };
            let Some((Change { path, new: Some(new), .. }, old)) =
                awaited.remove(&OsBytes([folders.concat(), name.0].concat()))
            else {
                continue;
            };
            let mode = mode_for(new.kind, old.as_ref(), at_source, self.root.umask);
            self.attempt(&path, |editor| match target {
                Some(target) => editor.write(&path, old, new, mode, target.0.as_slice()),
                None => editor.write(&path, old, new, mode, tree.content()),
            });
        }
        Ok(())
    }

    fn write(
        &mut self,
        path: &OsBytes,
        old: Option<FileStat>,
        new: Version,
        mode: u32,
        content: impl Read,
    ) -> io::Result<()> {
        let (folder, name) = self.root.locate(&path.0, true).map_err(|errno| match errno {
            Errno::ELOOP | Errno::ENOTDIR => io::Error::new(
                io::ErrorKind::NotADirectory,
                "a file or link stands where one of its folders would",
            ),
            other => other.into(),
        })?;
        let content = content.take(new.size.saturating_add(1));
        let as_listed = |digest| {
            if digest == new.digest {
                Ok(())
            } else {
                Err(io::Error::other("it changed at the source after it was listed"))
            }
        };
        let fresh = if new.kind == Kind::Link {
            let (mut target, fresh) = (Vec::new(), Temporary::named(folder, self.name));
            as_listed(copy_hashed(content.take(nix::libc::PATH_MAX as u64), &mut target)?)?;
            symlinkat(target.as_slice(), folder, fresh.name()).map(|()| fresh)?
        } else {
            let staged = self.stage.create(folder)?;
            as_listed(copy_hashed(content, &staged.file)?)?;
            staged.file.set_permissions(Permissions::from_mode(mode))?;
            staged.into_temporary(self.name)?
        };
        match old {
            None => fresh
                .rename_to_vacant(name)
                .map_err(|errno| if errno == Errno::EEXIST { edited() } else { errno.into() }),
            Some(old) => fresh
                .replace_if(name, |displaced| identity(displaced) == identity(&old))?
                .then_some(())
                .ok_or_else(edited),
        }
    }

    /// Moves the file aside before looking at it, so that what is judged is what is removed.
    fn delete(&mut self, path: &OsBytes, old: Option<FileStat>) -> io::Result<()> {
        let Some(old) = old else { return Ok(()) };
        let (folder, name) = self.root.locate(&path.0, false)?;
        let is_old = |name: &_| {
            fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
                .is_ok_and(|now| identity(&now) == identity(&old))
        };
        if !is_old(name) {
            return Err(edited());
        }
        let aside = Temporary::named(folder, self.name);
        renameat(folder, name, folder, aside.name())?;
        if !is_old(aside.name()) {
            if aside.rename_to_vacant(name).is_err() {
                // Two edits came at once. The first gets a name that nothing takes for a leftover.
                let rescued = format!("boxlink-rescued-{}", Token::random());
                let _ = renameat(folder, aside.name(), folder, rescued.as_str());
                aside.keep();
                return Err(io::Error::other(format!(
                    "it was changed twice meanwhile; see {rescued} beside it"
                )));
            }
            return Err(edited());
        }
        drop(aside);
        self.root.prune();
        Ok(())
    }
}

/// A file keeps the mode that it has here, but for whether it can be run. It is closed to whom the source's is.
fn mode_for(kind: Kind, old: Option<&FileStat>, at_source: u32, umask: u32) -> u32 {
    let closed: u32 = [0o070, 0o007].into_iter().filter(|class| at_source & class == 0).sum();
    let here = old.filter(|old| kind_of(old) == SFlag::S_IFREG).map(os::mode_of);
    let mode = here.unwrap_or(at_source & !umask | 0o400) & 0o666 & !closed;
    let runs = here.filter(|mode| mode & 0o100 != 0).unwrap_or(at_source & !umask);
    if kind == Kind::Executable { mode | (mode & 0o444) >> 2 & runs | 0o100 } else { mode }
}
