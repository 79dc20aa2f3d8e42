//! Brings the tools in a box to the state that the host wants, and takes back exactly what it added.
//!
//! It works on a root directory and does no networking: bytes and programs come from an [`Outside`].

mod blocks;
mod gh;
mod ledger;
mod packages;
pub mod pins;

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use boxlink_protocol::message::tools::{Digest, State, Status, Tool, Want};
use boxlink_protocol::os;

use self::ledger::Ledger;

/// The last line leaves what follows the block for every host again.
const SSH_ROUTE: &str =
    "Match !host localhost,127.*,::1\n    ProxyCommand boxlink-ctl connect '%h' %p\nMatch all";

/// Where the work is done.
#[derive(Debug, Clone)]
pub struct Site {
    /// The box's `/`.
    pub root: PathBuf,
    /// The guest's own folder, as the box sees it. Its `bin` is first on every command's `PATH`.
    pub folder: PathBuf,
    /// The rest of that `PATH`.
    pub path: Vec<PathBuf>,
    /// Whether the box can reach servers by itself.
    pub has_network: bool,
}

impl Site {
    fn on_disk(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn find(&self, program: &str) -> Option<PathBuf> {
        let runs = |meta: std::fs::Metadata| meta.is_file() && meta.permissions().mode() & 0o111 != 0;
        self.path
            .iter()
            .map(|folder| folder.join(program))
            .find(|path| self.on_disk(path).metadata().is_ok_and(runs))
    }
}

/// What the tools layer cannot do by itself.
pub trait Outside {
    /// Gets the gh binary from the host, with the digest that it should have.
    fn fetch_gh(&mut self) -> io::Result<(Digest, Box<dyn Read + '_>)>;

    /// Runs a program in the box and returns its stdout. Any status but 0 is an error.
    fn run(&mut self, argv: &[&str]) -> io::Result<String>;
}

/// One change to a box.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step<'a> {
    /// Check that something is there, and add or repair it if not.
    Ensure(&'a Want),
    /// Take back whatever was added for a tool.
    Remove(Tool),
}

/// One step for each tool. Removals come first and run backwards, so that each undoes its own addition.
pub fn plan(desired: &[Want]) -> Vec<Step<'_>> {
    let wanted = |tool| desired.iter().find(|want| want.tool() == tool);
    let removals = Tool::ALL.into_iter().rev().filter(|&tool| wanted(tool).is_none()).map(Step::Remove);
    removals.chain(Tool::ALL.into_iter().filter_map(wanted).map(Step::Ensure)).collect()
}

/// Carries out the [`plan`]. A step that fails does not stop the others.
pub fn reconcile(site: &Site, desired: &[Want], outside: &mut dyn Outside) -> Vec<Status> {
    packages::clear_scratch(site);
    let mut report: Vec<_> = plan(desired)
        .into_iter()
        .map(|step| {
            let tool = match step {
                Step::Ensure(want) => want.tool(),
                Step::Remove(tool) => tool,
            };
            let (state, detail) =
                apply(site, &step, outside).unwrap_or_else(|error| (State::Failed, os::reason(&error)));
            Status { tool, state, detail }
        })
        .collect();
    report.sort_unstable_by_key(|status| status.tool);
    report
}

type Outcome = io::Result<(State, String)>;

fn apply(site: &Site, step: &Step<'_>, outside: &mut dyn Outside) -> Outcome {
    let ledger = &mut Ledger::open(site)?;
    match step {
        Step::Ensure(Want::Gh(archive)) => gh::ensure(site, ledger, *archive, outside),
        Step::Ensure(Want::Ssh) => packages::ensure(site, ledger, packages::SSH, outside),
        Step::Ensure(Want::Git) => packages::ensure(site, ledger, packages::GIT, outside),
        Step::Ensure(Want::HostKeys(lines)) => blocks::ensure(site, ledger, blocks::KNOWN_HOSTS, lines),
        Step::Ensure(Want::SshRoute) if site.has_network => {
            Ok((State::Present, "the box has a network of its own".into()))
        }
        Step::Ensure(Want::SshRoute) if site.find("ssh").is_none() => {
            Err(io::Error::other("the box has no ssh"))
        }
        Step::Ensure(Want::SshRoute) => blocks::ensure(site, ledger, blocks::SSH_CONFIG, SSH_ROUTE),
        Step::Remove(Tool::Gh) => gh::remove(site, ledger),
        Step::Remove(Tool::Ssh) => packages::remove(site, ledger, packages::SSH, outside),
        Step::Remove(Tool::Git) => packages::remove(site, ledger, packages::GIT, outside),
        Step::Remove(Tool::HostKeys) => blocks::remove(site, ledger, blocks::KNOWN_HOSTS),
        Step::Remove(Tool::SshRoute) => blocks::remove(site, ledger, blocks::SSH_CONFIG),
    }
}

fn off() -> Outcome {
    Ok((State::Off, String::new()))
}

/// Says what could not be done to which file.
fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {verb} {}: {}", path.display(), os::reason(&error)))
    }
}
