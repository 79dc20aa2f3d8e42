//! The server's own key, and the keys that may log in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use boxlink_protocol::os::{self, Stage, about};
use nix::errno::Errno;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{Algorithm, PrivateKey, PublicKey};

pub fn generate() -> io::Result<PrivateKey> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| io::Error::other(format!("cannot make a key: {error}")))?;
    Ok(Ed25519Keypair::from_seed(&seed).into())
}

/// Reads the key at `path`, making one first if there is none.
pub fn host_key(path: &Path) -> io::Result<PrivateKey> {
    let text = match os::read_key(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create(path).and_then(|()| os::read_key(path))
        }
        other => other,
    };
    let key = PrivateKey::from_openssh(text.map_err(about(path))?).ok();
    key.filter(|key| key.algorithm() == Algorithm::Ed25519 && !key.is_encrypted()).ok_or_else(|| {
        io::Error::other(format!("{} is not an Ed25519 private key without a passphrase", path.display()))
    })
}

/// The file appears whole and with mode 0600, and never in place of one that another guest has just made.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;
    let folder = File::open(folder)?;
    let mut staged = Stage::default().create(folder.as_fd())?;
    staged.file.write_all(generate()?.to_openssh(LineEnding::LF).map_err(io::Error::other)?.as_bytes())?;
    staged.file.sync_all()?;
    match staged.commit_to_vacant(name) {
        Err(Errno::EEXIST) => Ok(()),
        other => Ok(other?),
    }
}

/// A file in OpenSSH's format. It is read at each login, so that removing a line takes effect at once.
#[derive(Debug, Clone)]
pub struct AuthorizedKeys(PathBuf);

impl AuthorizedKeys {
    /// Warns of each line that grants nothing, and fails if none grants anything.
    pub fn open(path: &Path) -> io::Result<Self> {
        let text = os::read_text(path).map_err(about(path))?;
        let (usable, ignored): (Vec<_>, Vec<_>) =
            parse(&text).into_iter().partition(|(_, key)| key.is_some());
        for (number, _) in ignored {
            let path = path.display();
            crate::warn(format_args!(
                "{path}:{number}: ignored: only ssh-ed25519 keys without options count"
            ));
        }
        if usable.is_empty() {
            return Err(io::Error::other(format!("{} has no key that can log in", path.display())));
        }
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn contains(&self, offered: &PublicKey) -> bool {
        let lines = parse(&os::read_text(&self.0).unwrap_or_default());
        lines.into_iter().filter_map(|(_, key)| key).any(|key| key.key_data() == offered.key_data())
    }
}

/// The number of each line that is not a comment, and the key that it lets in.
///
/// Options come before the key's type, and are restrictions that this server would not enforce.
fn parse(text: &str) -> Vec<(usize, Option<PublicKey>)> {
    let entry = |(number, line): (usize, &str)| {
        let mut words = line.split_whitespace();
        let first = words.next().filter(|word| !word.starts_with('#'))?;
        let encoded = words.next().filter(|_| first == Algorithm::Ed25519.as_str());
        Some((
            number,
            encoded.and_then(|encoded| PublicKey::from_openssh(&format!("{first} {encoded}")).ok()),
        ))
    };
    (1..).zip(text.lines()).filter_map(entry).collect()
}
