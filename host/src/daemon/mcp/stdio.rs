//! An MCP server that is a program on the host.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use boxlink::{Error, Result, Workspace};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Client;
use crate::daemon::boxes::Managed;

/// How long a server gets to finish once the box has no more to say.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Ends the server, and whatever it started, however the connection ends.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0
            .into_iter()
            .for_each(|leader| _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGTERM));
    }
}

pub async fn run(
    sandbox: &Managed,
    argv: &[String],
    variables: impl Iterator<Item = (&String, &String)>,
    folder: Option<&Path>,
    Client { mut messages, replies }: Client,
) -> Result<()> {
    let record = sandbox.record().clone();
    // Tools such as npx run what they find in the current folder, so that is never one that the box can write.
    let project = record.project.filter(|_| sandbox.record().mode() != Workspace::Mount);
    let start =
        project.filter(|project| project.is_dir()).or(record.surroundings.home()).unwrap_or("/".into());
    let mut command = tokio::process::Command::new(&argv[0]);
    command
        .args(&argv[1..])
        .env_clear()
        .envs(variables)
        .current_dir(start.join(folder.unwrap_or(".".as_ref())));
    // What it says on stderr may hold its secrets, so that goes to the daemon's own log.
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
    let mut child = started.map_err(Error::cannot(format_args!("run {} on the host", argv[0])))?;
    let _group = Group(child.id());
    let (Some(mut stdin), Some(mut stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Ok(());
    };
    let write = async move {
        while let Some(message) = messages.recv().await
            && stdin.write_all(format!("{message}\n").as_bytes()).await.is_ok()
        {}
        drop(stdin);
        tokio::time::sleep(LAST_WORDS).await;
    };
    let read = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = stdout.read(&mut buffer).await
            && replies.send(buffer[..count].into()).await.is_ok()
        {}
        child.wait().await
    };
    tokio::select! {
        () = write => Ok(()),
        status = read => match status {
            Ok(status) if !status.success() => {
                Err(Error::failed(format_args!("the server failed on the host ({status}); daemon.log there has what it said")))
            }
            _ => Ok(()),
        },
    }
}
