//! Hides the credentials and sockets that lie inside a folder which the user mounts.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use boxlink::Mount;
use boxlink_protocol::os;
use regex::Regex;

/// Where programs keep credentials, below a home folder.
const CREDENTIALS: [&str; 32] = [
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
    ".m2/settings-security.xml",
    ".netrc",
    ".password-store",
    ".pgpass",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
];

/// Settings that are hidden only if they have a credential.
const SETTINGS: [&str; 10] = [
    ".bundle/config",
    ".cargo/config.toml",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".npmrc",
    ".nuget/NuGet/NuGet.Config",
    ".pypirc",
    ".yarnrc.yml",
];

/// A line of settings that has a credential.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?im)^.*(?:(?:password|passphrase|token|_auth|secret|api_?key)\w*\W{0,2}\s*[=:>]|key=.\w*password|://[^/\s]+@|BUNDLE_\w+__\w+: .*:).*$";
    Regex::new(pattern).expect("the pattern is valid")
});

fn has_login(file: &Path) -> bool {
    os::read_text(file).is_ok_and(|text| LOGIN.is_match(&text))
}

/// `place`, and its copies beside it, such as `settings-work.xml` and `.npmrc.bak`.
fn with_copies(place: PathBuf) -> Vec<PathBuf> {
    let stem = place.file_stem().unwrap_or_default().to_string_lossy();
    let is_copy = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.strip_prefix(&*stem).is_some_and(|rest| rest.starts_with(['.', '-', '_', '~']))
    };
    let beside = place.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    beside.map(|entry| entry.path()).filter(is_copy).chain([place.clone()]).collect()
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
        let all = place.filter(|place| place.exists()).map(with_copies).unwrap_or_default().into_iter();
        let all = all.filter_map(|place| place.canonicalize().ok());
        all.filter(|place| place.starts_with(source) || source.starts_with(place))
    };
    let settings = SETTINGS.iter().flat_map(places).flat_map(real).filter(|file| has_login(file));
    CREDENTIALS.iter().flat_map(places).flat_map(real).chain(settings).collect()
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

/// A file's settings without its logins, or else what a program takes for a file with no settings.
fn stand_in(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let text = SETTINGS.iter().any(|known| file.ends_with(known)).then(|| os::read_text(file).ok()).flatten();
    // A value that goes over several lines would be left behind.
    let by_lines =
        text.filter(|text| !["\"\"\"", "'''", "\\\n", "|\n", "<"].iter().any(|mark| text.contains(mark)));
    match by_lines {
        Some(text) => LOGIN.replace_all(&text, "").into(),
        None if name == "settings.xml" => "<settings/>\n".into(),
        None if name == "NuGet.Config" => "<configuration/>\n".into(),
        None if name.ends_with(".json") => "{}\n".into(),
        None => String::new(),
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
            if place.is_dir() { fs::create_dir_all(&source) } else { fs::write(&source, stand_in(&place)) }?;
            masks.push(Mount { path, source, writable: false });
        }
    }
    Ok(masks)
}
