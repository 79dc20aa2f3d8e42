//! Writes a tree to disk: only below the destination, by directory handle, and never through a link.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::libc::mode_t;
use nix::sys::stat::{Mode, UtimensatFlags, fchmod, fstat, fstatat, futimens, mkdirat, utimensat};
use nix::unistd::{fchown, fchownat, linkat, symlinkat};

use super::disarm::{self, Watched};
use super::placement::{Placement, Shape};
use super::record::Meta;
use super::{Destination, Error, Item, MAX_REMEMBERED, Piece, Problem, Reader, Report, refusal};
use crate::git::is_git_name;
use crate::os::{self, OsBytes, Stage};

/// Who sent a tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The host, whose modes are all kept.
    Host,
    /// A box, which may not create setuid or setgid files.
    Box,
}

/// Writes the tree in `reader` to `destination`. What cannot be written is named in the report.
pub fn receive(mut reader: Reader, destination: &Destination, origin: Origin) -> Result<Report, Error> {
    let mut report = Report::default();
    let (first, shape) = loop {
        match reader.item()? {
            None => return Ok(report),
            Some(Item::Problem(problem)) => report.note(problem),
            Some(item)
                if reader.has_several_roots()
                    || (reader.follows_a_pattern() && destination.path.0.ends_with(b"/")) =>
            {
                break (item, Shape::Several);
            }
            Some(item @ Item::Enter { .. }) => break (item, Shape::Folder),
            Some(item) => break (item, Shape::File),
        }
    };
    let placement = match Placement::choose(destination, shape) {
        Ok(placement) => placement,
        Err(error) => {
            report.note(Problem::new(&destination.path.0, error));
            return Ok(report);
        }
    };
    if origin == Origin::Box
        && let Ok(folder) = placement.folder.try_clone()
    {
        reader.leave_room_on(folder);
    }
    let rules = Rules { origin, keep_owners: destination.keep_owners };
    let mut disk = Disk {
        placement,
        rules,
        stage: Stage::default(),
        levels: Vec::new(),
        linked: Vec::new(),
        remembered: 0,
        report,
    };
    let outcome = disk.write_all(first, &mut reader);
    // Even a copy that was cut short leaves its folders with their own modes.
    while !disk.levels.is_empty() {
        disk.leave();
    }
    match outcome {
        Err(full @ Error::NoRoom) => {
            disk.report.note(Problem::new(&destination.path.0, io::Error::other(full)))
        }
        other => other?,
    }
    Ok(disk.report)
}

impl Item {
    fn name_mut(&mut self) -> Option<&mut OsBytes> {
        match self {
            Self::Enter { name, .. } => name.as_mut(),
            Self::File { name, .. } | Self::Symlink { name, .. } | Self::HardLink { name, .. } => Some(name),
            Self::Leave | Self::Problem(_) => None,
        }
    }
}

/// Which of the sender's metadata is applied.
#[derive(Clone, Copy)]
struct Rules {
    origin: Origin,
    keep_owners: bool,
}

impl Rules {
    /// Applies all that it can, and returns the first failure.
    fn apply(self, fd: BorrowedFd<'_>, meta: &Meta) -> io::Result<()> {
        let owned =
            if self.keep_owners { fchown(fd, Some(meta.uid.into()), Some(meta.gid.into())) } else { Ok(()) };
        let mut mode = Mode::from_bits_truncate(mode_t::from(meta.mode));
        if self.origin == Origin::Box || owned.is_err() {
            mode -= Mode::S_ISUID | Mode::S_ISGID;
        }
        let moded = fchmod(fd, mode);
        let timed = futimens(fd, &meta.accessed.into(), &meta.modified.into());
        kept("owner", owned).and(kept("mode", moded)).and(kept("times", timed))
    }

    fn apply_to_link(self, folder: BorrowedFd<'_>, name: &OsBytes, meta: &Meta) -> io::Result<()> {
        let (name, uid, gid) = (name.as_os_str(), Some(meta.uid.into()), Some(meta.gid.into()));
        let owned = if self.keep_owners {
            fchownat(folder, name, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)
        } else {
            Ok(())
        };
        let (accessed, modified) = (meta.accessed.into(), meta.modified.into());
        let timed = utimensat(folder, name, &accessed, &modified, UtimensatFlags::NoFollowSymlink);
        kept("owner", owned).and(kept("times", timed))
    }
}

