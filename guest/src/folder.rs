//! The guest's own folder: the agent socket, installed tools and their ledger.

use std::fs::{self, DirBuilder, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::os;
use nix::unistd::{geteuid, symlinkat};

/// The variable that tells commands where the folder is, and the sockets in it.
pub const VARIABLE: &str = "BOXLINK_GUEST";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const CONTROL_SOCKET: &str = "control.sock";

/// How many guests can share a machine and a user without being given a folder each.
const MAX_NEIGHBOURS: usize = 64;

/// The longest path that a socket's address can hold.
const MAX_SOCKET_PATH: usize = 107;

/// A folder that this guest alone uses for as long as it runs.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

fn usual_places() -> impl Iterator<Item = PathBuf> {
    let in_home = env::var_os("HOME").map(|home| Path::new(&home).join(".local/state/boxlink-guest"));
    [PathBuf::from("/var/lib/boxlink")].into_iter().chain(in_home).chain(scratch_places())
}

fn scratch_places() -> [PathBuf; 2] {
    ["/tmp", "/dev/shm"].map(|parent| format!("{parent}/boxlink-{}", geteuid()).into())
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

    /// A path to the agent's socket that ssh can connect to: a link, if the socket's own is too long.
    pub fn agent_socket(&self) -> io::Result<PathBuf> {
        let socket = self.path.join(AGENT_SOCKET);
        if socket.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(socket);
        }
        // Named for the folder, so that it is the same at each start and differs from a neighbour's.
        let digest = copy_hashed(socket.as_os_str().as_encoded_bytes(), io::sink())?.to_string();
        let name = format!("agent-{digest:.32}.sock");
        let place = scratch_places().into_iter().find(|place| make_own(place).is_ok());
        let place = place.ok_or_else(|| io::Error::other("neither /tmp nor /dev/shm can be written to"))?;
        let folder = File::open(&place)?;
        os::place(folder.as_fd(), name.as_ref(), |name| symlinkat(&socket, &folder, name))?;
        Ok(place.join(name))
    }

    pub fn bin(&self) -> PathBuf {
        self.path.join("bin")
    }

    /// Makes this program available to commands under its other names.
    pub fn link_tools(&self) -> io::Result<()> {
        // Only a coding agent has this folder on its PATH, since a box may have a browser of its own.
        let browser = self.path.join("browser");
        fs::create_dir_all(self.bin()).and(fs::create_dir_all(&browser))?;
        let tools = [crate::ctl::NAME, crate::access::git_ssh::NAME, crate::access::gpg::NAME]
            .map(|name| self.bin().join(name));
        tools.into_iter().chain([browser.join(crate::ctl::OPENER)]).try_for_each(|link| {
            let _ = fs::remove_file(&link);
            std::os::unix::fs::symlink(crate::bridge::own_program(), link)
        })
    }
}
