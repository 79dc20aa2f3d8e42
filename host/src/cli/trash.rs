//! `rm`, `restore` and `ls --removed`.

use std::time::Duration;

use boxlink::{BoxName, Client, ErrorKind, Remains, Removal, RemovedBox};
use boxlink_protocol::os;
use clap::Args;
use indicatif::{HumanBytes, HumanDuration};

use super::Status;
use super::output::{self, Format};

const MAX_REFS_NAMED: usize = 10;

/// Says what is left of a box that was removed.
pub fn remark_on(name: &str, remains: &Remains) {
    for reference in remains.refs.iter().take(MAX_REFS_NAMED) {
        output::remark(format_args!("the box's commits stay on the host, in {reference}"));
    }
    if remains.refs.len() > MAX_REFS_NAMED {
        output::remark(format_args!("and in {} more", remains.refs.len() - MAX_REFS_NAMED));
    }
    if remains.in_trash {
        output::remark(format_args!("box {name} is in the trash; `boxlink restore {name}` brings it back"));
    }
}

#[derive(Debug, Args)]
pub struct Remove {
    /// Delete it for good, with no check and no trash, and pass over a box that does not exist
    #[arg(short, long)]
    force: bool,

    /// Put it in the trash even if it is in use, or has work that the host lacks
    #[arg(long, conflicts_with_all = ["force", "removed"])]
    trash: bool,

    /// Delete boxes that are in the trash, by name or id
    #[arg(long)]
    removed: bool,

    /// The name of each box
    #[arg(required = true, value_name = "BOX")]
    names: Vec<String>,
}

impl Remove {
    pub fn run(self, client: &Client) -> Status {
        let removal = match (self.force, self.trash) {
            (true, _) => Removal::ForGood,
            (_, true) => Removal::ToTrash,
            _ => Removal::Checked,
        };
        let mut status = 0;
        for name in &self.names {
            let outcome = match self.removed {
                true => client.purge(name),
                false => client.sandbox(name).remove_as(removal).map(|remains| remark_on(name, &remains)),
            };
            if let Some(error) =
                outcome.err().filter(|error| !(self.force && error.kind() == ErrorKind::NoSuchBox))
            {
                output::remark(&error);
                status = error.exit_code();
            }
        }
        Ok(status)
    }
}

#[derive(Debug, Args)]
pub struct Restore {
    /// Its name, for the last one removed, or its id from `boxlink ls --removed`
    #[arg(value_name = "REMOVED")]
    which: String,

    /// Give it another name
    #[arg(long = "as", value_name = "NAME")]
    name: Option<BoxName>,

    #[command(flatten)]
    format: Format,
}

impl Restore {
    pub fn run(self, client: &Client) -> Status {
        let (sandbox, was) = client.restore(&self.which, self.name.as_ref())?;
        let info = sandbox.info()?;
        let variables: String = was.variables.iter().map(|name| format!(" -e {name}=...")).collect();
        output::remark(format_args!(
            "box {0} is back, without its own access, forwards and variables; `boxlink up {0}{variables}` takes options for it",
            info.name
        ));
        self.format.print(&info, || Ok(())).map(|()| 0)
    }
}

pub fn list(client: &Client, format: Format) -> Status {
    let (boxes, now) = (client.removed()?, os::wall_clock().as_secs());
    let span = |from: u64, to: u64| HumanDuration(Duration::from_secs(to.saturating_sub(from)));
    let row = |removed: &RemovedBox| {
        [
            removed.name.to_string(),
            removed.id.clone(),
            output::project_name(removed.project.as_deref()),
            removed.agent.clone().unwrap_or("-".into()),
            format!("{} ago", span(removed.removed, now)),
            format!("in {}", span(now, removed.expires)),
            HumanBytes(removed.size).to_string(),
        ]
    };
    let header = ["NAME", "ID", "PROJECT", "AGENT", "REMOVED", "EXPIRES", "SIZE"];
    format.print(&boxes, || output::table(header, boxes.iter().map(row))).map(|()| 0)
}
