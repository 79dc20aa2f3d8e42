//! The variables that a command starts with: the image's own, its user's, then the host's.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::account::Account;
use crate::folder::Folder;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Variables about the shell or connection that started the guest, which no command shares.
const OUR_OWN: [&str; 8] = ["TERM", "PWD", "OLDPWD", "SHLVL", "_", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY"];

/// For a terminal that the box has no description of.
const FALLBACK_TERM: &str = "xterm-256color";

const TERMINFO_FOLDERS: [&str; 4] =
    ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo"];

#[derive(Debug, Clone)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// The guest's own variables, which are the image's, with what boxlink adds.
    pub fn of_guest(folder: &Folder, started_by_kernel: bool) -> Self {
        let mut environment = Self(BTreeMap::new());
        if let Ok(account) = Account::find(&geteuid().to_string()) {
            environment.log_in(&account);
        }
        // The kernel gives its init a home of `/`, whatever root's really is.
        let inherited =
            |name: &OsString| !(OUR_OWN.iter().any(|own| name == own) || started_by_kernel && name == "HOME");
        environment.0.extend(env::vars_os().filter(|(name, _)| inherited(name)));
        let mut path = folder.bin().into_os_string();
        path.extend([":".as_ref(), environment.get("PATH").unwrap_or(DEFAULT_PATH.as_ref())]);
        environment.set("PATH", path);
        environment
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        env::split_paths(self.get("PATH").unwrap_or(DEFAULT_PATH.as_ref()))
    }

    /// `PATH` without the guest's own folder.
    pub fn image_path(&self) -> Vec<PathBuf> {
        self.path().skip(1).collect()
    }

    pub fn log_in(&mut self, account: &Account) {
        self.set("HOME", &account.home);
        self.set("SHELL", &account.shell);
        for variable in ["USER", "LOGNAME"] {
            self.0.remove(OsStr::new(variable));
            self.0.extend(account.name.as_ref().map(|name| (variable.into(), name.into())));
        }
    }

    /// Describes the host's terminal in terms that the box's programs will understand.
    pub fn describe_terminal(&mut self, name: &str) {
        let own = self.get("HOME").map(|home| Path::new(home).join(".terminfo"));
        let folders =
            TERMINFO_FOLDERS.iter().map(PathBuf::from).chain(own).chain(self.get("TERMINFO").map(Into::into));
        let described = name.get(..1).is_some_and(|initial| {
            folders.into_iter().any(|folder| folder.join(initial).join(name).is_file()) || name == "dumb"
        });
        self.set("TERM", if described { name } else { FALLBACK_TERM });
        // The host's own locale is unlikely to be installed, and this one is built into the C library.
        if ["LC_ALL", "LC_CTYPE", "LANG"].iter().all(|name| self.get(name).is_none()) {
            self.set("LANG", "C.UTF-8");
        }
    }
}
