//! A credential that the user chose to leave in the box, and the files that make git, gh and ssh use it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use boxlink_protocol::message::access::Held;
use boxlink_protocol::os::{if_present, replace_file};

const FOLDER: &str = "held";
const KEY: &str = "key";
const KNOWN_HOSTS: &str = "known_hosts";
const GH_HOSTS: &str = "hosts.yml";
const GIT_CONFIG: &str = "gitconfig";

pub fn git_config(guest: &Path) -> PathBuf {
    guest.join(FOLDER).join(GIT_CONFIG)
}

/// What `GH_CONFIG_DIR` is to be, if the box holds a token.
pub fn gh_folder(guest: &Path) -> Option<PathBuf> {
    Some(guest.join(FOLDER)).filter(|folder| folder.join(GH_HOSTS).exists())
}

/// What ssh is to be told, if the box holds a key.
pub fn ssh_options(guest: &Path) -> Vec<String> {
    let folder = guest.join(FOLDER).to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
    let options = [
        // ssh expands `%` in this one alone.
        format!("-oIdentityFile=\"{}/{KEY}\"", folder.replace('%', "%%")),
        format!("-oGlobalKnownHostsFile=\"{folder}/{KNOWN_HOSTS}\""),
    ];
    if guest.join(FOLDER).join(KEY).exists() { options.into() } else { Vec::new() }
}

pub fn write(guest: &Path, held: &Held) -> io::Result<()> {
    let folder = guest.join(FOLDER);
    let files = match held {
        Held::Unchanged => return Ok(()),
        Held::Nothing => Vec::new(),
        Held::Token { server, user, token } => {
            let name = server.split(':').next().unwrap_or(server);
            let helper = format!(
                "!f() {{ test $1 != get || cat \\\"${}/{FOLDER}/login\\\"; }}; f",
                crate::folder::VARIABLE
            );
            let git = format!(
                "[credential \"https://{server}\"]\n\thelper =\n\thelper = \"{helper}\"\n\
                 [url \"https://{server}/\"]\n\tinsteadOf = git@{name}:\n\tinsteadOf = ssh://git@{name}/\n"
            );
            vec![
                ("login", format!("username={user}\npassword={token}\n")),
                (GH_HOSTS, format!("{server:?}:\n  oauth_token: {token:?}\n  user: {user:?}\n")),
                // Without this, gh asks the forge about the account in order to rewrite its own files.
                ("config.yml", "version: \"1\"\n".into()),
                (GIT_CONFIG, git),
            ]
        }
        Held::Key { key, known_hosts } => {
            let path = super::files::quoted(folder.join(KEY));
            let git =
                format!("[gpg]\n\tformat = ssh\n[user]\n\tsigningkey = {path}\n[commit]\n\tgpgsign = true\n");
            vec![(KEY, key.clone()), (KNOWN_HOSTS, known_hosts.clone()), (GIT_CONFIG, git)]
        }
    };
    for old in if_present(fs::read_dir(&folder))?.into_iter().flatten() {
        let old = old?;
        if files.iter().all(|(name, _)| old.file_name() != *name) {
            fs::remove_file(old.path()).or_else(|_| fs::remove_dir_all(old.path()))?;
        }
    }
    files.iter().try_for_each(|(name, content)| {
        // git gives up on a configuration that it cannot read, whoever runs it.
        let mode = if *name == GIT_CONFIG { 0o644 } else { 0o600 };
        fs::create_dir_all(&folder).and_then(|()| replace_file(&folder.join(name), content.as_bytes(), mode))
    })
}
