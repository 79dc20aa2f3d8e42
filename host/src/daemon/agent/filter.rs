//! Decides which ssh-agent requests a box may make.

use boxlink::settings::{AgentAccess, KeyFingerprint, Settings, SshHost};
use russh::keys::signature::Verifier;
use russh::keys::ssh_key::{Certificate, Fingerprint, HashAlg, Signature};
use sha2::{Digest, Sha256};

use super::wire::{Bind, Purpose, Request};
use crate::daemon::known_hosts::{HostKey, KnownHosts};

/// OpenSSH's own limits.
const MAX_BINDS: usize = 16;
const MAX_SESSION_ID: usize = 128;

/// A request that may go to the agent.
#[derive(Debug, PartialEq, Eq)]
pub enum Allowed {
    List,
    Bind,
    Commit { key: KeyFingerprint },
    Login { key: KeyFingerprint, user: String, host: SshHost },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the agent is off for this box")]
    Off,
    #[error("the agent is for signing only, not for logins")]
    SignOnly,
    #[error("a box may not {0}")]
    Forbidden(&'static str),
    #[error("key {0} is not in ssh.keys for this box")]
    KeyNotGranted(KeyFingerprint),
    #[error("the data to sign is neither a login nor a git object")]
    UnknownPurpose,
    #[error("the signature is for {0:.40?}, not for git")]
    WrongNamespace(String),
    #[error("the client did not prove which host it is logging in to")]
    UnboundLogin,
    #[error("the host's proof of the session is not valid")]
    BadBind,
    #[error("the host with key {0} is not a known host in ssh.hosts")]
    HostNotAllowed(Fingerprint),
    #[error("cannot read {0}")]
    Unreadable(String),
}

impl Refusal {
    /// The setting that would have to change, if any could help.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::Off | Self::SignOnly => "ssh.agent",
            Self::KeyNotGranted(_) => "ssh.keys",
            Self::HostNotAllowed(_) => "ssh.hosts",
            Self::Unreadable(_) => "ssh.known_hosts",
            _ => "always",
        }
    }
}

/// A session that a server has been verified to be in.
struct Bound {
    blob: Vec<u8>,
    host_key: HostKey,
    session_id: Vec<u8>,
}

/// What one client's connection has proved so far.
#[derive(Default)]
pub struct Filter {
    binds: usize,
    login: Option<Bound>,
}

/// A certificate counts as the key that it certifies.
fn fingerprint(key: &[u8]) -> KeyFingerprint {
    let certified =
        Certificate::from_bytes(key).map(|certificate| certificate.public_key().fingerprint(HashAlg::Sha256));
    KeyFingerprint(certified.unwrap_or_else(|_| Fingerprint::Sha256(Sha256::digest(key).into())))
}

pub fn may_use(settings: &Settings, key: &[u8]) -> bool {
    settings.ssh_keys.as_ref().is_none_or(|keys| keys.contains(&fingerprint(key)))
}

impl Filter {
    pub fn judge(
        &mut self,
        request: Request<'_>,
        settings: &Settings,
        known_hosts: impl FnOnce() -> std::io::Result<KnownHosts>,
    ) -> Result<Allowed, Refusal> {
        match request {
            _ if settings.ssh_agent == AgentAccess::Off => Err(Refusal::Off),
            Request::Other(what) => Err(Refusal::Forbidden(what)),
            Request::List => Ok(Allowed::List),
            Request::Bind(bind) => self.bind(bind).map(|()| Allowed::Bind).ok_or(Refusal::BadBind),
            Request::Sign { key, .. } if !may_use(settings, key) => {
                Err(Refusal::KeyNotGranted(fingerprint(key)))
            }
            Request::Sign { key, data } => match Purpose::parse(data).ok_or(Refusal::UnknownPurpose)? {
                Purpose::File { namespace: b"git" } => Ok(Allowed::Commit { key: fingerprint(key) }),
                Purpose::File { namespace } => {
                    Err(Refusal::WrongNamespace(String::from_utf8_lossy(namespace).into()))
                }
                Purpose::Login { .. } if settings.ssh_agent != AgentAccess::On => Err(Refusal::SignOnly),
                Purpose::Login { key: named, .. } if named != key => Err(Refusal::UnknownPurpose),
                Purpose::Login { session_id, user, host_key, .. } => {
                    let proves = |bound: &&Bound| {
                        bound.session_id == session_id && host_key.is_none_or(|key| key == bound.blob)
                    };
                    let server = &self.login.as_ref().filter(proves).ok_or(Refusal::UnboundLogin)?.host_key;
                    let known_hosts =
                        known_hosts().map_err(|error| Refusal::Unreadable(error.to_string()))?;
                    let host = settings.ssh_hosts.iter().find(|host| known_hosts.vouches_for(host, server));
                    let host =
                        host.ok_or_else(|| Refusal::HostNotAllowed(server.key.fingerprint(HashAlg::Sha256)))?;
                    Ok(Allowed::Login {
                        key: fingerprint(key),
                        user: String::from_utf8_lossy(user).into(),
                        host: host.clone(),
                    })
                }
            },
        }
    }

    /// An agent ignores binds for ordinary keys, so the proof is checked here.
    fn bind(&mut self, bind: Bind<'_>) -> Option<()> {
        self.binds += 1;
        if self.binds > MAX_BINDS || self.login.is_some() || bind.session_id.len() > MAX_SESSION_ID {
            return None;
        }
        let host_key = HostKey::parse(bind.host_key)?;
        host_key.key.verify(bind.session_id, &Signature::try_from(bind.signature).ok()?).ok()?;
        self.login = (!bind.forwarding).then(|| Bound {
            blob: bind.host_key.into(),
            host_key,
            session_id: bind.session_id.into(),
        });
        Some(())
    }
}

#[cfg(test)]
#[path = "filter_tests.rs"]
mod tests;
