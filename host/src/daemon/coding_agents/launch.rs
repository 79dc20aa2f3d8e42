//! How an agent is run in one box. It is found out once for each version of the program.

use std::path::PathBuf;

use boxlink::{Error, Process, Result};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use serde::{Deserialize, Serialize};

use super::needs::Needs;
use super::programs;
use crate::daemon::boxes::Managed;
use crate::daemon::exec::capture;

/// Starts the script, and so marks the agent among the box's commands.
const MARK: &str = ": boxlink-agent";

/// `$0` is the folder of the interpreter, which comes after boxlink's own tools.
const RUN: &str =
    r#"PATH=$BOXLINK_GUEST/bin:$BOXLINK_GUEST/browser:${0:+$0:}${PATH#"$BOXLINK_GUEST/bin:"}; exec "$@""#;

/// Prints the home, the working folder, where the box itself has `$1` and `$2`, and whether it has the store.
///
/// Some agents clear git's variables, so the user's and the checkout's own files include boxlink's too.
const SURVEY: &str = r#"
printf '%s\n' "$HOME" "$PWD" "$(command -v "$1")" "$(command -v "$2")" "$(ls -d /.boxlink/programs 2>/dev/null)"
ours=$BOXLINK_GUEST/gitconfig
include() {
    grep -qsF "$ours" "$1" && return
    mkdir -p "${1%/*}" && { printf '[include]\n\tpath = %s\n' "$ours"; cat "$1" || :; } >"$1.new" && mv "$1.new" "$1"
}
include "$HOME/.config/git/config"
! [ -e .git ] || include "$(git -c safe.directory='*' rev-parse --git-common-dir || echo .git)/config"
:"#;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The folder in the store of programs that it uses.
    pub stored: Option<String>,
    /// What it was found out for: the agent, and its program on the host.
    installed: (String, Option<PathBuf>),
    program: PathBuf,
    interpreter_folder: PathBuf,
}

pub fn is_agent(process: &Process) -> bool {
    process.command.starts_with(&format!("sh -c {MARK}"))
}

async fn run_in(sandbox: &Managed, argv: impl Iterator<Item = OsBytes>) -> Result<String> {
    let mut exec = Exec { argv: argv.collect(), ..Exec::default() };
    sandbox.add_defaults(&mut exec)?;
    Ok(String::from_utf8_lossy(&capture(&sandbox.session().await?, exec).await?).into())
}

impl Launch {
    /// An image's own copy of the agent or of its interpreter is used before the host's.
    pub async fn prepare(sandbox: &Managed, needs: &Needs, running: &[Process]) -> Result<Self> {
        let (agent, found) = (&needs.setup.agent, needs.installation.as_ref());
        let installed = (agent.name.clone(), found.ok().map(|found| found.program.path.clone()));
        let (known, is_image) = {
            let record = sandbox.record();
            (record.launch.clone(), record.is_image())
        };
        let is_running = running.iter().any(is_agent);
        if let Some(known) =
            known.filter(|known| is_running || (known.installed == installed && known.stored == needs.stored))
        {
            return Ok(known);
        }
        let interpreter = found.ok().and_then(|found| found.interpreter.as_ref());
        let words = ["sh", "-c", SURVEY, "sh", &agent.program, interpreter.map_or("", |(name, _)| name)];
        let said = run_in(sandbox, words.into_iter().map(Into::into)).await?;
        let [home, workspace, own_program, own_interpreter, store] = said.lines().collect::<Vec<_>>()[..]
        else {
            return Err(Error::failed("the box's shell gave a strange answer"));
        };
        let mut launch = Self {
            home: home.into(),
            workspace: workspace.into(),
            stored: needs.stored.clone(),
            installed,
            program: own_program.into(),
            interpreter_folder: PathBuf::new(),
        };
        if !is_image || own_program.is_empty() {
            let found =
                found.map_err(|error| Error::failed(format_args!("{error}, or put it in the image")))?;
            // Without the store, the box was started by an earlier release, which mounted the program at its own path.
            let stored = needs.stored.as_deref().filter(|_| !store.is_empty() || !is_image);
            launch.program = programs::path_in_box(&found.program, stored, is_image);
            if let Some((_, part)) = interpreter.filter(|_| !is_image || own_interpreter.is_empty()) {
                let own_folder =
                    part.path.parent().filter(|folder| !folder.starts_with("/usr")).map(Into::into);
                launch.interpreter_folder =
                    stored.map(programs::interpreter_folder).or(own_folder).unwrap_or_default();
            }
            if is_image {
                run_in(sandbox, launch.command().chain(["--version".into()])).await.map_err(|error| {
                    Error::failed(format_args!(
                        "your {} does not run in this image ({error}); put it in the image",
                        agent.program
                    ))
                })?;
            }
        }
        if store.is_empty() && !is_image {
            if is_running {
                return Ok(launch);
            } else if !running.is_empty() {
                return Err(Error::failed(format_args!(
                    "box {0} was started by an earlier release; run `boxlink down {0}` once its commands may be ended",
                    sandbox.name
                )));
            }
            sandbox.down().await?;
            sandbox.session().await?;
        }
        sandbox.amend(|record| record.launch = Some(launch.clone())).map(|()| launch)
    }

    /// The command, to which the agent's arguments are added.
    pub fn command(&self) -> impl Iterator<Item = OsBytes> {
        let script = format!("{MARK}; {RUN}");
        [
            "sh".into(),
            "-c".into(),
            script.as_str().into(),
            (&self.interpreter_folder).into(),
            (&self.program).into(),
        ]
        .into_iter()
    }
}
