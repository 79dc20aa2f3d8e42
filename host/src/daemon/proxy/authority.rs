//! A box's own certificate authority, which can vouch for nothing but the servers that the host stands in for.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use boxlink::settings::Endpoint;
use boxlink::{Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};

use crate::daemon::boxes::layout;
use crate::daemon::{lock, stored};

/// A box's clock can be far off, and some clients refuse a server's certificate that lasts over 398 days.
const BACKDATED: Duration = Duration::from_secs(30 * 24 * 3600);
const LEAF_LIFE: Duration = Duration::from_secs(360 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Stored {
    names: BTreeSet<String>,
    certificate: String,
    key: String,
}

struct Authority {
    stored: Stored,
    leaves: HashMap<String, Arc<ServerConfig>>,
}

/// Holds a box's authority once it has been needed.
#[derive(Default)]
pub struct Slot(Mutex<Option<Authority>>);

fn parameters(names: &BTreeSet<String>) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, "boxlink, for one box");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let every_address = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
    parameters.name_constraints = Some(NameConstraints {
        permitted_subtrees: names.iter().cloned().map(GeneralSubtree::DnsName).collect(),
        excluded_subtrees: every_address.map(GeneralSubtree::IpAddress).into(),
    });
    parameters
}

fn create(names: BTreeSet<String>) -> std::result::Result<Stored, rcgen::Error> {
    let key = KeyPair::generate()?;
    Ok(Stored { certificate: parameters(&names).self_signed(&key)?.pem(), key: key.serialize_pem(), names })
}

fn certify(stored: &Stored, name: &str) -> std::result::Result<ServerConfig, Box<dyn std::error::Error>> {
    let (mut leaf, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    leaf.distinguished_name = DistinguishedName::new();
    leaf.distinguished_name.push(DnType::OrganizationName, "boxlink");
    (leaf.not_before, leaf.not_after) =
        ((SystemTime::now() - BACKDATED).into(), (SystemTime::now() + LEAF_LIFE).into());
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let leaf =
        leaf.signed_by(&key, &Issuer::new(parameters(&stored.names), KeyPair::from_pem(&stored.key)?))?;
    let builder = ServerConfig::builder_with_provider(super::upstream::crypto())
        .with_safe_default_protocol_versions()?;
    let mut config = builder
        .with_no_client_auth()
        .with_single_cert(vec![leaf.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

impl Slot {
    /// The authority's certificate. Programs read it only when they start, so it is replaced only for a name that it lacks.
    pub fn certificate(&self, folder: &Path, servers: &[Endpoint]) -> Result<String> {
        let (mut slot, file) = (lock(&self.0), folder.join(layout::AUTHORITY));
        let covers = |stored: &Stored| servers.iter().all(|server| stored.names.contains(&server.name));
        if let Some(authority) = slot.as_ref().filter(|authority| covers(&authority.stored)) {
            return Ok(authority.stored.certificate.clone());
        }
        let stored = match stored::read(&file)?.filter(covers) {
            Some(stored) => stored,
            None => {
                let stored = create(servers.iter().map(|server| server.name.clone()).collect())
                    .map_err(Error::failed)?;
                stored::write(&file, &stored).map(|()| stored)?
            }
        };
        Ok(slot.insert(Authority { stored, leaves: HashMap::new() }).stored.certificate.clone())
    }

    /// How to be the TLS server of this name.
    pub fn server(&self, name: &str) -> Option<Arc<ServerConfig>> {
        let mut slot = lock(&self.0);
        let Authority { stored, leaves } = slot.as_mut()?;
        if !leaves.contains_key(name) {
            leaves.insert(name.into(), certify(stored, name).ok()?.into());
        }
        leaves.get(name).cloned()
    }
}
