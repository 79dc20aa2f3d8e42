//! Checks what boxlink needs of this machine, and says how to mend what is wrong.
//!
//! It changes nothing and starts neither a box nor the daemon, which would dial every adopted box.

mod agent;
mod boxes;
mod coding_agents;
mod programs;
mod sandboxing;

use std::fmt;

use serde::Serialize;

use crate::settings::SettingsFile;
use crate::{Client, printable};

/// How long a program, an agent or the daemon gets to answer.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// How a check came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// There is nothing to do.
    Ok,
    /// Something that is not in use would not work, or could not be checked.
    Warning,
    /// Something that is in use, or that the defaults need, does not work.
    Failed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One finding of [`Client::doctor`]. Its text is safe to print.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// What was checked, such as `git` or `box:dev`.
    pub name: String,
    /// How it came out.
    pub state: Verdict,
    /// What was found.
    pub detail: String,
    /// What to do about it, unless it is ok.
    pub mend: Option<String>,
}

/// What is wrong, and what to do about it.
struct Fault {
    verdict: Verdict,
    detail: String,
    mend: String,
}

impl Fault {
    fn failed(detail: impl ToString, mend: impl ToString) -> Self {
        Self { verdict: Verdict::Failed, detail: detail.to_string(), mend: mend.to_string() }
    }

    fn warning(detail: impl ToString, mend: impl ToString) -> Self {
        Self::failed(detail, mend).matters(false)
    }

    /// A fault in something that nothing uses is only a warning.
    fn matters(self, in_use: bool) -> Self {
        Self { verdict: if in_use { Verdict::Failed } else { Verdict::Warning }, ..self }
    }
}

type Finding = Result<String, Fault>;

impl Check {
    fn new(name: impl ToString, finding: Finding) -> Self {
        let (state, detail, mend) = match finding {
            Ok(detail) => (Verdict::Ok, detail, None),
            Err(Fault { verdict, detail, mend }) => (verdict, detail, Some(mend)),
        };
        let shown = |text: String| printable(&text).into_owned();
        Self { name: name.to_string(), state, detail: shown(detail), mend: mend.map(shown) }
    }
}

impl Client {
    /// Checks the settings, the programs that boxlink needs, the ssh-agent, coding agents, the daemon and each box.
    ///
    /// It uses no network, and starts neither the daemon nor a box.
    pub fn doctor(&self) -> Vec<Check> {
        let (file, names) = (SettingsFile::load(self.home()), self.home().box_names());
        let mistake = |error| Fault::failed(error, "edit the file, or run `boxlink config unset KEY`");
        let found = file.as_ref().map(|_| self.home().settings_file().display().to_string());
        let mut checks = vec![Check::new("settings", found.map_err(mistake))];

        let file = file.unwrap_or_default();
        for scope in [None].into_iter().chain(file.boxes().into_iter().map(Some)) {
            let (option, is_gone) =
                scope.map(|name| (format!("--box {name} "), !names.contains(name))).unwrap_or_default();
            let unused = file.unused(scope).into_iter().map(|(key, why)| {
                Fault::warning(
                    format_args!("{key} has no effect: {why}"),
                    format_args!("change that, or run `boxlink config {option}unset {key}`"),
                )
            });
            let gone = scope.filter(|_| is_gone).map(|name| {
                Fault::warning(
                    format_args!("there is no box {name}, which has settings"),
                    "make the box, or edit the file",
                )
            });
            checks.extend(gone.into_iter().chain(unused).map(|fault| Check::new("settings", Err(fault))));
        }
        let settings = file.resolve(None);
        let scopes: Vec<_> = names.iter().map(Some).chain([None]).map(|scope| file.resolve(scope)).collect();
        if cfg!(target_os = "linux") {
            checks.extend(sandboxing::check());
        }
        checks.extend([
            Check::new("guest", programs::guest(&settings, self.program_path())),
            Check::new("git", programs::git()),
            Check::new("gh", programs::gh(&scopes)),
            Check::new("ssh-agent", agent::check(&settings)),
        ]);
        checks.extend(coding_agents::check(&file));
        checks.extend(boxes::check(self, &names));
        checks
    }
}

fn count_of_keys(count: usize) -> String {
    format!("{count} key{}", if count == 1 { "" } else { "s" })
}
