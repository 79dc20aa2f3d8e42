//! Gives a box the user's set-up for an agent, without its secrets, and keeps that current.

mod config;
mod gather;
mod manifest;
mod merge;
mod places;
mod project;
pub mod redact;
mod references;

use std::path::PathBuf;

use boxlink::agents::{Mode, Variables};
use boxlink::{Error, OsBytes, Result, Workspace};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os;

use self::gather::Gatherer;
use self::manifest::Manifest;
pub use self::manifest::files_made_for;
use self::merge::Root;
use self::places::Places;
use super::Launch;
use super::needs::Needs;
use crate::daemon::boxes::Managed;
use crate::daemon::workspace::git::Git;
use crate::daemon::{blocking, briefing};

/// How many things that were left out are named at each start. The rest are in a file.
const MAX_NOTES: usize = 12;
const ALL_NOTES: &str = "left-out.txt";

pub struct Refreshed {
    /// What the agent's process gets.
    pub variables: Variables,
    /// The user's, with paths and URLs as the box has them.
    pub arguments: Vec<OsBytes>,
    pub notes: Vec<String>,
    /// Whether the notes differ from those of the last start.
    pub is_news: bool,
}

pub async fn refresh(sandbox: &Managed, needs: Needs, mode: Mode, launch: &Launch) -> Result<Refreshed> {
    let _turn = sandbox.equipping.lock().await;
    let agent = needs.setup.agent.name.clone();
    let cannot = || Error::cannot(format!("copy your set-up for {agent}"));
    let record = sandbox.record().clone();
    let (status, folder) = (briefing::status(sandbox), sandbox.folder());
    let shared: Vec<PathBuf> = record.all_mounts().into_iter().map(|mount| mount.path).collect();
    let places = Places::new(&needs.setup, launch, record.workspace.is_some(), shared);
    let stage = sandbox.scratch_folder().map_err(cannot())?;
    let (home, checkout) = (Root::home(stage.path()), Root::checkout(stage.path(), &launch.workspace));
    let (at, failed, name, stored_in) =
        ([home.stage.clone(), checkout.stage.clone()], cannot(), agent.clone(), folder.clone());
    let (variables, arguments, mut notes, old, mut new, [in_home, in_checkout]) = blocking(move || {
        // For a large set-up, this takes as long as the walk.
        let loading = std::thread::spawn(move || Manifest::load(&stored_in, &name));
        let mut gatherer = Gatherer::new(&needs, places, record.id);
        let (variables, arguments) = (gatherer.variables(&mode, &record.env), gatherer.arguments());
        gatherer.carry_all(&mode, &status)?;
        if record.workspace.is_some() {
            gatherer.carry_project(
                &Git::new(&needs.setup.project, &record.surroundings),
                record.mode() == Workspace::Mount,
            );
        }
        let old = loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let (new, updates) = old.compare(&mut gatherer, &at).map_err(failed)?;
        Ok((variables, arguments, [needs.notes.clone(), gatherer.notes].concat(), old, new, updates))
    })
    .await?;
    notes.sort();
    notes.dedup();
    new.notes = Digest::of(notes.concat()).to_string();
    let conflicts =
        [merge::apply(sandbox, &home, in_home).await?, merge::apply(sandbox, &checkout, in_checkout).await?]
            .concat();
    let is_news = (new.notes != old.notes && !notes.is_empty()) || !conflicts.is_empty();
    notes.splice(..0, conflicts);
    if notes.len() > MAX_NOTES {
        let file = folder.join(ALL_NOTES);
        std::fs::write(&file, boxlink::printable(&notes.join("\n")).replace("\\n", "\n") + "\n")
            .map_err(os::about(&file))
            .map_err(cannot())?;
        let more = notes.drain(MAX_NOTES - 1..).count();
        notes.push(format!("and {more} more, all of which are listed in {}", file.display()));
    }
    if new != old {
        blocking(move || new.save(&folder, &agent)).await?;
    }
    Ok(Refreshed { variables, arguments, notes, is_news })
}
