//! Runs the host's git for the daemon: with no hooks, no prompts, and nothing from the daemon's own environment.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use boxlink::rpc::Surroundings;
use boxlink_protocol::git::quoted;
use boxlink_protocol::os;

pub const LIST_REFS: [&str; 2] = ["for-each-ref", "--format=%(refname) %(objectname)"];

/// The most memory that the host's git gives to one object from a box. A small delta can stand for any size.
pub const MAX_OBJECT: u64 = 1 << 30;

/// git, in one folder, with the user's own configuration. Its calls block.
#[derive(Debug, Clone)]
pub struct Git {
    folder: PathBuf,
    surroundings: Surroundings,
}

impl Git {
    pub fn new(folder: impl Into<PathBuf>, surroundings: &Surroundings) -> Self {
        Self { folder: folder.into(), surroundings: surroundings.clone() }
    }

    pub fn at(&self, folder: impl Into<PathBuf>) -> Self {
        Self::new(folder, &self.surroundings)
    }

    pub fn with(&self, variable: &str, value: &str) -> Self {
        let mut git = self.clone();
        git.surroundings.variables.insert(variable.into(), value.into());
        git
    }

    /// The keys and values that `git config WORDS` lists. As in git, a key with no value is true.
    pub fn config(&self, words: &[&str]) -> Vec<(String, String)> {
        let listed = self.maybe(&[&["config", "--null"], words].concat()).unwrap_or_default();
        let entries =
            listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        entries.map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The user's `XDG_CONFIG_HOME`.
    pub fn config_folder(&self) -> Option<PathBuf> {
        self.surroundings
            .variables
            .get("XDG_CONFIG_HOME")
            .map(Into::into)
            .or_else(|| Some(self.surroundings.home()?.join(".config")))
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
        {
            command.env_remove(name);
        }
        self.surroundings.apply_to(&mut command);
        command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
        // A bare repository is named outright, as `safe.bareRepository` may require.
        if !self.folder.join(".git").exists() && self.folder.join("objects").is_dir() {
            command.env("GIT_DIR", &self.folder);
        }
        command.args([
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "maintenance.auto=false",
            "-c",
            "gc.auto=0",
            // The boxes of a project write refs at the same time, and by default git soon gives up on a lock.
            "-c",
            "core.filesRefLockTimeout=30000",
            "-c",
            "core.packedRefsTimeout=30000",
        ]);
        command
            .args(words)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn bytes(&self, words: &[&str]) -> io::Result<Vec<u8>> {
        if !self.folder.is_dir() {
            return Err(io::Error::other(format!(
                "{} is gone; if it was moved, move it back",
                self.folder.display()
            )));
        }
        judge(self.command(words).output(), &[0])
    }

    pub fn text(&self, words: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(words)?).trim_end().into())
    }

    /// For a question to which git says no with status 1.
    pub fn ask(&self, words: &[&str]) -> io::Result<Option<String>> {
        let output = self.command(words).output();
        let is_yes = output.as_ref().is_ok_and(|output| output.status.success());
        judge(output, &[0, 1]).map(|said| is_yes.then(|| String::from_utf8_lossy(&said).trim_end().into()))
    }

    /// The commit that `name` stands for.
    pub fn commit(&self, name: &str) -> io::Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")])
    }

    /// Each ref that starts with `prefix`, and its id.
    pub fn refs(&self, prefix: &str) -> io::Result<Vec<(String, String)>> {
        self.refs_in(&[prefix])
    }

    /// The same for several.
    pub fn refs_in(&self, prefixes: &[&str]) -> io::Result<Vec<(String, String)>> {
        self.text(&[&LIST_REFS, prefixes].concat()).map(|listed| parse_refs(&listed))
    }

    /// For a question where any failure is as good as no.
    pub fn maybe(&self, words: &[&str]) -> Option<String> {
        self.text(words).ok()
    }

    /// Whether the index has a submodule at `path`.
    pub fn has_submodule(&self, path: &[u8]) -> io::Result<bool> {
        let mut list = self.command(&["--literal-pathspecs", "ls-files", "-z", "--stage", "--"]);
        let listed = judge(list.arg(OsStr::from_bytes(path)).output(), &[0])?;
        Ok(listed.starts_with(b"160000 ") && listed.ends_with(&[b"\t", path, b"\0"].concat()))
    }

    /// As the sync's lister wants it.
    pub fn lister(&self) -> impl Fn(&Path, &[&str]) -> io::Result<Vec<u8>> {
        |folder, words| self.at(folder).bytes(words)
    }
}

/// Reads the output of [`LIST_REFS`].
pub fn parse_refs(listed: &str) -> Vec<(String, String)> {
    listed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, id)| (name.into(), id.into()))
        .collect()
}

pub fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Runs git with `input` on its stdin. `fine` are the statuses that are no failure.
pub fn feed(mut command: Command, input: &[u8], fine: &[i32]) -> io::Result<Vec<u8>> {
    let output = command.stdin(Stdio::piped()).spawn().and_then(|mut child| {
        let stdin = child.stdin.take();
        std::thread::scope(|scope| {
            // If git stops reading, its status says why.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
            child.wait_with_output()
        })
    });
    judge(output, fine)
}

pub fn judge(output: io::Result<std::process::Output>, fine: &[i32]) -> io::Result<Vec<u8>> {
    let output = output
        .map_err(|error| io::Error::other(format!("cannot run the host's git: {}", os::reason(&error))))?;
    if output.status.code().is_some_and(|code| fine.contains(&code)) {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let causes: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("hint:"))
        .take(3)
        .collect();
    Err(io::Error::other(format!("git: {:.600}", causes.join("; "))))
}

/// Adds a setting to the text of a configuration file.
pub fn setting(file: &mut String, key: &str, value: &str) {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header =
        section.split_once('.').map_or(section.into(), |(section, sub)| format!("{section} {}", quoted(sub)));
    let _ = writeln!(file, "[{header}]\n\t{name} = {}", quoted(value));
}
