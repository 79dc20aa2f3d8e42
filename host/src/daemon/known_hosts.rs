//! Which keys a server is known to have, from files in OpenSSH's `known_hosts` format.

use std::io;
use std::path::{Path, PathBuf};

use boxlink::settings::SshHost;
use boxlink_protocol::os;
use boxlink_tools_layer::pins::FORGE_HOST_KEYS;
use hmac::{Hmac, KeyInit, Mac};
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::ssh_key::{Algorithm, Certificate, HashAlg, PublicKey};
use sha1::Sha1;
use wildmatch::WildMatch;

/// What a server proves itself with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostKey {
    pub key: KeyData,
    pub certificate: Option<Box<Certificate>>,
}

impl HostKey {
    /// Parses a key or a certificate in SSH's wire format.
    pub fn parse(blob: &[u8]) -> Option<Self> {
        match Certificate::from_bytes(blob) {
            Ok(certificate) => {
                Some(Self { key: certificate.public_key().clone(), certificate: Some(certificate.into()) })
            }
            Err(_) => Some(Self { key: PublicKey::from_bytes(blob).ok()?.into(), certificate: None }),
        }
    }
}

/// How a key that a server shows compares with what is known of that server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Known,
    Unknown,
    /// The server is known by other keys. Their type makes no difference, since an impostor chooses it.
    Changed,
    Revoked,
}

#[derive(Debug, Default)]
pub struct KnownHosts(Vec<Entry>);

impl KnownHosts {
    /// The forges' published keys, and those in `files`.
    pub fn load(files: &[PathBuf]) -> io::Result<Self> {
        let mut all = Self::parse(FORGE_HOST_KEYS);
        for file in files {
            all.0.extend(Self::read(file)?.0);
        }
        Ok(all)
    }

    /// A missing file is empty. One that cannot be read is not, since it may revoke or contradict a key.
    pub fn read(file: &Path) -> io::Result<Self> {
        let text = os::if_present(os::read_text(file)).map_err(os::about(file))?;
        Ok(Self::parse(&text.unwrap_or_default()))
    }

    /// Passes over lines that it cannot read, as OpenSSH does.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let count = if words.first()?.starts_with('@') { 4 } else { 3 };
            words.get(..count).filter(|words| !words[0].starts_with('#'))?.join(" ").parse().ok()
        };
        Self(text.lines().filter_map(entry).collect())
    }

    fn keys(&self, host: &SshHost, marker: Option<Marker>) -> impl Iterator<Item = &KeyData> {
        let name = host.to_string();
        let applies =
            move |entry: &&Entry| entry.marker() == marker.as_ref() && matches(entry.host_patterns(), &name);
        self.0.iter().filter(applies).map(|entry| entry.public_key().key_data())
    }

    /// All that is known of `host`, as a file of the same format.
    pub fn lines_for(&self, host: &SshHost) -> String {
        let name = host.to_string();
        let applying = self.0.iter().filter(|entry| matches(entry.host_patterns(), &name));
        applying.map(|entry| entry.to_string() + "\n").collect()
    }

    /// The types of the keys that `host` is known by.
    pub fn algorithms(&self, host: &SshHost) -> Vec<Algorithm> {
        self.keys(host, None).map(KeyData::algorithm).collect()
    }

    /// Whether a certificate could vouch for `host`.
    pub fn has_authority_for(&self, host: &SshHost) -> bool {
        self.keys(host, Some(Marker::CertAuthority)).next().is_some()
    }

    pub fn standing(&self, host: &SshHost, offered: &HostKey) -> Standing {
        let authority = offered.certificate.as_deref().map(Certificate::signature_key);
        if self.keys(host, Some(Marker::Revoked)).any(|key| *key == offered.key || Some(key) == authority) {
            Standing::Revoked
        } else if self.vouches_for(host, offered) {
            Standing::Known
        } else if self.keys(host, None).next().is_some() {
            Standing::Changed
        } else {
            Standing::Unknown
        }
    }

    /// Whether `offered` is a key of `host`, directly or through a certificate, and not revoked.
    pub fn vouches_for(&self, host: &SshHost, offered: &HostKey) -> bool {
        let revoked = |key| self.keys(host, Some(Marker::Revoked)).any(|revoked| revoked == key);
        let certified = offered.certificate.as_ref().is_some_and(|certificate| {
            let authorities = self.keys(host, Some(Marker::CertAuthority)).filter(|&key| !revoked(key));
            let authorities: Vec<_> = authorities.map(|key| key.fingerprint(HashAlg::Sha256)).collect();
            certificate.cert_type() == CertType::Host
                && certificate.critical_options().is_empty()
                && certificate.valid_principals().iter().any(|name| name.eq_ignore_ascii_case(&host.name))
                && certificate.validate_at(os::wall_clock().as_secs(), &authorities).is_ok()
        });
        !revoked(&offered.key) && (certified || self.keys(host, None).any(|known| *known == offered.key))
    }
}

fn matches(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => Hmac::<Sha1>::new_from_slice(salt)
            .is_ok_and(|mac| mac.chain_update(name).verify_slice(hash).is_ok()),
        HostPatterns::Patterns(patterns) => matches_patterns(patterns.iter().map(String::as_str), name),
    }
}

/// OpenSSH's rule for a list of patterns: one must match, and none of those that start with `!`.
pub fn matches_patterns<'a>(patterns: impl Iterator<Item = &'a str> + Clone, name: &str) -> bool {
    let fits = |pattern: &str| WildMatch::new_case_insensitive(pattern).matches(name);
    patterns.clone().any(fits) && !patterns.filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}
