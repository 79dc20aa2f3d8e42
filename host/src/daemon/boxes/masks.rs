//! Hides the credentials and sockets that lie inside a folder which the user mounts.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink::Mount;
use boxlink_protocol::os;

/// Where programs keep credentials, below a home folder.
const CREDENTIALS: [&str; 31] = [
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".composer/auth.json",
    ".config/composer/auth.json",
    ".config/containers/auth.json",
    ".config/gcloud",
    ".config/gh/hosts.yml",
    ".config/git/credentials",
    ".config/glab-cli",
    ".config/op",
    ".config/sops",
    ".docker/config.json",
    ".gem/credentials",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".local/share/opencode/auth.json",
    ".netrc",
    ".password-store",
    ".pgpass",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
];

/// Settings that are hidden only if they have a credential.
const SETTINGS: [&str; 11] = [
    ".bundle/config",
    ".cargo/config.toml",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".gradle/gradle.properties",
    ".m2/settings-security.xml",
    ".m2/settings.xml",
    ".npmrc",
    ".nuget/NuGet/NuGet.Config",
    ".pypirc",
    ".yarnrc.yml",
];

fn has_login(file: &Path) -> bool {
    let pattern = r"(?i)(password|token|_auth|secret|master|apikey)\w*\W{0,2}\s*[=:>]|key=.\w*password|://[^/\s]+@|BUNDLE_\w+__\w+: .*:";
    let words = regex::Regex::new(pattern).expect("the pattern is valid");
    os::read_text(file).is_ok_and(|text| words.is_match(&text))
}

/// The credentials that are in or around `source`: in the user's home, in another, or in a tool's folder that was moved.
fn credentials(source: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let folder_name = source.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let places = |known: &&'static str| {
        let moved = known.rsplit_once('/').filter(|(folder, _)| {
            folder.rsplit('/').next().is_some_and(|tool| folder_name.contains(tool.trim_start_matches('.')))
        });
        [
            home.map(|home| home.join(known)),
            Some(source.join(known)),
            moved.map(|(_, name)| source.join(name)),
        ]
    };
    let real = |place: Option<PathBuf>| {
        place?.canonicalize().ok().filter(|place| place.starts_with(source) || source.starts_with(place))
    };
    let settings = SETTINGS.iter().flat_map(places).filter_map(real).filter(|file| has_login(file));
    CREDENTIALS.iter().flat_map(places).filter_map(real).chain(settings).collect()
}

/// Whether `source` is nothing but credentials, or one of them.
pub fn is_credential(source: &Path, home: Option<&Path>) -> bool {
    let is_public = source.extension().is_some_and(|end| end == "pub")
        || [".ssh/known_hosts", ".ssh/config", ".aws/config"].iter().any(|name| source.ends_with(name));
    !is_public && credentials(source, home).iter().any(|place| source.starts_with(place))
}

/// The sockets that something listens on now, however deep they lie, and those at the top of `source`.
fn sockets(source: &Path) -> Vec<PathBuf> {
    let bound = os::read_text("/proc/net/unix").unwrap_or_default();
    let bound = bound.lines().filter_map(|line| Path::new(&line[line.find(" /")? + 1..]).canonicalize().ok());
    let at_top = fs::read_dir(source).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_socket = |path: &PathBuf| path.symlink_metadata().is_ok_and(|meta| meta.file_type().is_socket());
    bound.filter(|path| path.starts_with(source)).chain(at_top).filter(is_socket).collect()
}

/// What a program takes for a file with no settings.
fn blank(path: &Path) -> &'static str {
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "settings.xml" => "<settings/>\n",
        "NuGet.Config" => "<configuration/>\n",
        name if name.ends_with(".json") => "{}\n",
        _ => "",
    }
}

/// The mounts that hide them. What those show is made in `stand_ins`.
pub fn over(mounts: &[Mount], home: Option<&Path>, stand_ins: &Path) -> io::Result<Vec<Mount>> {
    let mut masks: Vec<Mount> = Vec::new();
    for mount in mounts.iter().filter(|mount| mount.source.is_dir()) {
        let mut hidden = [credentials(&mount.source, home), sockets(&mount.source)].concat();
        hidden.sort();
        for place in hidden {
            let Ok(path) = place.strip_prefix(&mount.source).map(|below| mount.path.join(below)) else {
                continue;
            };
            // What the user mounts by its own name is meant.
            if mounts.iter().any(|other| other.path == path)
                || masks.iter().any(|mask| path.starts_with(&mask.path))
            {
                continue;
            }
            let source = stand_ins.join(masks.len().to_string());
            fs::create_dir_all(stand_ins)?;
            if place.is_dir() { fs::create_dir_all(&source) } else { fs::write(&source, blank(&place)) }?;
            masks.push(Mount { path, source, writable: false });
        }
    }
    Ok(masks)
}
