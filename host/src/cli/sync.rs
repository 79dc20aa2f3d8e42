//! `download` and `upload`.

use std::ffi::OsString;
use std::path::Path;

use boxlink::rpc::project_of;
use boxlink::{
    Action, Applied, BoxInfo, Client, Direction, EnvFiles, Error, FileKind, PlanEntry, Propagate, Result,
    Sandbox, Subject, printable,
};
use clap::Args;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::{INCOMPLETE, Status, prompt};

/// How many skipped paths are listed for people.
const MAX_SKIPS_SHOWN: usize = 10;

#[derive(Debug, Args)]
pub struct Sync {
    /// Only list what would be done
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Do it without asking
    #[arg(short, long)]
    yes: bool,

    /// Also take env files that git ignores
    #[arg(long)]
    with_env: bool,

    /// Take env files and nothing else
    #[arg(long, conflicts_with = "with_env")]
    only_env: bool,

    /// Take back the last one, but for files that have been edited since
    #[arg(long, conflicts_with_all = ["dry_run", "with_env", "only_env"])]
    undo: bool,

    #[command(flatten)]
    format: Format,

    /// The box [default: this project's], then any files and folders to limit it to
    #[arg(value_name = "[BOX] [PATH]")]
    words: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(
    after_help = "With an agent's name, such as claude, in front of BOX, it adds that agent's settings to your home instead."
)]
pub struct Download {
    #[command(flatten)]
    sync: Sync,

    /// Add the agent's settings to other running boxes too
    #[arg(long, value_name = "REACH")]
    propagate: Option<Propagate>,
}

impl Download {
    pub fn run(mut self, client: &Client) -> Status {
        // A box may be older than the agent that has its name.
        let is_box =
            |name: &str| client.list().is_ok_and(|all| all.iter().any(|info| info.name.as_str() == name));
        let named = |word: &OsString| client.agents().ok()?.into_iter().find(|agent| *word == *agent.name);
        let Some(agent) = self.sync.words.first().and_then(named).filter(|agent| !is_box(&agent.name)) else {
            return match self.propagate {
                Some(_) => Err(Error::usage(
                    "--propagate is for an agent's settings, as in `boxlink download claude`",
                )),
                None => self.sync.run(client, Direction::Download),
            };
        };
        self.sync.words.remove(0);
        match self.sync.box_and_paths(client)? {
            (sandbox, []) => {
                self.sync.carry_out(&sandbox, Direction::Download, Subject::Agent(agent.name, self.propagate))
            }
            _ => Err(Error::usage("an agent's settings are taken whole; name only the box")),
        }
    }
}

impl Sync {
    pub fn run(self, client: &Client, direction: Direction) -> Status {
        let (sandbox, paths) = self.box_and_paths(client)?;
        let env = if self.only_env {
            EnvFiles::Only
        } else if self.with_env {
            EnvFiles::With
        } else {
            EnvFiles::Without
        };
        if self.undo && !paths.is_empty() {
            return Err(Error::usage("--undo takes back a whole sync; name only the box"));
        }
        let BoxInfo { name, project, .. } = sandbox.info()?;
        let here = std::env::current_dir().unwrap_or_default();
        if let Some(project) = project.filter(|project| {
            project_of(&here) != Path::new(project) && project_of(&here).join(".git").exists()
        }) {
            output::remark(format_args!("box {name} is synced with its own project, {project}"));
        }
        self.carry_out(
            &sandbox,
            direction,
            Subject::Project { direction, paths: paths.iter().map(Into::into).collect(), env },
        )
    }

    /// The first word names the box, unless it could only be a path, or is one here and is no box's name.
    fn box_and_paths(&self, client: &Client) -> Result<(Sandbox, &[OsString])> {
        let name = self.words.first().and_then(|word| word.to_str()?.parse::<boxlink::BoxName>().ok());
        let is_box = |name: &boxlink::BoxName| {
            !Path::new(name.as_str()).exists() || client.sandbox(name.as_str()).info().is_ok()
        };
        match name.filter(is_box) {
            Some(name) => Ok((client.sandbox(name.as_str()), &self.words[1..])),
            None => Ok((client.project_sandbox()?, &self.words)),
        }
    }

