//! Reaches a running container through its engine's own command line.

use std::io::{self, Seek};

use boxlink::Engine;
use boxlink::rpc::Surroundings;
use boxlink_protocol::os;
use boxlink_protocol::session::Connection;

use super::bootstrap::{self, PLACED_GUEST};
use super::{Dial, Unreached, piped, within_step};
use crate::daemon::guest_binary;

/// One engine, as one box's maker reaches it.
#[derive(Clone, Copy)]
pub struct Cli<'a>(pub Engine, pub &'a Surroundings);

impl Cli<'_> {
    /// Runs the engine, and returns what it printed or else what it complained of.
    pub async fn run(self, words: &[&str]) -> io::Result<String> {
        self.run_with_input(words, std::process::Stdio::null()).await
    }

    async fn run_with_input(self, words: &[&str], input: std::process::Stdio) -> io::Result<String> {
        let engine = self.0.to_string();
        let output =
            piped::command(self.1, &[&[engine.as_str()], words].concat()).stdin(input).output().await;
        let output = output
            .map_err(|error| io::Error::other(format!("cannot run {engine}: {}", os::reason(&error))))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false => Err(io::Error::other(format!(
                "{engine}: {:.500}",
                text(&output.stderr).lines().last().unwrap_or("failed")
            ))),
        }
    }

    /// Whether the container runs, or `None` if there is no such container.
    pub async fn is_running(self, name: &str) -> io::Result<Option<bool>> {
        match self.run(&["container", "inspect", "--format", "{{.State.Running}}", name]).await {
            Err(error) if error.to_string().to_lowercase().contains("no such container") => Ok(None),
            other => other.map(|running| Some(running == "true")),
        }
    }

    /// The engine unpacks it from outside, so the container needs no shell.
    pub async fn place_guest(self, name: &str, guest: &std::path::Path) -> io::Result<()> {
        let (guest, mut header) = (std::fs::read(guest)?, tar::Header::new_gnu());
        header.set_size(guest.len() as u64);
        header.set_mode(0o755);
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        archive.append_data(&mut header, PLACED_GUEST.trim_start_matches('/'), guest.as_slice())?;
        let mut archive = archive.into_inner()?;
        archive.rewind()?;
        self.run_with_input(&["cp", "-", &format!("{name}:/")], archive.into()).await.map(drop)
    }

    /// The image's processor, as `uname -m` would name it.
    pub async fn arch_of(self, image: &str) -> io::Result<String> {
        Ok(match self.run(&["image", "inspect", "--format", "{{.Architecture}}", image]).await?.as_str() {
            "amd64" => "x86_64".into(),
            "arm64" => "aarch64".into(),
            other => other.replace(|c: char| !c.is_ascii_alphanumeric(), ""),
        })
    }
}

pub async fn connect(dial: &Dial<'_>, engine: Engine, name: &str) -> Result<Connection, Unreached> {
    let (cli, program) = (Cli(engine, dial.surroundings), engine.to_string());
    // The engine would otherwise watch the link's bytes for its keys to detach.
    let no_keys: &[&str] = if engine == Engine::Podman { &["--detach-keys="] } else { &[] };
    let exec = [&[program.as_str(), "exec", "--interactive"], no_keys, &[name]].concat();
    let failure = match bootstrap::placed(dial, &exec).await {
        Ok(link) => return Ok(link),
        Err(failure) => failure,
    };
    match within_step(cli.is_running(name)).await? {
        None => Err(Unreached::Absent(format!("{engine} has no container named {name}"))),
        Some(false) => Err(Unreached::Absent("the container is not running".into())),
        Some(true) if dial.owned => Err(failure),
        // A container whose root is read-only may still have a shell and a writable /tmp.
        Some(true) => match (
            within_step(place_guest(dial, cli, name)).await,
            bootstrap::through_command(dial, &exec).await,
        ) {
            (Err(placing), Err(_)) => Err(placing),
            (_, link) => link,
        },
    }
}

async fn place_guest(dial: &Dial<'_>, cli: Cli<'_>, name: &str) -> Result<(), Unreached> {
    let arch =
        cli.arch_of(&cli.run(&["container", "inspect", "--format", "{{.Image}}", name]).await?).await?;
    let guest =
        guest_binary::find(dial.settings, &arch).map_err(|error| Unreached::Refused(error.to_string()))?;
    Ok(cli.place_guest(name, &guest).await?)
}
