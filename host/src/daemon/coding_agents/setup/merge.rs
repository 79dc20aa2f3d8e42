//! Makes the user's changes to the set-up in a box, and keeps what has changed there.

use std::path::{Path, PathBuf};

use boxlink::agents::document::{self, Format, Lists};
use boxlink::{Error, Result};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::sync::{Change, Kind, NOT_TO_UNDO, Seen, Version};

use serde_json::Value;

use super::manifest;
use crate::daemon::boxes::Managed;
use crate::daemon::sync::end::{self, End, InBox};
use crate::daemon::sync::on_host;

const STATUS_START: &str = "<!-- boxlink -->\n";
const STATUS_END: &str = "<!-- end boxlink -->\n";

/// Added to the name of the box's version of a file that the user has changed too.
const SET_ASIDE: &str = "from-box";

/// The most that is read of a box's files in order to merge them or set them aside.
const MAX_FETCHED: u64 = 32 << 20;

/// A folder of the box's that files go to.
pub struct Root {
    in_box: PathBuf,
    /// Comes before a path in a message.
    shown: &'static str,
    /// Where the host has the new files.
    pub stage: PathBuf,
}

impl Root {
    pub fn home(scratch: &Path) -> Self {
        Self { in_box: ".".into(), shown: "~/", stage: scratch.join("home") }
    }

    pub fn checkout(scratch: &Path, workspace: &Path) -> Self {
        Self { in_box: workspace.into(), shown: "", stage: scratch.join("checkout") }
    }
}

/// One file that the user has added, changed or removed, or that has their rules.
pub struct Update {
    /// From the root. The new content is at the same path in the stage.
    pub path: PathBuf,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// Only a file that boxlink made has its text kept.
    pub old_text: Option<String>,
    pub new_text: Option<String>,
    /// The fields that the box's version must have too. Null stands for the whole file.
    pub rules: Option<Value>,
}

/// The instructions with what the box may do at their end.
pub fn with_status(own: &str, status: &str) -> String {
    let line_end = if own.is_empty() || own.ends_with('\n') { "" } else { "\n" };
    format!("{own}{line_end}{STATUS_START}{status}{STATUS_END}")
}

/// The user's part of the instructions, and boxlink's.
fn split_status(text: &str) -> (String, Option<&str>) {
    let parts =
        text.split_once(STATUS_START).and_then(|(before, rest)| Some((before, rest.split_once(STATUS_END)?)));
    parts.map_or((text.into(), None), |(before, (status, after))| (format!("{before}{after}"), Some(status)))
}

impl Update {
    /// Both sides' changes in one text, if they can be had.
    fn merged(&self, inside: &str) -> Option<String> {
        if let Some(format) =
            Format::of(&self.path).filter(|_| self.old_text.is_some() || self.new_text.is_some())
        {
            let parse = |text: Option<&str>| format.parse(text.unwrap_or_default()).ok();
            let [old, new, inside] =
                [self.old_text.as_deref(), self.new_text.as_deref(), Some(inside)].map(parse);
            let mut merged = document::merge_changes(old.as_ref(), new.as_ref(), Some(&inside?))?;
            self.rules
                .iter()
                .filter(|rules| !rules.is_null())
                .for_each(|rules| document::merge(&mut merged, rules, Lists::Extend));
            return format.print(&merged).ok();
        }
        let (new, status) = split_status(self.new_text.as_ref()?);
        let (old, inside) =
            (split_status(self.old_text.as_deref().unwrap_or_default()).0, split_status(inside).0);
        // Lines that both sides added at the end are no conflict.
        let appended = || {
            Some(format!(
                "{new}{}",
                inside
                    .strip_prefix(&new)
                    .or(inside.strip_prefix(&old).filter(|_| self.old_text.is_some()))?
            ))
        };
        let own = diffy::merge(&old, &new, &inside).ok().or_else(appended)?;
        Some(status.map_or(own.clone(), |status| with_status(&own, status)))
    }
}

