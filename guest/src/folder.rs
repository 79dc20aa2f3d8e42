//! The guest's own folder: the agent socket, installed tools and their ledger.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::unistd::geteuid;

/// The variable that tells commands where the folder is, and the sockets in it.
pub const VARIABLE: &str = "BOXLINK_GUEST";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const CONTROL_SOCKET: &str = "control.sock";

/// How many guests can share a machine and a user without being given a folder each.
const MAX_NEIGHBOURS: usize = 64;

/// A folder that this guest alone uses for as long as it runs.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

fn usual_places() -> impl Iterator<Item = PathBuf> {
    let in_home = env::var_os("HOME").map(|home| Path::new(&home).join(".local/state/boxlink-guest"));
    let scratch = ["/tmp", "/dev/shm"].map(|parent| format!("{parent}/boxlink-{}", geteuid()).into());
    [PathBuf::from("/var/lib/boxlink")].into_iter().chain(in_home).chain(scratch)
}

/// Its `bin` goes first on PATH, so a folder that someone else prepared in /tmp will not do.
fn make_own(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    if fs::symlink_metadata(path)?.uid() != geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(nix::unistd::access(path, nix::unistd::AccessFlags::W_OK)?)
}

/// A folder that all of this user's guests on the machine agree on.
pub fn shared() -> io::Result<PathBuf> {
    usual_places()
        .find(|place| make_own(place).is_ok())
        .ok_or_else(|| io::Error::other("no folder can be written to"))
}

impl Folder {
    /// Takes `chosen`, or else the first usual place that can be had.
    pub fn claim(chosen: Option<&Path>) -> io::Result<Self> {
        if let Some(path) = chosen {
            return Self::at(&std::path::absolute(path)?);
        }
        let mut last_error = io::ErrorKind::NotFound.into();
        for base in usual_places() {
            for number in 1..=MAX_NEIGHBOURS {
                match Self::at(&if number == 1 {
                    base.clone()
                } else {
                    base.with_extension(number.to_string())
                }) {
                    Ok(folder) => return Ok(folder),
                    Err(error) => last_error = error,
                }
                if last_error.kind() != io::ErrorKind::ResourceBusy {
                    break;
                }
            }
        }
        Err(last_error)
    }

    fn at(path: &Path) -> io::Result<Self> {
        make_own(path)?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock()
            .map_err(|_| io::Error::new(io::ErrorKind::ResourceBusy, "another guest is using it"))?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bin(&self) -> PathBuf {
        self.path.join("bin")
    }

    /// Makes this program available to commands under its other names.
    pub fn link_tools(&self) -> io::Result<()> {
        fs::create_dir_all(self.bin())?;
        [crate::ctl::NAME, crate::access::git_ssh::NAME]
            .map(|name| self.bin().join(name))
            .into_iter()
            .try_for_each(|link| {
                let _ = fs::remove_file(&link);
                std::os::unix::fs::symlink(crate::bridge::own_program(), link)
            })
    }
}
