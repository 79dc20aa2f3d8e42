//! `log`.

use std::io;
use std::os::fd::AsFd;

use boxlink::audit::{Decision, Entry};
use boxlink::{Client, Result, printable};
use clap::Args;
use nix::poll::{PollFd, PollFlags, poll};

use super::Status;
use super::output::{self, Format};

const FOLLOW_POLL_MS: u8 = 200;

#[derive(Debug, Args)]
pub struct Log {
    /// Only this box, even if it has been removed
    #[arg(value_name = "BOX")]
    name: Option<String>,

    /// Keep printing; with --json, one object on each line
    #[arg(short, long)]
    follow: bool,

    #[command(flatten)]
    format: Format,
}

impl Log {
    pub fn run(self, client: &Client) -> Status {
        let name = self.name.map(|name| known_name(client, name)).transpose()?;
        let wanted = |entry: &Result<Entry>| {
            let about = |name: &String, entry: &Entry| {
                entry.box_name.as_ref().is_some_and(|own| own.as_str() == name)
            };
            name.as_ref().zip(entry.as_ref().ok()).is_none_or(|(name, entry)| about(name, entry))
        };
        let mut entries = client.log().filter(wanted);
        if self.format.json && !self.follow {
            return output::json(&entries.collect::<Result<Vec<_>>>()?).map(|()| 0);
        }
        loop {
            for entry in entries.by_ref() {
                let entry = entry?;
                self.format.print(&entry, || output::line(printable(&for_people(&entry))))?;
            }
            if !self.follow || reader_leaves() {
                return Ok(0);
            }
        }
    }
}

fn known_name(client: &Client, name: String) -> Result<String> {
    if client.log().flatten().any(|entry| entry.box_name.is_some_and(|logged| logged.as_str() == name)) {
        return Ok(name);
    }
    Ok(client.sandbox(&name).info()?.name.to_string())
}

/// Waits a moment, and says whether stdout was closed meanwhile.
fn reader_leaves() -> bool {
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], FOLLOW_POLL_MS)
        .is_ok_and(|ready| ready > 0)
}

fn for_people(entry: &Entry) -> String {
    let name = entry.box_name.as_ref().map_or("-", |name| name.as_str());
    let decision = match (entry.decision, entry.rule.as_deref().unwrap_or_default()) {
        (Some(Decision::Allow), rule) => format!("allow ({rule})  "),
        (Some(Decision::Deny), rule) => format!("deny ({rule})  "),
        (None, _) => String::new(),
    };
    format!("{}  {name}  {}  {decision}{}", entry.time, entry.event, entry.detail).trim_end().into()
}
