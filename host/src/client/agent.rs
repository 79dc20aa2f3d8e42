//! Makes a box ready for a coding agent that is installed on the host.

use std::io::Read;
use std::path::{Path, PathBuf};

use boxlink_protocol::os::OsBytes;

use super::{Client, Command, Sandbox};
use crate::rpc::{BoxCall, Surroundings, project_of};
use crate::{Agent, BoxName, BoxOptions, BoxState, Error, Mount, ProcessId, Result};

/// Starts the script, and so marks the agent among the box's commands.
const MARK: &str = ": boxlink-agent";

/// Brings what the agent is told up to date, and runs it. `$0` is the file, and `$1` holds its runtime.
const LAUNCH: &str = r#"told=$HOME/$0; mkdir -p "${told%/*}"; touch "$told"
own=$(sed '/^<!-- boxlink -->$/,/^<!-- end boxlink -->$/d' "$told")
printf '%s\n' "$own" '<!-- boxlink -->' "$(boxlink-ctl status)" '<!-- end boxlink -->' >"$told"
PATH=${1:+$1:}$PATH; shift; exec "$@""#;

/// A project's box for one coding agent.
#[derive(Debug)]
pub struct AgentBox {
    /// The box. It stays until it is removed, and with it the agent's home.
    pub sandbox: Sandbox,
    /// The agent, if it is running there detached.
    pub running: Option<ProcessId>,
    /// The command that starts the agent.
    pub command: Command,
    /// The user's settings that were not copied in, because they are or may hold logins.
    pub left_out: Vec<OsBytes>,
}

/// An agent's program, and what it needs that a box would not see.
struct Installed {
    program: PathBuf,
    runtime: Option<PathBuf>,
}

impl Installed {
    fn find(agent: &Agent) -> Result<Self> {
        let locate = |name: &str| {
            let found = which::which(name).ok().and_then(|path| path.canonicalize().ok());
            found
                .ok_or_else(|| Error::failed(format_args!("{name} is not installed here, or is not on PATH")))
        };
        let (program, mut start) = (locate(agent.name)?, Vec::new());
        let read = std::fs::File::open(&program).and_then(|file| file.take(256).read_to_end(&mut start));
        read.map_err(Error::cannot(format_args!("read {}", program.display())))?;
        let start = String::from_utf8_lossy(&start);
        let words = start
            .strip_prefix("#!")
            .and_then(|rest| rest.lines().next())
            .unwrap_or_default()
            .split_whitespace();
        let interpreter = words.into_iter().find(|word| !word.ends_with("/env") && !word.starts_with('-'));
        let runtime = interpreter.map(|name| {
            which::which(name).map_err(|_| Error::failed(format_args!("{} needs {name}", agent.name)))
        });
        Ok(Self { program, runtime: runtime.transpose()? })
    }

    /// The program's npm package, or else the program alone. The folders above may hold anything of the user's.
    fn package(&self) -> &Path {
        let holds_packages = |folder: &Path| folder.ends_with("node_modules");
        let is_scope =
            |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
        let is_package = |folder: &&Path| {
            let above = folder
                .parent()
                .and_then(|parent| if is_scope(parent) { parent.parent() } else { Some(parent) });
            !is_scope(folder) && above.is_some_and(holds_packages)
        };
        self.program.ancestors().filter(is_package).last().unwrap_or(&self.program)
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        let needed = [self.package()].into_iter().chain(self.runtime.as_deref());
        needed
            .filter(|path| !["/usr", "/bin"].iter().any(|system| path.starts_with(system)))
            .map(|path| Mount::new(path, false))
            .collect()
    }
}

impl Client {
    /// Starts, or finds, the current project's box for `agent`.
    ///
    /// While the agent runs there, its mounts are left as they are, since changing them restarts the box.
    pub fn agent_box(&self, agent: &'static Agent, mut options: BoxOptions) -> Result<AgentBox> {
        let here = std::env::current_dir().map_err(Error::cannot("find the current folder"))?;
        let project = project_of(&here);
        let digest = <sha2::Sha256 as sha2::Digest>::digest(project.as_os_str().as_encoded_bytes());
        let title = format!("{}-{}", agent.name, project.file_name().unwrap_or_default().display());
        let name = BoxName::derived(&title, u16::from_be_bytes([digest[0], digest[1]]));
        let existing = self.list()?.into_iter().find(|info| info.name == name);
        if existing.as_ref().is_some_and(|info| info.project.as_deref().map(Path::new) != Some(project)) {
            return Err(Error::failed(format_args!("box {name} belongs to another project")));
        }
        let is_up = existing.is_some_and(|info| info.state != BoxState::Stopped);
        let processes = if is_up { self.sandbox(name.as_str()).processes()? } else { Vec::new() };
        let agents: Vec<_> = processes
            .iter()
            .filter(|process| process.exit.is_none() && process.command.contains(MARK))
            .collect();
        let installed = Installed::find(agent)?;
        if agents.is_empty() {
            options.mounts.extend(installed.mounts()?)
        } else {
            options.mounts.clear()
        }
        options.allow.extend(agent.network.iter().map(|&rule| rule.into()));
        let sandbox = self.up(&name, &options)?;
        self.lend_keys(&sandbox, agent)?;
        let left_out =
            sandbox.call(BoxCall::Equip(agent.name.into(), Surroundings::here()), &[])?.receive()?;
        let runtime =
            installed.runtime.as_deref().and_then(Path::parent).filter(|folder| !folder.starts_with("/usr"));
        let command = sandbox
            .command("sh")
            .args(["-c", &format!("{MARK}\n{LAUNCH}"), &format!("{}/{}", agent.folder, agent.instructions)])
            .args([runtime.unwrap_or(Path::new("")), &installed.program]);
        Ok(AgentBox {
            running: agents.iter().find(|process| process.detached).map(|process| process.id),
            sandbox,
            command,
            left_out,
        })
    }

    /// Hands the daemon each of the agent's keys that is in our environment, unless the user has set a source for it.
    fn lend_keys(&self, sandbox: &Sandbox, agent: &Agent) -> Result<()> {
        let settings = self.settings(Some(sandbox))?;
        let value_of = |key: &str| {
            settings.iter().find(|setting| setting.name == key).map(|setting| setting.value.items())
        };
        for (variable, server) in agent.keys {
            let (hosts, source) = (format!("keys.{variable}.hosts"), format!("keys.{variable}.source"));
            let is_ours = value_of(&source).map_or(value_of(&hosts).is_none(), |source| source == ["given"]);
            let Some(key) = std::env::var(variable).ok().filter(|key| is_ours && !key.trim().is_empty())
            else {
                continue;
            };
            self.set(Some(sandbox), &source, &["given"])?;
            self.set(Some(sandbox), &hosts, &[server])?;
            self.store_key(Some(sandbox), variable, &key)?;
        }
        Ok(())
    }
}
