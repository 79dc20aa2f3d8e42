//! Decides where a copy's roots go, by the rules of `docker cp`, before anything is written.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::{Destination, refusal, roots};
use crate::os::OsBytes;

/// What is being copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    File,
    Folder,
    Several,
}

/// The one folder below which everything is written.
#[derive(Debug)]
pub struct Placement {
    pub folder: OwnedFd,
    /// How the user would write that folder, ready to have a name appended.
    pub prefix: Vec<u8>,
    /// The name that the lone root takes instead of its own.
    pub rename: Option<OsBytes>,
}

impl Placement {
    pub fn choose(destination: &Destination, shape: Shape) -> io::Result<Self> {
        let written = destination.path.0.as_slice();
        let path = roots::resolve(&destination.base, written);
        let ends_in_slash = written.ends_with(b"/");
        let into = || {
            let prefix = [written, if ends_in_slash { b"" } else { b"/" }].concat();
            Ok(Self { folder: open_folder(&path)?, prefix, rename: None })
        };
        let exists = match open_folder(&path) {
            Ok(_) => return into(),
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => fs::symlink_metadata(&path).is_ok(),
            Err(error) => return Err(error.into()),
        };
        match shape {
            Shape::Several if ends_in_slash => return fs::create_dir(&path).and_then(|()| into()),
            Shape::Several if exists => {
                return Err(refusal("several sources need a folder, and this is not one"));
            }
            Shape::Several => return Err(refusal("no such folder; end it with / to have it created")),
            Shape::Folder if exists => return Err(refusal("a folder cannot replace what is not a folder")),
            Shape::File if ends_in_slash => return Err(refusal("no such folder")),
            Shape::File | Shape::Folder => {}
        }
        let name = roots::root_name(written).ok_or(Errno::ENOENT)?;
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let shown = destination.path.as_path().parent().unwrap_or(Path::new("")).join("");
        let prefix = shown.as_os_str().as_bytes().to_vec();
        Ok(Self { folder: open_folder(parent)?, prefix, rename: Some(OsBytes(name.to_vec())) })
    }
}

/// The user chose this path, so links in it are followed. Nothing below it is reached by path.
fn open_folder(path: &Path) -> nix::Result<OwnedFd> {
    // A handle that only names the folder needs no right to list it.
    #[cfg(target_os = "linux")]
    let access = OFlag::O_PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlag::O_RDONLY;
    open(path, access | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}
