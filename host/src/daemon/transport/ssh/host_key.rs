//! Decides whether a server is the one that was meant, and records the keys that the user confirms.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use boxlink::settings::SshHost;
use boxlink::{Error, UnknownHost};
use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::config::Hop;
use super::{Unreached, suggested};
use crate::daemon::known_hosts::{HostKey, KnownHosts, Standing};

/// RSA with SHA-1 is left out, as OpenSSH leaves it out.
const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::Ed25519,
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 },
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP384 },
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP521 },
    Algorithm::Rsa { hash: Some(HashAlg::Sha512) },
    Algorithm::Rsa { hash: Some(HashAlg::Sha256) },
];

/// What is known of one server's keys.
pub struct Expected {
    host: SshHost,
    known: KnownHosts,
    /// The files that list a key of this server.
    listed_in: Vec<PathBuf>,
    /// Where a confirmed key goes.
    file: Option<PathBuf>,
}

impl Expected {
    pub fn of(hop: &Hop) -> Result<Self, Unreached> {
        let (host, files) =
            (hop.known_as.clone(), [&hop.user_known_hosts[..], &hop.global_known_hosts].concat());
        let lists_it =
            |file: &PathBuf| KnownHosts::read(file).is_ok_and(|known| !known.algorithms(&host).is_empty());
        Ok(Self {
            known: KnownHosts::load(&files)
                .map_err(|error| Unreached::Refused(format!("cannot read {error}")))?,
            listed_in: files.into_iter().filter(lists_it).collect(),
            file: hop.user_known_hosts.first().filter(|file| *file != Path::new("/dev/null")).cloned(),
            host,
        })
    }

    /// Known types come first, or a server with several keys would show one that is not known.
    pub fn key_algorithms(&self) -> Vec<Algorithm> {
        let known = self.known.algorithms(&self.host);
        let same = |pair: (&Algorithm, &Algorithm)| {
            pair.0 == pair.1 || matches!(pair, (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
        };
        let mut algorithms = ALGORITHMS.to_vec();
        algorithms.sort_by_key(|algorithm| !known.iter().any(|known| same((known, algorithm))));
        algorithms
    }

    pub fn certificate_algorithms(&self) -> Vec<Algorithm> {
        if self.known.has_authority_for(&self.host) { self.key_algorithms() } else { Vec::new() }
    }

    pub fn check(&self, shown: &PublicKeyOrCertificate) -> Result<(), Unreached> {
        let shown = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => {
                HostKey { key: key.key_data().clone(), certificate: None }
            }
            PublicKeyOrCertificate::Certificate(certificate) => HostKey {
                key: certificate.public_key().clone(),
                certificate: Some(certificate.clone().into()),
            },
        };
        let (name, fingerprint) = (self.host.to_string(), shown.key.fingerprint(HashAlg::Sha256).to_string());
        Err(match (self.known.standing(&self.host, &shown), self.file.clone()) {
            (Standing::Known, _) => return Ok(()),
            (Standing::Revoked, _) => Unreached::Refused(format!(
                "the key of {name}, {fingerprint}, is revoked in known_hosts; the server needs a new one"
            )),
            (Standing::Changed, _) => {
                let mend = |file: &PathBuf| {
                    let forget = suggested(&["ssh-keygen", "-R", &name, "-f", &file.to_string_lossy()]);
                    format!("; if the change is expected, run `{forget}`")
                };
                Unreached::Refused(format!(
                    "the key of {name} has changed to {fingerprint}, so this may be an impostor{}",
                    self.listed_in.first().map(mend).unwrap_or_default()
                ))
            }
            (Standing::Unknown, None) => Unreached::Refused(format!(
                "the key of {name}, {fingerprint}, is not known and cannot be kept; set UserKnownHostsFile to a file"
            )),
            (Standing::Unknown, Some(file)) => {
                let key = PublicKey::from(shown.key).to_openssh().map_err(russh::Error::from)?;
                Unreached::UnknownHost(UnknownHost { name, key, fingerprint, file })
            }
        })
    }
}

/// Adds the host's key to the user's known hosts.
pub fn trust(host: &UnknownHost) -> boxlink::Result<()> {
    // Anything else would make a pattern, a marker or a second line.
    let is_one_name = !host.name.is_empty()
        && host.name.chars().all(|c| c.is_ascii_graphic() && !"*?!,|#".contains(c))
        && !host.name.starts_with('@');
    let key = PublicKey::from_openssh(&host.key).ok().filter(|_| is_one_name);
    let key = key.filter(|key| key.fingerprint(HashAlg::Sha256).to_string() == host.fingerprint);
    let key = key.and_then(|key| PublicKey::from(key.key_data().clone()).to_openssh().ok());
    let key = key.ok_or_else(|| {
        Error::usage(format_args!("{:.100?} and its key cannot go in known_hosts", host.name))
    })?;
    append(&host.file, &format!("{} {key}", host.name))
        .map_err(Error::cannot(format_args!("add the key to {}", host.file.display())))
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    let separator = if text.is_empty() || text.ends_with(b"\n") { "" } else { "\n" };
    file.write_all(format!("{separator}{line}\n").as_bytes())
}
