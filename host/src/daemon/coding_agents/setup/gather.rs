//! Collects the files that a box is to have, and notes what it will not.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use boxlink::Result;
use boxlink::agents::Mode;
use boxlink::agents::document::Format;
use boxlink::agents::providers::LentKey;
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;
use serde_json::Value;
use walkdir::WalkDir;

use super::merge::with_status;
use super::places::Places;
use super::redact;
use crate::daemon::coding_agents::needs::Needs;
use crate::daemon::credentials::SHORTEST_SECRET;
use crate::daemon::workspace::secrets;

const MAX_FILES: usize = 100_000;
const MAX_FILE_SIZE: u64 = 256 << 20;

/// Files below the top of a set-up folder that are read field by field too, by the ends of their names.
const MANIFESTS: [&str; 4] = ["-extension.json", "marketplace.json", "mcp.json", "plugin.json"];

pub enum Content {
    /// A file of the host's, which is read only if it has changed.
    File {
        host: PathBuf,
        meta: Metadata,
        has_settings: bool,
    },
    Link(PathBuf),
    /// Configuration or instructions that boxlink has added to.
    Made(String),
}

pub struct Gatherer<'a> {
    pub needs: &'a Needs,
    pub places: Places,
    pub box_id: Token,
    /// The keys that are lent, which must be in no file.
    pub keys: Vec<String>,
    /// By their paths from the box's home.
    pub files: BTreeMap<PathBuf, Content>,
    /// By their paths from the top of the checkout.
    pub in_checkout: BTreeMap<PathBuf, Content>,
    /// The fields of each file that hold the user's rules, or null for a whole file or folder.
    pub rules: BTreeMap<PathBuf, Value>,
    pub notes: Vec<String>,
}

impl<'a> Gatherer<'a> {
    pub fn new(needs: &'a Needs, places: Places, box_id: Token) -> Self {
        let keys = needs.keys().filter_map(|(_, found)| match &found.key {
            Some(LentKey::Value(key)) if key.len() >= SHORTEST_SECRET => Some(key.clone()),
            _ => None,
        });
        let agent = &needs.setup.agent;
        let whole = agent.rules.iter().filter(|name| !name.contains('#'));
        Self {
            needs,
            places,
            box_id,
            keys: keys.collect(),
            files: BTreeMap::new(),
            in_checkout: BTreeMap::new(),
            rules: whole.map(|name| (agent.path(name), Value::Null)).collect(),
            notes: Vec::new(),
        }
    }

    pub fn leave_out(&mut self, host: &Path, why: impl std::fmt::Display) {
        self.notes.push(format!("left out {}: {why}", self.places.shown(host)));
    }

    /// What each start puts back in this file, whatever the box did: some fields, or the whole of it.
    pub fn rules_in(&self, path: &Path) -> Option<Value> {
        self.rules.iter().find(|(start, _)| path.starts_with(start)).map(|(_, rules)| rules.clone())
    }

    pub fn carry_all(&mut self, mode: &Mode, status: &str) -> Result<()> {
        let setup = &self.needs.setup;
        for (_, place) in
            setup.moved().filter(|(usual, place)| usual.starts_with(&setup.agent.folder) && !place.exists())
        {
            self.leave_out(&place, "a variable of yours names it, but it does not exist");
        }
        for path in setup.agent.setup.iter().map(|name| setup.agent.path(name)) {
            let host = setup.on_host(&path);
            self.carry(&host, &path);
            self.follow_imports(&host, &path, 0);
        }
        let exists = |name: &&String| setup.on_host(&setup.agent.path(name)).is_file();
        let instructions =
            setup.agent.instructions_order.iter().find(exists).or(setup.agent.instructions.as_ref());
        if let Some(path) = instructions.map(|name| setup.agent.path(name)) {
            let host = setup.on_host(&path);
            self.follow_imports(&host, &path, 0);
            let own = os::if_present(os::read_text(&host))
                .map_err(|error| self.leave_out(&host, os::reason(&error)));
            let (own, note) = self.clean_text(&host, own.ok().flatten().unwrap_or_default());
            self.notes.extend(note);
            self.files.insert(path, Content::Made(with_status(&own, status)));
        }
        self.make_config(mode)?;
        let omitted: Vec<_> = setup.agent.omit.iter().map(|name| setup.agent.path(name)).collect();
        self.files.retain(|path, _| !omitted.iter().any(|start| path.starts_with(start)));
        Ok(())
    }

