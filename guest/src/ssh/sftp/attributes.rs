//! A file's size, owner, mode and times: reading them for a client and changing them for one.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use bytes::BufMut;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, futimens, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{fchownat, truncate};

use super::wire::{Fields, Reply};

const SIZE: u32 = 1;
const OWNER: u32 = 2;
const MODE: u32 = 4;
const TIMES: u32 = 8;

const PERMISSION_BITS: u32 = 0o7777;

/// What a client asks to set. The owner is set before the mode, since changing it clears set-id bits.
pub struct Changes {
    size: Option<u64>,
    owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    times: Option<(TimeSpec, TimeSpec)>,
}

impl Changes {
    /// Vendors' attributes may follow, and are left unread: these are last in every request.
    pub fn read(fields: &mut Fields<'_>) -> io::Result<Self> {
        let flags = fields.u32()?;
        let has = |flag| flags & flag != 0;
        let time = |seconds: u32| TimeSpec::new(seconds.into(), 0);
        Ok(Self {
            size: if has(SIZE) { Some(fields.u64()?) } else { None },
            owner: if has(OWNER) { Some((fields.u32()?, fields.u32()?)) } else { None },
            mode: if has(MODE) { Some(fields.u32()? & PERMISSION_BITS) } else { None },
            times: if has(TIMES) { Some((time(fields.u32()?), time(fields.u32()?))) } else { None },
        })
    }

    pub fn apply_to_file(&self, file: &File) -> io::Result<()> {
        self.size.map(|size| file.set_len(size)).transpose()?;
        self.owner.map(|(uid, gid)| fchown(file, Some(uid), Some(gid))).transpose()?;
        self.mode.map(|mode| file.set_permissions(Permissions::from_mode(mode))).transpose()?;
        self.times.map(|(accessed, modified)| futimens(file, &accessed, &modified)).transpose()?;
        Ok(())
    }

    pub fn apply_to_path(&self, path: &Path) -> io::Result<()> {
        self.size.map(|size| truncate(path, size.cast_signed())).transpose()?;
        self.apply(path, AtFlags::empty(), FchmodatFlags::FollowSymlink, UtimensatFlags::FollowSymlink)
    }

    pub fn apply_to_link(&self, path: &Path) -> io::Result<()> {
        if self.size.is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (mode, times) = (FchmodatFlags::NoFollowSymlink, UtimensatFlags::NoFollowSymlink);
        self.apply(path, AtFlags::AT_SYMLINK_NOFOLLOW, mode, times)
    }

    fn apply(
        &self,
        path: &Path,
        owner: AtFlags,
        mode: FchmodatFlags,
        times: UtimensatFlags,
    ) -> io::Result<()> {
        if let Some((uid, gid)) = self.owner {
            fchownat(AT_FDCWD, path, Some(uid.into()), Some(gid.into()), owner)?;
        }
        if let Some(bits) = self.mode {
            fchmodat(AT_FDCWD, path, Mode::from_bits_truncate(bits), mode)?;
        }
        if let Some((accessed, modified)) = self.times {
            utimensat(AT_FDCWD, path, &accessed, &modified, times)?;
        }
        Ok(())
    }
}

pub fn write(metadata: &Metadata, reply: &mut Reply) {
    reply.0.put_u32(SIZE | OWNER | MODE | TIMES);
    reply.0.put_u64(metadata.len());
    let (accessed, modified) = (seconds(metadata.atime()), seconds(metadata.mtime()));
    for field in [metadata.uid(), metadata.gid(), metadata.mode(), accessed, modified] {
        reply.0.put_u32(field);
    }
}

/// The nearest time that the protocol can express.
fn seconds(time: i64) -> u32 {
    time.max(0).try_into().unwrap_or(u32::MAX)
}

/// The columns of `ls -ln` up to the name, which clients show or parse.
pub fn listing(metadata: &Metadata) -> String {
    let (mode, date) = (mode_letters(metadata.mode()), date(seconds(metadata.mtime())));
    let (links, uid, gid, size) = (metadata.nlink(), metadata.uid(), metadata.gid(), metadata.len());
    format!("{mode} {links:>3} {uid:<8} {gid:<8} {size:>8} {date} ")
}

fn mode_letters(mode: u32) -> String {
    let mut letters = String::from(match mode & libc::S_IFMT {
        libc::S_IFDIR => 'd',
        libc::S_IFLNK => 'l',
        libc::S_IFCHR => 'c',
        libc::S_IFBLK => 'b',
        libc::S_IFIFO => 'p',
        libc::S_IFSOCK => 's',
        _ => '-',
    });
    for (shift, special, mark) in [(6, libc::S_ISUID, 's'), (3, libc::S_ISGID, 's'), (0, libc::S_ISVTX, 't')]
    {
        let letter = |bit: u32, letter| if (mode >> shift) & bit == 0 { '-' } else { letter };
        let last = match (letter(1, 'x'), mode & special != 0) {
            (plain, false) => plain,
            ('x', true) => mark,
            (_, true) => mark.to_ascii_uppercase(),
        };
        letters.extend([letter(4, 'r'), letter(2, 'w'), last]);
    }
    letters
}

/// The day, in UTC.
fn date(seconds: u32) -> String {
    const MONTHS: [&str; 12] =
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let mut calendar = std::mem::MaybeUninit::uninit();
    // SAFETY: both pointers are to live values, and the result is null or the second one, filled in.
    let calendar = unsafe { libc::gmtime_r(&seconds.into(), calendar.as_mut_ptr()).as_ref() };
    let text = |day: &libc::tm| {
        let month = MONTHS.get(usize::try_from(day.tm_mon).ok()?)?;
        Some(format!("{month} {:>2}  {}", day.tm_mday, day.tm_year + 1900))
    };
    calendar.and_then(text).unwrap_or_default()
}