fn kept(what: &str, outcome: nix::Result<()>) -> io::Result<()> {
    outcome
        .map_err(|errno| io::Error::other(format!("copied, but could not keep its {what}: {}", errno.desc())))
}

/// A path below the destination. Siblings share their parent, so many of them take little room.
#[derive(Clone)]
struct Place {
    parent: Option<Rc<Place>>,
    name: OsBytes,
    kept: Cell<bool>,
}

impl Place {
    /// The memory that keeping it takes, with that of the folders above it that no other file has kept.
    fn keep(&self) -> usize {
        let upward = std::iter::successors(Some(self), |place| place.parent.as_deref());
        let fresh = upward.take_while(|place| !place.kept.replace(true));
        fresh.map(|place| 2 * size_of::<Self>() + place.name.0.len()).sum()
    }

    fn names(place: Option<&Self>) -> Vec<&OsBytes> {
        let upward = std::iter::successors(place, |place| place.parent.as_deref());
        let mut names: Vec<_> = upward.map(|place| &place.name).collect();
        names.reverse();
        names
    }
}

/// A folder that is being filled.
struct Level {
    /// `None` if it could not be made, and its contents are skipped.
    folder: Option<OwnedFd>,
    place: Option<Rc<Place>>,
    on_leaving: Finish,
    /// Whether it was there before the copy.
    existed: bool,
}

impl Level {
    const SKIPPED: Self = Self { folder: None, place: None, on_leaving: Finish::Nothing, existed: false };
}

enum Finish {
    Nothing,
    Apply(Meta),
    Restore(Mode),
}

struct Disk {
    placement: Placement,
    rules: Rules,
    stage: Stage,
    levels: Vec<Level>,
    /// Where each file that may be hard-linked was put.
    linked: Vec<Option<Place>>,
    remembered: usize,
    report: Report,
}

impl Disk {
    fn write_all(&mut self, first: Item, reader: &mut Reader) -> Result<(), Error> {
        let mut next = Some(first);
        while let Some(item) = next {
            if let Some((place, error)) = self.write_disarmed(item, reader)? {
                let hopeless = matches!(
                    error.raw_os_error().map(Errno::from_raw),
                    Some(Errno::ENOSPC | Errno::EDQUOT | Errno::EROFS)
                );
                self.note(Some(&place), error);
                if hopeless {
                    return Ok(());
                }
            }
            next = reader.item()?;
        }
        Ok(())
    }

    /// Returns what failed, if it concerns only this item.
    fn write_disarmed(
        &mut self,
        mut item: Item,
        reader: &mut Reader,
    ) -> Result<Option<(Place, io::Error)>, Error> {
        // The destination itself is exempt, since the user named it.
        let is_judged = self.rules.origin == Origin::Box
            && self.placement.rename.is_none()
            && self.guarded(&item).is_none();
        let (is_folder, is_link) = (matches!(item, Item::Enter { .. }), matches!(item, Item::Symlink { .. }));
        let (Some(name), Some(folder)) = (item.name_mut().filter(|_| is_judged), self.folder()) else {
            return self.write(item, reader);
        };
        let watched = Watched::before(folder, name).map(|watched| (watched, folder.try_clone_to_owned()));
        if watched.is_none() && !is_link {
            return self.write(item, reader);
        }
        let (place, depth) = (self.place(name.clone()), self.levels.len());
        if is_link && disarm::is_on_way_to_submodules(&Place::names(Some(&place))) {
            return Ok(Some((place, refusal("a link here could lead git out of the copy"))));
        }
        let failure = self.write(item, reader)?;
        let Some((watched, folder)) = watched else { return Ok(failure) };
        let disarmed = folder.and_then(|folder| watched.after(folder.as_fd(), &place.name, is_folder, depth));
        disarmed
            .map_err(|error| Error::Refused(format!("a repository that cannot be made safe: {error}")))?;
        Ok(failure)
    }

