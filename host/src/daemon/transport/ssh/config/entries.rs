//! Collects the entries of `ssh_config` files that apply to one host.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use boxlink::SshTarget;
use boxlink_protocol::os;

use super::{Error, Local, Problem, syntax};
use crate::daemon::known_hosts::matches_patterns;

const SYSTEM_FOLDER: &str = "/etc/ssh";

/// The same as OpenSSH's.
const MAX_INCLUDE_DEPTH: usize = 16;

/// The keywords that boxlink acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    CertificateFile,
    ConnectTimeout,
    GlobalKnownHostsFile,
    HostKeyAlias,
    HostName,
    IdentitiesOnly,
    IdentityAgent,
    IdentityFile,
    Port,
    ProxyCommand,
    ProxyJump,
    User,
    UserKnownHostsFile,
}

impl Key {
    fn named(keyword: &str) -> Option<Self> {
        Some(match keyword {
            "certificatefile" => Self::CertificateFile,
            "connecttimeout" => Self::ConnectTimeout,
            "globalknownhostsfile" => Self::GlobalKnownHostsFile,
            "hostkeyalias" => Self::HostKeyAlias,
            "hostname" => Self::HostName,
            "identitiesonly" => Self::IdentitiesOnly,
            "identityagent" => Self::IdentityAgent,
            "identityfile" => Self::IdentityFile,
            "port" => Self::Port,
            "proxycommand" => Self::ProxyCommand,
            "proxyjump" => Self::ProxyJump,
            "user" => Self::User,
            "userknownhostsfile" => Self::UserKnownHostsFile,
            _ => return None,
        })
    }
}

/// One word of an entry, and where it was written.
#[derive(Debug)]
pub struct Value {
    pub text: String,
    place: String,
}

impl Value {
    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Error> {
        read(&self.text).map_err(|problem| Error { place: self.place.clone(), problem })
    }
}

/// Whether a block is for this host. Of several conditions, the least one holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    No,
    /// It depends on this `Match` criterion.
    Perhaps(String),
    Yes,
}

impl From<bool> for Applies {
    fn from(applies: bool) -> Self {
        if applies { Self::Yes } else { Self::No }
    }
}

pub struct Entries<'a> {
    target: &'a SshTarget,
    local: &'a Local,
    values: BTreeMap<Key, Vec<Value>>,
    /// `Match final` asks for a second reading, in which `Host` sees the real host name.
    wants_final: bool,
    is_final: bool,
}

impl<'a> Entries<'a> {
    pub fn collect(target: &'a SshTarget, local: &'a Local) -> Result<Self, Error> {
        let mut entries =
            Self { target, local, values: BTreeMap::new(), wants_final: false, is_final: false };
        // What the address says comes first, so it wins.
        let given = [(Key::User, target.user.clone()), (Key::Port, target.port.map(|port| port.to_string()))];
        for (key, text) in given {
            entries.values.extend(text.map(|text| (key, vec![Value { text, place: target.to_string() }])));
        }
        entries.read_all()?;
        if entries.wants_final {
            entries.is_final = true;
            entries.read_all()?;
        }
        Ok(entries)
    }

    pub fn all(&self, key: Key) -> &[Value] {
        self.values.get(&key).map_or(&[], Vec::as_slice)
    }

    pub fn first(&self, key: Key) -> Option<&Value> {
        self.all(key).first()
    }

    pub fn host(&self) -> Result<String, Error> {
        let alias =
            |letter| if letter == 'h' { Ok(self.target.host.clone()) } else { Err(Problem::Token(letter)) };
        let named = self.first(Key::HostName).map(|name| name.read(|name| syntax::expand(name, None, alias)));
        Ok(named.transpose()?.as_ref().unwrap_or(&self.target.host).to_ascii_lowercase())
    }

    pub fn user(&self) -> &str {
        self.first(Key::User).map_or(&self.local.user, |user| &user.text)
    }

    fn read_all(&mut self) -> Result<(), Error> {
        let (own, system) = (self.local.home.join(".ssh"), Path::new(SYSTEM_FOLDER));
        self.read_file(&own.join("config"), &own, &Applies::Yes, 0)?;
        self.read_file(&system.join("ssh_config"), system, &Applies::Yes, 0)
    }

