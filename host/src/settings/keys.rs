//! The table of keys.

use std::time::Duration;

use super::values::{choice, mebibytes, parse_duration, path, url};
use super::{KeyFingerprint, Settings, Value};
use crate::{Error, Result};

type Parsed = std::result::Result<(), String>;

/// How a key's text becomes part of [`Settings`].
#[derive(Debug)]
enum Store {
    One(fn(&mut Settings, &str) -> Parsed),
    List(fn(&mut Settings, &[String]) -> Parsed),
}

/// A key that can be set.
#[derive(Debug)]
pub struct Key {
    /// Its dotted name.
    pub name: &'static str,
    /// What it does.
    pub help: &'static str,
    default: &'static [&'static str],
    store: Store,
}

fn each<T>(
    items: &[String],
    parse: fn(&str) -> std::result::Result<T, String>,
) -> std::result::Result<Vec<T>, String> {
    items.iter().map(|item| parse(item)).collect()
}

fn keepalive(text: &str) -> std::result::Result<Duration, String> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    Some(parse_duration(text)?)
        .filter(|time| allowed.contains(time))
        .ok_or_else(|| "expected 50ms to 1h".into())
}

impl Key {
    /// Every key.
    pub const ALL: &[Self] = &[
        Self {
            name: "git.land_limit",
            help: "the most, in MiB, that one fetch of a box's new commits may take",
            default: &["1024"],
            store: Store::One(|all, text| mebibytes(text).map(|value| all.land_limit = value)),
        },
        Self {
            name: "github.access",
            help: "off, read or push; any but off puts gh and GitHub's host keys in the box",
            default: &["off"],
            store: Store::One(|all, text| choice(text).map(|value| all.github_access = value)),
        },
        Self {
            name: "guest.dir",
            help: "the folder that holds boxlink-guest, if it is not beside boxlink",
            default: &[],
            store: Store::One(|all, text| path(text).map(|value| all.guest_dir = Some(value))),
        },
        Self {
            name: "image.engine",
            help: "podman or docker, for --image; by default the first that is installed",
            default: &[],
            store: Store::One(|all, text| choice(text).map(|value| all.image_engine = Some(value))),
        },
        Self {
            name: "link.keepalive",
            help: "how often an idle link is checked; three times this in silence means that it broke",
            default: &["5s"],
            store: Store::One(|all, text| keepalive(text).map(|value| all.keepalive = value)),
        },
        Self {
            name: "link.resume_timeout",
            help: "how long calls wait for a broken link to return",
            default: &["2m"],
            store: Store::One(|all, text| parse_duration(text).map(|value| all.resume_timeout = value)),
        },
        Self {
            name: "ssh.agent",
            help: "off, sign (git signatures only) or on (also logins to ssh.hosts)",
            default: &["off"],
            store: Store::One(|all, text| choice(text).map(|value| all.ssh_agent = value)),
        },
        Self {
            name: "ssh.agent_socket",
            help: "the agent to use, instead of that of the command that granted access",
            default: &[],
            store: Store::One(|all, text| path(text).map(|value| all.ssh_agent_socket = Some(value))),
        },
        Self {
            name: "ssh.hosts",
            help: "the servers that a box may log in to, as HOST or HOST:PORT",
            default: &["github.com"],
            store: Store::List(|all, items| each(items, str::parse).map(|value| all.ssh_hosts = value)),
        },
        Self {
            name: "ssh.keys",
            help: "the only keys that a box may see and use, by fingerprint; empty means all",
            default: &[],
            store: Store::List(|all, items| each(items, str::parse).map(|value| all.ssh_keys = value)),
        },
        Self {
            name: "ssh.known_hosts",
            help: "the files that say which keys the servers in ssh.hosts have",
            default: &["~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"],
            store: Store::List(|all, items| each(items, path).map(|value| all.ssh_known_hosts = value)),
        },
        Self {
            name: "tools.gh.sha256",
            help: "the digest of the archive at tools.gh.url, if it is not the pinned one",
            default: &[],
            store: Store::One(|all, text| Ok(text.parse().map(|value| all.gh_sha256 = Some(value))?)),
        },
        Self {
            name: "tools.gh.url",
            help: "a mirror of gh's release archive; {arch} stands for amd64 or arm64",
            default: &[],
            store: Store::One(|all, text| url(text).map(|value| all.gh_url = Some(value))),
        },
    ];

    /// The key of this name, in any letter case. The error names the nearest.
    pub fn find(name: &str) -> Result<&'static Self> {
        Self::ALL.iter().find(|key| key.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let shown = format!("{name:.80}");
            let likeness =
                |key: &&Self| strsim::normalized_damerau_levenshtein(key.name, &shown.to_lowercase());
            let nearest = Self::ALL
                .iter()
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
                .map_or("", |key| key.name);
            Error::usage(format_args!("there is no setting {shown}; did you mean {nearest}?"))
        })
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.store, Store::List(_))
    }

    pub(super) fn default(&self) -> Vec<String> {
        self.default.iter().map(|&item| item.into()).collect()
    }

    pub(super) fn value(&self, items: Vec<String>) -> Value {
        if self.is_list() { Value::List(items) } else { Value::One(items.into_iter().next()) }
    }

    /// Trims the items, and splits those of a list at commas.
    pub(super) fn tidy(&self, items: &[String]) -> Vec<String> {
        let pieces = items.iter().flat_map(|item| item.split(|c| c == ',' && self.is_list())).map(str::trim);
        pieces.filter(|piece| !piece.is_empty() || !self.is_list()).map(Into::into).collect()
    }

    pub(super) fn store(&self, settings: &mut Settings, items: &[String]) -> Result<()> {
        let stored = match (&self.store, items) {
            (Store::List(store), _) => store(settings, items),
            (Store::One(store), [text]) => store(settings, text),
            (Store::One(_), _) => Err("expected exactly one value".into()),
        };
        stored.map_err(|why| {
            Error::usage(format_args!("{} cannot be {:.80?}: {why}", self.name, items.join(", ")))
        })
    }

    /// Turns what was typed after `config set` into what is stored, and checks it.
    pub(crate) fn prepare(&self, typed: &[String]) -> Result<Vec<String>> {
        let as_array = |text: &String| text.parse::<toml_edit::Value>().ok().filter(|value| value.is_array());
        let typed = match typed {
            [text] if self.is_list() => as_array(text).and_then(|value| super::file::items(&value)),
            _ => None,
        }
        .unwrap_or_else(|| typed.to_vec());
        let mut items = self.tidy(&typed);
        if self.name == "ssh.keys" {
            items.iter_mut().for_each(|item| *item = key_in_file(item).unwrap_or_else(|| item.clone()));
        }
        self.store(&mut Settings::default(), &items).map(|()| items)
    }
}

/// The fingerprint of the key whose file is `name`. Only ever the `.pub` half is read.
fn key_in_file(name: &str) -> Option<String> {
    let public = format!("{}.pub", name.strip_suffix(".pub").unwrap_or(name));
    let line = std::fs::read_to_string(path(&public).unwrap_or(public.into())).ok()?;
    line.trim_start_matches('\u{feff}').parse::<KeyFingerprint>().ok().map(|key| key.to_string())
}
