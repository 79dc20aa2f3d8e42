//! Recognises files that are likely to hold a secret.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use boxlink_protocol::sync::is_env_file;
use wildmatch::WildMatch;

use crate::daemon::coding_agents::setup::redact;

const NAMES: &[&str] = &[
    "*.jks",
    "*.kdbx",
    "*.key",
    "*.keystore",
    "*.kubeconfig",
    "*.p12",
    "*.p8",
    "*.pem",
    "*.pfx",
    "*.ppk",
    "*.tfstate",
    "*.tfstate.*",
    "*.tfvars",
    "*credentials",
    "*credentials.json",
    "*credentials.toml",
    "*credentials.y*ml",
    ".dockercfg",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".secrets",
    ".vault-token",
    "_netrc",
    "auth.json",
    "client_secret*.json",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
    "kubeconfig",
    "secret*.json",
    "secret*.toml",
    "secret*.y*ml",
    "service*account*.json",
];

const FOLDERS: &[&str] = &[".aws", ".azure", ".docker", ".gnupg", ".kube", ".secrets", ".ssh", "gcloud"];

/// Env files with these endings show the form and hold no values.
const TEMPLATES: &[&str] = &[".example", ".sample", ".template", ".dist"];

/// How much of a file is searched for a private key or a token.
const SNIFF: u64 = 256 << 10;

pub fn by_name(path: &[u8]) -> bool {
    let path = String::from_utf8_lossy(path).to_lowercase();
    let mut names = path.rsplit('/');
    let name = names.next().unwrap_or_default();
    let is_env = is_env_file(name.as_bytes()) && !TEMPLATES.iter().any(|ending| name.ends_with(ending));
    is_env
        || ["gh/hosts.yml", ".git/config"].iter().any(|end| path.ends_with(end))
        || NAMES.iter().any(|pattern| WildMatch::new(pattern).matches(name))
        || names.any(|folder| FOLDERS.contains(&folder))
}

/// Judges the file at `path` below `top` by its name, and by what it starts with.
pub fn is_secret(top: &Path, path: &[u8]) -> std::io::Result<bool> {
    let (file, mut start) = (top.join(boxlink_protocol::os::OsBytes(path.into()).as_path()), Vec::new());
    if by_name(path) {
        return Ok(true);
    }
    if file.symlink_metadata().is_ok_and(|meta| meta.is_file()) {
        File::open(&file)?.take(SNIFF).read_to_end(&mut start)?;
    }
    Ok(holds_secret(&start))
}

pub fn holds_secret(bytes: &[u8]) -> bool {
    let is_text = !bytes.contains(&0);
    (is_text && redact::tokens(bytes, &[]).is_some())
        || [concat!("PRIVATE ", "KEY-----"), concat!("PRIVATE ", "KEY BLOCK-----")]
            .iter()
            .any(|mark| memchr::memmem::find(bytes, mark.as_bytes()).is_some())
}