    /// `base` is what an `Include` is relative to, and `outer` is the block that included this file.
    fn read_file(&mut self, path: &Path, base: &Path, outer: &Applies, depth: usize) -> Result<(), Error> {
        let text = load(path).map_err(|problem| Error { place: path.display().to_string(), problem })?;
        let mut applies = outer.clone();
        for (number, line) in (1..).zip(text.lines()) {
            let Some((keyword, rest)) = syntax::keyword(line) else { continue };
            let place = || format!("{} line {number}", path.display());
            let here = |problem| Error { place: place(), problem };
            let words = || syntax::words(rest).map_err(here);
            match (keyword.as_str(), Key::named(&keyword)) {
                ("host", _) => {
                    let name = if self.is_final { self.host()? } else { self.target.host.clone() };
                    applies = outer
                        .clone()
                        .min(matches_patterns(words()?.iter().map(String::as_str), &name).into());
                }
                ("match", _) => {
                    applies = outer.clone().min(self.judge(&words()?, &self.host()?).map_err(here)?)
                }
                _ if applies == Applies::No => {}
                ("include", _) if depth == MAX_INCLUDE_DEPTH => return Err(here(Problem::IncludeLoop)),
                ("include", _) => {
                    for pattern in words()? {
                        let (folder, pattern) = pattern
                            .strip_prefix("~/")
                            .map_or((base, &*pattern), |rest| (&self.local.home, rest));
                        let pattern =
                            Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
                        let options = glob::MatchOptions {
                            require_literal_leading_dot: true,
                            ..glob::MatchOptions::new()
                        };
                        let files = glob::glob_with(&pattern.to_string_lossy(), options);
                        for file in files.map_err(|_| here(Problem::Expected("a file pattern")))?.flatten() {
                            self.read_file(&file, base, &applies, depth + 1)?;
                        }
                    }
                }
                (_, Some(key)) if !self.is_settled(key) => {
                    if let Applies::Perhaps(criterion) = applies {
                        return Err(here(Problem::Undecided(criterion)));
                    }
                    // A command keeps its quotes, which are for the shell.
                    let words = if key == Key::ProxyCommand { vec![rest.into()] } else { words()? };
                    let values = words.into_iter().map(|text| Value { text, place: place() });
                    self.values.entry(key).or_default().extend(values);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The first value wins, except that files of keys add up. The two kinds of proxy count as one keyword.
    fn is_settled(&self, key: Key) -> bool {
        match key {
            Key::IdentityFile | Key::CertificateFile => false,
            Key::ProxyCommand | Key::ProxyJump => {
                self.first(Key::ProxyCommand).or(self.first(Key::ProxyJump)).is_some()
            }
            _ => self.values.contains_key(&key),
        }
    }

    fn judge(&mut self, criteria: &[String], host: &str) -> Result<Applies, Problem> {
        let (mut applies, mut words) = (Applies::Yes, criteria.iter());
        while let Some(word) = words.next() {
            let (criterion, attached) =
                word.split_once('=').map_or((&**word, None), |(name, rest)| (name, Some(rest)));
            let (is_negated, criterion) =
                (criterion.starts_with('!'), criterion.trim_start_matches('!').to_ascii_lowercase());
            self.wants_final |= criterion == "final" && !is_negated;
            let mut fits = |name: &str| {
                let patterns =
                    attached.or_else(|| words.next().map(String::as_str)).ok_or(Problem::NoValue)?;
                Ok(matches_patterns(patterns.split(','), name))
            };
            let holds = match criterion.as_str() {
                "all" => true,
                "final" | "canonical" => self.is_final,
                "host" => fits(host)?,
                "originalhost" => fits(&self.target.host)?,
                "user" => fits(self.user())?,
                "localuser" => fits(&self.local.user)?,
                _ => {
                    fits("")?;
                    applies = applies.min(Applies::Perhaps(criterion));
                    continue;
                }
            };
            applies = applies.min((holds != is_negated).into());
        }
        Ok(applies)
    }
}

/// A file that is not there is empty. One that others can write could make us run their `ProxyCommand`.
fn load(path: &Path) -> Result<String, Problem> {
    let unreadable = |error: io::Error| Problem::Unreadable(os::reason(&error));
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        opened => opened.map_err(unreadable)?,
    };
    let (about, mut bytes) = (file.metadata().map_err(unreadable)?, Vec::new());
    if about.is_file() {
        let is_ours =
            path.starts_with(SYSTEM_FOLDER) || [0, nix::unistd::getuid().as_raw()].contains(&about.uid());
        if !is_ours || about.mode() & 0o002 != 0 {
            return Err(Problem::Exposed);
        }
        file.read_to_end(&mut bytes).map_err(unreadable)?;
    }
    os::text_of(&bytes).map_err(unreadable)
}
