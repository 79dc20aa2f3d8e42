//! What boxlink trusts without asking anyone: a gh release and the forges' host keys.

use boxlink_protocol::message::tools::Digest;

/// The release of gh that boxes get.
pub const GH_VERSION: &str = "2.102.0";

/// The host keys that GitHub and GitLab publish, in the format of `known_hosts`.
pub const FORGE_HOST_KEYS: &str = include_str!("forge_host_keys");

/// A release archive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Archive {
    /// Where to download it.
    pub url: String,
    /// What it must hash to.
    pub sha256: Digest,
}

/// Go's name for a processor that `uname -m` calls `machine`, if gh is pinned for it.
pub fn gh_arch(machine: &str) -> Option<&'static str> {
    match machine {
        "x86_64" => Some("amd64"),
        "aarch64" => Some("arm64"),
        _ => None,
    }
}

/// The pinned gh for a processor.
pub fn gh(machine: &str) -> Option<Archive> {
    let arch = gh_arch(machine)?;
    let sha256 = match arch {
        "amd64" => "bb766f710eef8ede859c18578c72c327597cd4c8a85b06001b1f3843c6019386",
        _ => "7862c86c72f43df3a2d93ddde6f473285b4e2af61b494849846827e513ef6484",
    };
    let file = format!("gh_{GH_VERSION}_linux_{arch}.tar.gz");
    let url = format!("https://github.com/cli/cli/releases/download/v{GH_VERSION}/{file}");
    Some(Archive { url, sha256: sha256.parse().ok()? })
}

/// GitHub's lines of [`FORGE_HOST_KEYS`].
pub fn github_host_keys() -> String {
    FORGE_HOST_KEYS.split_inclusive('\n').filter(|line| line.starts_with("github.com ")).collect()
}