    fn write(&mut self, item: Item, reader: &mut Reader) -> Result<Option<(Place, io::Error)>, Error> {
        if let Some(name) = self.guarded(&item) {
            let place = self.place(name.clone());
            if matches!(item, Item::Enter { .. }) {
                self.levels.push(Level::SKIPPED);
            } else if matches!(item, Item::File { linked: true, .. }) {
                self.remember(&place, false)?;
            }
            return Ok(Some((
                place,
                refusal(
                    "a box's files never go into a repository's own folder, nor make one of a folder of yours",
                ),
            )));
        }
        let (place, outcome) = match item {
            Item::Problem(problem) => {
                self.report.note(problem);
                return Ok(None);
            }
            Item::Leave => {
                self.leave();
                return Ok(None);
            }
            Item::Enter { name, meta } => return Ok(self.enter(name, meta)),
            Item::File { name, meta, linked } => {
                let place = self.place(name);
                let outcome = self.file(&place.name, &meta, reader)?;
                if linked {
                    self.remember(&place, matches!(outcome, Ok(Some(_))))?;
                }
                (place, outcome)
            }
            Item::Symlink { name, meta, target } => {
                let place = self.place(name);
                let outcome = self.symlink(&place.name, &meta, &target);
                (place, outcome)
            }
            Item::HardLink { name, to } => {
                let place = self.place(name);
                let outcome = self.hard_link(&place.name, to);
                (place, outcome)
            }
        };
        let metadata = outcome.and_then(|written| {
            written.map_or(Ok(()), |Written { bytes, metadata }| {
                self.report.count(bytes);
                metadata
            })
        });
        Ok(metadata.err().map(|error| (place, error)))
    }

    fn remember(&mut self, file: &Place, arrived: bool) -> Result<(), Error> {
        self.remembered += file.keep();
        if self.remembered > MAX_REMEMBERED && self.rules.origin == Origin::Box {
            return Err(Error::Refused("too many files with hard links".into()));
        }
        self.linked.push(arrived.then(|| file.clone()));
        Ok(())
    }

    /// The item's name, if it is a box's `.git` and would replace the user's, or take over a folder of theirs.
    ///
    /// The destination itself is exempt, since the user named it.
    fn guarded<'a>(&self, item: &'a Item) -> Option<&'a OsBytes> {
        let (Item::Enter { name: Some(name), .. }
        | Item::File { name, .. }
        | Item::Symlink { name, .. }
        | Item::HardLink { name, .. }) = item
        else {
            return None;
        };
        let at_risk =
            self.rules.origin == Origin::Box && self.placement.rename.is_none() && is_git_name(&name.0);
        let folder = self.folder().filter(|_| at_risk)?;
        let is_vacant = fstatat(folder, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW) == Err(Errno::ENOENT);
        (!is_vacant || self.levels.last().is_some_and(|level| level.existed)).then_some(name)
    }

    fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.levels
            .last()
            .map_or(Some(&self.placement.folder), |level| level.folder.as_ref())
            .map(AsFd::as_fd)
    }

    fn place(&mut self, name: OsBytes) -> Place {
        let parent = self.levels.last().and_then(|level| level.place.clone());
        Place { parent, name: self.placement.rename.take().unwrap_or(name), kept: Cell::default() }
    }

    fn note(&mut self, place: Option<&Place>, error: io::Error) {
        let names: Vec<_> = Place::names(place).into_iter().map(|name| name.0.as_slice()).collect();
        self.report
            .note(Problem::new(&[self.placement.prefix.as_slice(), &names.join(&b'/')].concat(), error));
    }

    fn enter(&mut self, name: Option<OsBytes>, meta: Option<Meta>) -> Option<(Place, io::Error)> {
        // Contents that go into an existing folder leave that folder as it is.
        let Some(name) = name.or_else(|| self.placement.rename.take()) else {
            let (folder, failure) = split(self.placement.folder.try_clone());
            self.levels.push(Level { folder, existed: true, ..Level::SKIPPED });
            return failure.map(|error| (self.place(".".into()), error));
        };
        let place = self.place(name);
        let (entered, failure) =
            split(self.folder().map(|parent| make_folder(parent, &place.name, meta)).transpose());
        let failure = failure.map(|error| (place.clone(), error));
        self.levels
            .push(Level { place: Some(Rc::new(place)), ..entered.flatten().unwrap_or(Level::SKIPPED) });
        failure
    }

    fn leave(&mut self) {
        let Some(Level { folder: Some(folder), place, on_leaving, .. }) = self.levels.pop() else { return };
        let outcome = match on_leaving {
            Finish::Nothing => Ok(()),
            Finish::Apply(meta) => self.rules.apply(folder.as_fd(), &meta),
            Finish::Restore(mode) => kept("mode", fchmod(&folder, mode)),
        };
        if let Err(error) = outcome {
            self.note(place.as_deref(), error);
        }
    }

    fn file(&self, name: &OsBytes, meta: &Meta, reader: &mut Reader) -> Result<Outcome, Error> {
        let Some(folder) = self.folder() else { return Ok(Ok(None)) };
        let staged = match self.stage.create(folder) {
            Ok(staged) => staged,
            Err(error) => return Ok(Err(error)),
        };
        let (mut bytes, mut ends_in_hole) = (0u64, false);
        loop {
            match reader.piece()? {
                Piece::Data(data) => match staged.file.write_all_at(&data, bytes) {
                    Ok(()) => (bytes, ends_in_hole) = (bytes.saturating_add(data.len() as u64), false),
                    Err(error) => return Ok(Err(error)),
                },
                Piece::Hole(length) => (bytes, ends_in_hole) = (bytes.saturating_add(length), true),
                Piece::Abandoned => return Ok(Ok(None)),
                Piece::Done => break,
            }
        }
        let sized = if ends_in_hole { staged.file.set_len(bytes) } else { Ok(()) };
        Ok(sized.and_then(|()| {
            let metadata = self.rules.apply(staged.file.as_fd(), meta);
            staged.commit(name.as_os_str()).map(|()| Some(Written { bytes, metadata }))
        }))
    }

    fn symlink(&self, name: &OsBytes, meta: &Meta, target: &OsBytes) -> Outcome {
        let Some(folder) = self.folder() else { return Ok(None) };
        os::place(folder, name.as_os_str(), |name| symlinkat(target.as_os_str(), folder, name))?;
        Ok(Some(Written { bytes: 0, metadata: self.rules.apply_to_link(folder, name, meta) }))
    }

    fn hard_link(&self, name: &OsBytes, to: usize) -> Outcome {
        let Some(folder) = self.folder() else { return Ok(None) };
        let original =
            self.linked[to].as_ref().ok_or_else(|| refusal("the file that it links to was not copied"))?;
        let mut home = self.placement.folder.try_clone()?;
        for step in Place::names(original.parent.as_deref()) {
            home = open_folder(home.as_fd(), step)?;
        }
        let link = |name: &_| linkat(&home, original.name.as_os_str(), folder, name, AtFlags::empty());
        os::place(folder, name.as_os_str(), link)?;
        Ok(Some(Written { bytes: 0, metadata: Ok(()) }))
    }
}