    /// Takes a file or a folder, if it exists.
    pub fn carry(&mut self, host: &Path, path: &Path) {
        self.walk(host, path, true);
    }

    /// People link their own files in from elsewhere. A link deeper down may be a stranger's, and lead to anything.
    fn walk(&mut self, top: &Path, top_in_box: &Path, is_users: bool) {
        for entry in WalkDir::new(top).into_iter().filter_entry(|entry| entry.file_name() != ".git") {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error)
                    if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                Err(error) => {
                    self.leave_out(error.path().unwrap_or(top), "it cannot be read");
                    continue;
                }
            };
            let (host, below) = (entry.path(), entry.path().strip_prefix(top).unwrap_or(Path::new("")));
            let path: PathBuf = top_in_box.join(below).components().collect();
            if self.files.len() >= MAX_FILES {
                return self.leave_out(top, format_args!("the set-up has over {MAX_FILES} files"));
            } else if entry.depth() == 0 || !entry.path_is_symlink() {
                self.take(host, path, is_users && entry.depth() <= 1);
                continue;
            }
            let target = host.read_link().unwrap_or_default();
            let leads_to = os::tidied(&host.parent().unwrap_or(top).join(&target));
            // As dotfile managers make them.
            let is_mirrored = leads_to.ends_with(Path::new(top.file_name().unwrap_or_default()).join(below));
            if target.is_relative() && leads_to.starts_with(top) {
                self.files.insert(path, Content::Link(target));
            } else if is_users && (entry.depth() == 1 || is_mirrored) {
                self.walk(host, &path, false);
            } else {
                self.leave_out(host, "it is a link out of its folder");
            }
        }
    }

    fn take(&mut self, host: &Path, path: PathBuf, is_top: bool) {
        let Some(meta) = host.metadata().ok().filter(Metadata::is_file) else { return };
        if path.to_str().is_none() {
            self.leave_out(host, "its name is not UTF-8");
        } else if meta.len() > MAX_FILE_SIZE {
            self.leave_out(host, format_args!("it is over {} MiB", MAX_FILE_SIZE >> 20));
        } else {
            let has_settings = is_top || MANIFESTS.iter().any(|end| path.to_string_lossy().ends_with(end));
            self.files.entry(path).or_insert(Content::File { host: host.into(), meta, has_settings });
        }
    }

    /// What the box gets of a file, if anything, and what the user is to be told of it.
    pub fn read(&self, host: &Path, has_settings: bool) -> (Option<Vec<u8>>, Option<String>) {
        let left_out = |why: &str| (None, Some(format!("left out {}: {why}", self.places.shown(host))));
        let real = host.canonicalize().unwrap_or_default();
        let is_login = self
            .needs
            .setup
            .agent
            .logins
            .iter()
            .any(|name| real.ends_with(self.needs.setup.agent.path(name)));
        if is_login || [host, &real].iter().any(|path| secrets::by_name(path.as_os_str().as_encoded_bytes()))
        {
            return left_out("it looks like a login");
        }
        let mut text = match fs::read(host).map(String::from_utf8) {
            Ok(Ok(text)) => text,
            Ok(Err(binary))
                if self
                    .keys
                    .iter()
                    .any(|key| memchr::memmem::find(binary.as_bytes(), key.as_bytes()).is_some()) =>
            {
                return left_out("it holds your key");
            }
            Ok(Err(binary)) => return (Some(binary.into_bytes()), None),
            Err(error) => return left_out(&os::reason(&error)),
        };
        let mut notes = Vec::new();
        if let Some(format) = Format::of(host).filter(|_| has_settings)
            && let Ok(mut value) = format.parse(text.trim_start_matches('\u{feff}'))
        {
            notes = self.remove_secrets(host, &mut value);
            text = Some(&value)
                .filter(|_| !notes.is_empty())
                .map_or(text, |value| format.print(value).unwrap_or_default());
        }
        let (text, note) = self.clean_text(host, text);
        (Some(text.into()), notes.into_iter().chain(note).next())
    }

    fn clean_text(&self, host: &Path, text: String) -> (String, Option<String>) {
        let clean = redact::tokens(text.as_bytes(), &self.keys)
            .map(|clean| String::from_utf8_lossy(&clean).into_owned());
        let note = clean
            .as_ref()
            .map(|_| format!("left out a secret that is written in {}", self.places.shown(host)));
        (self.places.rewrite(&clean.unwrap_or(text)), note)
    }
}
