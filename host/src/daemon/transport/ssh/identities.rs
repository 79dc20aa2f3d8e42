//! Which keys to offer a server, and in what order.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use boxlink_protocol::os;
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{self, Certificate, PrivateKey, PublicKey};

use super::config::Hop;
use super::suggested;

/// Who can sign with a key.
#[derive(Clone)]
pub enum Holder {
    Agent(Box<AgentIdentity>),
    File(Arc<PrivateKey>),
}

/// One attempt to log in.
#[derive(Clone)]
pub struct Offer {
    /// What to call it in an error.
    pub name: String,
    pub key: KeyData,
    pub certificate: Option<Certificate>,
    pub holder: Holder,
}

#[derive(Default)]
pub struct Identities {
    pub offers: Vec<Offer>,
    /// Why a key could not be used, which matters only if the login fails.
    pub remarks: Vec<String>,
}

impl Identities {
    /// Keys that are named for this host go first, because a server hangs up after a few wrong ones.
    pub fn gather(hop: &Hop, in_agent: &[AgentIdentity]) -> Self {
        let beside = hop.identity_files.iter().map(|file| with_suffix(file, "-cert.pub"));
        let certificates: Vec<_> = (hop.certificate_files.iter().cloned().chain(beside))
            .filter_map(|file| Certificate::from_openssh(os::read_key(&file).ok()?.trim()).ok())
            .collect();
        let mut found = Self::default();
        let from_files: Vec<_> = hop
            .identity_files
            .iter()
            .flat_map(|file| found.offers_for(file, hop.names_identities, in_agent))
            .collect();
        let from_agent = in_agent.iter().filter(|_| !hop.identities_only).map(agent_offer).collect();
        let order = if hop.names_identities { [from_files, from_agent] } else { [from_agent, from_files] };
        for offer in order.into_iter().flatten() {
            for certificate in
                certificates.iter().filter(|certificate| *certificate.public_key() == offer.key)
            {
                found.add(Offer { certificate: Some(certificate.clone()), ..offer.clone() });
            }
            found.add(offer);
        }
        found
    }

    fn add(&mut self, offer: Offer) {
        if !self.offers.iter().any(|other| other.key == offer.key && other.certificate == offer.certificate) {
            self.offers.push(offer);
        }
    }

    /// A file that is locked, or holds only a public key, stands for the same key in the agent.
    fn offers_for(&mut self, file: &Path, is_named: bool, in_agent: &[AgentIdentity]) -> Vec<Offer> {
        let (name, text) = (file.display().to_string(), os::read_key(file));
        let private = text.as_ref().map(|text| keys::decode_secret_key(text, None));
        let key = match &private {
            Ok(Ok(private)) => Some(private.public_key().key_data().clone()),
            _ => public_half(file),
        };
        let held = in_agent.iter().map(agent_offer).filter(|offer| Some(&offer.key) == key.as_ref());
        let mut offers: Vec<_> = held.map(|offer| Offer { name: name.clone(), ..offer }).collect();
        let remark = match (private, key) {
            // The file of a hardware key holds only a handle, which the agent knows how to use.
            (Ok(Ok(private)), Some(key)) if !key.is_sk_ed25519() && !key.is_sk_ecdsa_p256() => {
                offers
                    .insert(0, Offer { name, key, certificate: None, holder: Holder::File(private.into()) });
                return offers;
            }
            _ if !offers.is_empty() => return offers,
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound && !is_named => return offers,
            (Err(error), _) => format!("cannot read {name}: {}", os::reason(error)),
            (Ok(Err(keys::Error::KeyIsEncrypted)), _) => {
                let add = suggested(&["ssh-add", &name]);
                format!("{name} needs a passphrase, so put it in your agent with `{add}`")
            }
            (Ok(Err(error)), None) => format!("{name} is not a key that can be used ({error})"),
            (Ok(_), _) => format!("{name} can be used only through an agent, so add its key with `ssh-add`"),
        };
        self.remarks.push(remark);
        offers
    }
}

fn agent_offer(identity: &AgentIdentity) -> Offer {
    let certificate = match identity {
        AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
        AgentIdentity::PublicKey { .. } => None,
    };
    Offer {
        name: format!("the agent's key {:.60}", identity.comment()).trim_end().into(),
        key: identity.public_key().key_data().clone(),
        certificate,
        holder: Holder::Agent(identity.clone().into()),
    }
}

/// OpenSSH's format leaves the public key readable in a locked file.
fn public_half(file: &Path) -> Option<KeyData> {
    [file.into(), with_suffix(file, ".pub")].iter().find_map(|file| {
        let text = os::read_key(file).ok()?;
        let locked = || PrivateKey::from_openssh(&text).map(|private| private.public_key().clone());
        PublicKey::from_openssh(text.trim()).or_else(|_| locked()).ok().map(Into::into)
    })
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
