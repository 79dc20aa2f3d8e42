//! What a box was last given of the user's set-up, so that a start sends only what the user has changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use boxlink::Result;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::sync::{Kind, Version};
use serde::{Deserialize, Serialize};

use super::gather::{Content, Gatherer};
use super::merge::Update;
use crate::daemon::stored;

/// A file that changed this recently could change again without its time doing so.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// A digest of what decides how files are rewritten.
    rules: String,
    /// A digest of the notes that the user was shown.
    pub notes: String,
    files: Files,
    #[serde(default)]
    in_checkout: Files,
}

type Files = BTreeMap<String, Sent>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Sent {
    /// Changes whenever the host's file does.
    signature: Option<String>,
    /// Its kind, size and digest, unless it was left out.
    content: Option<(Kind, u64, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// The whole text of one that boxlink made, for merging.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

impl Sent {
    fn version(&self) -> Option<Version> {
        let (kind, size, digest) = self.content.as_ref()?;
        Some(Version { kind: *kind, size: *size, digest: digest.parse().ok()? })
    }
}

fn file_of(folder: &Path, agent: &str) -> PathBuf {
    folder.join(format!("setup-{agent}.json"))
}

/// The paths, from the box's home, of the files that boxlink wrote there and that hold for that box alone.
pub fn files_made_for(folder: &Path, agent: &str) -> Result<BTreeSet<PathBuf>> {
    let files = Manifest::load(folder, agent)?.files.into_iter();
    Ok(files.filter(|(_, sent)| sent.text.is_some()).map(|(path, _)| path.into()).collect())
}

impl Manifest {
    pub fn load(folder: &Path, agent: &str) -> Result<Self> {
        stored::read(&file_of(folder, agent)).map(Option::unwrap_or_default)
    }

    pub fn save(&self, folder: &Path, agent: &str) -> Result<()> {
        stored::write(&file_of(folder, agent), self)
    }

    /// Writes each file to send below the stage of the home or the checkout. Returns the next manifest, and what leads to it.
    pub fn compare(
        &self,
        gatherer: &mut Gatherer<'_>,
        stages: &[PathBuf; 2],
    ) -> io::Result<(Self, [Vec<Update>; 2])> {
        let rules = Digest::of(format!("{:?}{:?}", gatherer.places, gatherer.keys)).to_string();
        let (home, checkout) =
            (std::mem::take(&mut gatherer.files), std::mem::take(&mut gatherer.in_checkout));
        let (files, for_home) = compare(&self.files, home, self.rules == rules, gatherer, &stages[0])?;
        let (in_checkout, for_checkout) =
            compare(&self.in_checkout, checkout, self.rules == rules, gatherer, &stages[1])?;
        Ok((Self { rules, notes: String::new(), files, in_checkout }, [for_home, for_checkout]))
    }
}

fn compare(
    before: &Files,
    now: BTreeMap<PathBuf, Content>,
    has_same_rules: bool,
    gatherer: &mut Gatherer<'_>,
    stage: &Path,
) -> io::Result<(Files, Vec<Update>)> {
    let (mut next, mut updates) = (Files::new(), Vec::new());
    for (path, content) in now {
        let name = path.display().to_string();
        let (old, rules) = (before.get(&name), gatherer.rules_in(&path));
        let (mut sent, kind, bytes) = match content {
            Content::Made(text) => {
                (Sent { text: Some(text.clone()), ..Sent::default() }, Kind::File, Some(text.into()))
            }
            Content::Link(target) => {
                (Sent::default(), Kind::Link, Some(target.into_os_string().into_encoded_bytes()))
            }
            Content::File { host, meta, has_settings } => {
                let has_settled =
                    meta.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SETTLING));
                let signature = has_settled
                    .then(|| format!("{} {} {}.{}", meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()));
                if let Some(old) = old.filter(|old| {
                    has_same_rules && rules.is_none() && signature.is_some() && old.signature == signature
                }) {
                    gatherer.notes.extend(old.note.clone());
                    next.insert(name, old.clone());
                    continue;
                }
                let (bytes, note) = gatherer.read(&host, has_settings);
                gatherer.notes.extend(note.clone());
                let kind = if meta.mode() & 0o100 == 0 { Kind::File } else { Kind::Executable };
                (Sent { signature, note, ..Sent::default() }, kind, bytes)
            }
        };
        sent.content = bytes.as_ref().map(|bytes| (kind, bytes.len() as u64, Digest::of(bytes).to_string()));
        if sent.content != old.and_then(|old| old.content.clone()) || (rules.is_some() && bytes.is_some()) {
            bytes.map_or(Ok(()), |bytes| write(&stage.join(&path), kind, &bytes))?;
            updates.push(Update { rules, ..update(path, old, Some(&sent)) });
        }
        next.insert(name, sent);
    }
    let removed = before.iter().filter(|(name, sent)| sent.content.is_some() && !next.contains_key(*name));
    updates.extend(removed.map(|(name, sent)| update(name.into(), Some(sent), None)));
    Ok((next, updates))
}

fn update(path: PathBuf, old: Option<&Sent>, new: Option<&Sent>) -> Update {
    Update {
        path,
        old: old.and_then(Sent::version),
        new: new.and_then(Sent::version),
        old_text: old.and_then(|old| old.text.clone()),
        new_text: new.and_then(|new| new.text.clone()),
        rules: None,
    }
}

pub fn write(staged: &Path, kind: Kind, bytes: &[u8]) -> io::Result<()> {
    staged.parent().map_or(Ok(()), fs::create_dir_all)?;
    if kind == Kind::Link {
        return symlink(boxlink::OsBytes(bytes.into()).as_path(), staged);
    }
    fs::write(staged, bytes)?;
    if kind == Kind::Executable {
        fs::set_permissions(staged, fs::Permissions::from_mode(0o755))
    } else {
        Ok(())
    }
}
