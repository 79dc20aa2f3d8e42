//! The extensions that OpenSSH's `PROTOCOL` file describes and its clients use.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use bytes::BufMut;
use nix::sys::statvfs::{FsFlags, Statvfs, fstatvfs, statvfs};

use super::attributes::Changes;
use super::requests::{MAX_HANDLES, Server, real_path};
use super::wire::{Fields, MAX_DATA, MAX_PACKET, Reply, kind};
use crate::ssh::login;

const POSIX_RENAME: &str = "posix-rename@openssh.com";
const HARDLINK: &str = "hardlink@openssh.com";
const FSYNC: &str = "fsync@openssh.com";
const LSETSTAT: &str = "lsetstat@openssh.com";
const LIMITS: &str = "limits@openssh.com";
const EXPAND_PATH: &str = "expand-path@openssh.com";
const STATVFS: &str = "statvfs@openssh.com";
const FSTATVFS: &str = "fstatvfs@openssh.com";

/// Each name and its version.
pub const OFFERED: [(&str, &str); 8] = [
    (POSIX_RENAME, "1"),
    (HARDLINK, "1"),
    (FSYNC, "1"),
    (LSETSTAT, "1"),
    (LIMITS, "1"),
    (EXPAND_PATH, "1"),
    (STATVFS, "2"),
    (FSTATVFS, "2"),
];

pub fn answer(server: &Server, fields: &mut Fields<'_>, reply: &mut Reply) -> io::Result<u8> {
    match str::from_utf8(fields.string()?).unwrap_or_default() {
        POSIX_RENAME => fs::rename(fields.path()?, fields.path()?)?,
        HARDLINK => fs::hard_link(fields.path()?, fields.path()?)?,
        FSYNC => server.file(fields)?.sync_all()?,
        LSETSTAT => {
            let path = fields.path()?;
            Changes::read(fields)?.apply_to_link(path)?;
        }
        LIMITS => return Ok(numbers([MAX_PACKET, MAX_DATA, MAX_DATA, MAX_HANDLES].map(|n| n as u64), reply)),
        EXPAND_PATH => return Ok(reply.path(&real_path(&expand_home(fields.path()?))?)),
        STATVFS => return Ok(usage(&statvfs(fields.path()?)?, reply)),
        FSTATVFS => return Ok(usage(&fstatvfs(server.file(fields)?)?, reply)),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(kind::STATUS)
}

/// Replaces a leading `~` or `~USER`, as a shell would.
fn expand_home(path: &Path) -> PathBuf {
    let mut parts = path.iter();
    let home = match parts.next().and_then(|first| first.to_str()?.strip_prefix('~')) {
        Some("") => env::var_os("HOME").map(PathBuf::from),
        Some(user) => login::listed(user).map(|user| user.home.into()),
        None => None,
    };
    home.map_or_else(|| path.into(), |home| home.join(parts.as_path()))
}

fn usage(of: &Statvfs, reply: &mut Reply) -> u8 {
    // The protocol's two flags have the values that they have on Linux.
    let flags = (of.flags() & (FsFlags::ST_RDONLY | FsFlags::ST_NOSUID)).bits();
    let blocks = [of.block_size(), of.fragment_size(), of.blocks(), of.blocks_free(), of.blocks_available()];
    let files = [of.files(), of.files_free(), of.files_available()];
    numbers(blocks.into_iter().chain(files).chain([of.filesystem_id(), flags, of.name_max()]), reply)
}

fn numbers(numbers: impl IntoIterator<Item = u64>, reply: &mut Reply) -> u8 {
    numbers.into_iter().for_each(|number| reply.0.put_u64(number));
    kind::EXTENDED_REPLY
}