fn change(path: &Path, old: Option<Version>, new: Option<Version>) -> Change {
    Change { path: path.into(), source: None, old, new }
}

/// Returns a note for each file in which one side's change had to give way.
pub async fn apply(sandbox: &Managed, root: &Root, updates: Vec<Update>) -> Result<Vec<String>> {
    if updates.is_empty() {
        return Ok(Vec::new());
    }
    let folder = InBox { session: sandbox.session().await?, root: (&root.in_box).into() };
    let seen =
        End::Box(&folder).inspect(updates.iter().map(|update| (&update.path).into()).collect()).await?;
    let (mut changes, mut contested, mut notes, mut room) = (Vec::new(), Vec::new(), Vec::new(), MAX_FETCHED);
    for (update, seen) in updates.into_iter().zip(seen) {
        match seen {
            Seen::Present(now, _) if Some(now) == update.new => {}
            Seen::Absent => changes.extend(update.new.map(|new| change(&update.path, None, Some(new)))),
            Seen::Present(now, _) if Some(now) == update.old => {
                changes.push(change(&update.path, update.old, update.new))
            }
            _ if update.new.is_none() && update.old_text.is_none() => {}
            Seen::Present(now, _) if now.kind != Kind::Link && now.size <= room => {
                room -= now.size;
                contested.push((update, now));
            }
            _ => notes.push(format!(
                "left out {}{}: the box has something else there",
                root.shown,
                update.path.display()
            )),
        }
    }
    if !contested.is_empty() {
        changes.extend(settle(sandbox, &folder, root, contested, &mut notes).await?);
    }
    if changes.is_empty() {
        return Ok(notes);
    }
    let problems = end::upload(&on_host(sandbox, &root.stage), &folder, changes, NOT_TO_UNDO).await?;
    problems.first().map_or(Ok(notes), |problem| {
        Err(Error::failed(format_args!(
            "cannot write {}{:.200} in the box: {:.200}",
            root.shown,
            problem.path.to_string(),
            problem.reason
        )))
    })
}

/// Merges each file that both sides changed. Failing that, the user's version goes in and the box's is set aside.
async fn settle(
    sandbox: &Managed,
    folder: &InBox,
    Root { stage, shown, .. }: &Root,
    contested: Vec<(Update, Version)>,
    notes: &mut Vec<String>,
) -> Result<Vec<Change>> {
    let cannot = || Error::cannot("merge the box's settings with yours");
    let fetched = sandbox.scratch_folder().map_err(cannot())?;
    let wanted = contested.iter().map(|(update, now)| change(&update.path, None, Some(*now))).collect();
    end::download(folder, &on_host(sandbox, fetched.path()), wanted, NOT_TO_UNDO).await?;
    let mut changes = Vec::new();
    for (update, now) in contested {
        let inside = std::fs::read(fetched.path().join(&update.path)).map_err(cannot())?;
        let mut write = |path: &Path, old, kind, bytes: &[u8]| {
            changes.push(change(
                path,
                old,
                Some(Version { kind, size: bytes.len() as u64, digest: Digest::of(bytes) }),
            ));
            manifest::write(&stage.join(path), kind, bytes).map_err(cannot())
        };
        if let Some(merged) = str::from_utf8(&inside).ok().and_then(|inside| update.merged(inside)) {
            if merged.as_bytes() != inside {
                write(&update.path, Some(now), Kind::File, merged.as_bytes())?;
            }
        } else if update.new.is_some() {
            let aside =
                update.path.with_added_extension(format!("{:.6}.{SET_ASIDE}", now.digest.to_string()));
            if End::Box(folder).inspect(vec![(&aside).into()]).await? == [Seen::Absent] {
                write(&aside, None, now.kind, &inside)?;
            }
            changes.push(change(&update.path, Some(now), update.new));
            let who = if update.old == update.new {
                "the box changed your rules in"
            } else {
                "you and the box both changed"
            };
            notes.push(format!(
                "{who} {shown}{}; the box's version is now {shown}{}",
                update.path.display(),
                aside.display()
            ));
        }
    }
    Ok(changes)
}