    fn carry_out(&self, sandbox: &Sandbox, direction: Direction, subject: Subject) -> Status {
        if self.undo {
            return self.finish(&[], Some(sandbox.undo(direction)?));
        }
        let propagates = matches!(subject, Subject::Agent(_, Some(_)));
        let plan = sandbox.plan(subject)?;
        let entries = plan.entries().to_vec();
        plan.warning().filter(|_| !entries.is_empty()).into_iter().for_each(output::remark);
        if !self.format.json {
            show(&entries)?;
        }
        let work = entries
            .iter()
            .filter(|entry| !matches!(entry.action, Action::Skip(_) | Action::Refuse(_)))
            .count();
        if self.dry_run || (work == 0 && !propagates) {
            return self.finish(&entries, None).map(|status| if self.dry_run { 0 } else { status });
        }
        let question =
            if work == 0 { "Add them to the other boxes?".into() } else { format!("Apply {work} of these?") };
        match self.yes.then_some(true).or_else(|| (!self.format.json).then(|| prompt::confirm(&question))?) {
            Some(true) => return self.finish(&entries, Some(plan.apply()?)),
            Some(false) => output::remark("nothing was changed"),
            None => {
                output::remark("nothing was changed, because nobody could be asked; add -y to apply this")
            }
        }
        self.finish(&entries, None).map(|_| INCOMPLETE)
    }

    fn finish(&self, entries: &[PlanEntry], applied: Option<Applied>) -> Status {
        let (was_applied, Applied { problems, failed, propagated }) =
            (applied.is_some(), applied.unwrap_or_default());
        problems
            .iter()
            .for_each(|problem| output::remark(format_args!("{}: {}", problem.path, problem.reason)));
        if failed > problems.len() {
            output::remark(format_args!("and {} more", failed - problems.len()));
        }
        for (name, outcome) in &propagated {
            output::remark(outcome.as_ref().map_or_else(
                |why| format!("skipped {name}: {why}"),
                |count| format!("added {count} to {name}"),
            ));
        }
        let as_json = |entry: &PlanEntry| -> Value {
            let (action, note) = describe(&entry.action);
            let done = was_applied
                && !matches!(entry.action, Action::Skip(_) | Action::Refuse(_))
                && problems.iter().all(|problem| problem.path != entry.path);
            json!({ "name": entry.path.to_string(), "action": action, "note": note, "size": entry.size, "kind": entry.kind.map(kind_name), "may_run": entry.may_run, "applied": done })
        };
        self.format.print(&entries.iter().map(as_json).collect::<Vec<_>>(), || Ok(()))?;
        let unresolved =
            entries.iter().any(|entry| matches!(entry.action, Action::Conflict(_) | Action::Refuse(_)));
        Ok(if failed > 0 || unresolved { INCOMPLETE } else { 0 })
    }
}

fn describe(action: &Action) -> (&'static str, Option<String>) {
    match action {
        Action::Add => ("add", None),
        Action::Change => ("change", None),
        Action::Delete => ("delete", None),
        Action::Conflict(Some(copy)) => (
            "conflict",
            Some(format!(
                "both sides changed it, or one dropped the other's work; it stays, and the other version goes to {copy}"
            )),
        ),
        Action::Conflict(None) => {
            ("conflict", Some("one side deleted it, and the other has work in it; it stays".into()))
        }
        Action::Skip(why) => ("skip", Some(why.clone())),
        Action::Refuse(why) => ("refuse", Some(why.clone())),
    }
}

fn kind_name(kind: FileKind) -> &'static str {
    match kind {
        FileKind::File => "file",
        FileKind::Executable => "executable",
        FileKind::Link => "link",
    }
}

fn show(entries: &[PlanEntry]) -> Result<()> {
    let (skipped, listed): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| matches!(entry.action, Action::Skip(_)));
    for entry in listed.iter().chain(skipped.iter().take(MAX_SKIPS_SHOWN)) {
        let (action, note) = describe(&entry.action);
        let runs = entry.may_run && !matches!(entry.action, Action::Skip(_) | Action::Refuse(_));
        let notes: String = note
            .into_iter()
            .chain(entry.kind.filter(|kind| *kind != FileKind::File).map(|kind| kind_name(kind).into()))
            .chain(runs.then(|| "the host may run this by itself".into()))
            .map(|note| format!("  ({note})"))
            .collect();
        output::line(printable(&format!("{action:<9}{}{notes}", entry.path)))?;
    }
    if skipped.len() > MAX_SKIPS_SHOWN {
        output::line(format_args!("{:<9}{} more", "skip", skipped.len() - MAX_SKIPS_SHOWN))?;
    }
    if listed.is_empty() { output::line("nothing to do") } else { Ok(()) }
}