/// A file or link that is in place, whether or not its metadata could be kept.
struct Written {
    bytes: u64,
    metadata: io::Result<()>,
}

/// `Ok(None)` is an entry that was passed over for a reason that is reported elsewhere.
type Outcome = io::Result<Option<Written>>;

fn split<T>(outcome: io::Result<T>) -> (Option<T>, Option<io::Error>) {
    outcome.map_or_else(|error| (None, Some(error)), |value| (Some(value), None))
}

fn open_folder(parent: BorrowedFd<'_>, name: &OsBytes) -> io::Result<OwnedFd> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(parent, name.as_os_str(), flags, Mode::empty()).map_err(|errno| match errno {
        Errno::ENOTDIR | Errno::ELOOP => refusal("a folder cannot replace a file or a link"),
        other => other.into(),
    })
}

/// Opens a folder, made if need be, that can be written to until it is left.
fn make_folder(parent: BorrowedFd<'_>, name: &OsBytes, meta: Option<Meta>) -> io::Result<Level> {
    let mode = if meta.is_some() { Mode::S_IRWXU } else { Mode::from_bits_truncate(0o755) };
    let existed = match mkdirat(parent, name.as_os_str(), mode) {
        Err(Errno::EEXIST) => true,
        other => other.map(|()| false)?,
    };
    let folder = open_folder(parent, name)?;
    let mut finish = meta.map_or(Finish::Nothing, Finish::Apply);
    if existed {
        let stat = fstat(&folder)?;
        let (mode, me) = (Mode::from_bits_truncate(stat.st_mode), nix::unistd::geteuid());
        if !me.is_root() && stat.st_uid != me.as_raw() {
            // Someone else's folder, such as /tmp, can be filled but not changed.
            finish = Finish::Nothing;
        } else if !mode.contains(Mode::S_IRWXU) && fchmod(&folder, mode | Mode::S_IRWXU).is_ok() {
            finish = meta.map_or(Finish::Restore(mode), Finish::Apply);
        }
    }
    Ok(Level { folder: Some(folder), place: None, on_leaving: finish, existed })
}
