//! Runs the programs that keep secrets.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use boxlink::rpc::Surroundings;
use boxlink_protocol::os;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::daemon::transport::command;

/// A password manager may wait for the user.
const TIMEOUT: Duration = Duration::from_secs(120);

/// What a program prints, if it succeeds. `wanted` is the forge or variable that it is run for.
pub async fn run(
    surroundings: &Surroundings,
    argv: &[&str],
    input: &str,
    wanted: &str,
) -> io::Result<String> {
    judge(argv[0], &output(surroundings, argv, input, wanted).await?)
}

/// Runs a program away from any project, with no way to prompt on a terminal.
pub async fn output(
    surroundings: &Surroundings,
    argv: &[&str],
    input: impl AsRef<[u8]>,
    wanted: &str,
) -> io::Result<Output> {
    let mut command = command(surroundings, argv);
    // What the daemon happened to inherit grants nothing.
    for inherited in [
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "GH_ENTERPRISE_TOKEN",
        "GITHUB_ENTERPRISE_TOKEN",
        "GIT_ASKPASS",
        "SSH_ASKPASS",
    ] {
        command.env_remove(inherited);
    }
    command.env("BOXLINK_FOR", wanted).env("GIT_TERMINAL_PROMPT", "0").current_dir("/");
    let cannot = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot run {}: {}", argv[0], os::reason(&error)))
    };
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot)?;
    if let Some(mut stdin) = child.stdin.take() {
        // A program that needs no input may have closed it.
        let _ = stdin.write_all(input.as_ref()).await;
    }
    timeout(TIMEOUT, child.wait_with_output()).await?
}

pub fn judge(program: &str, output: &Output) -> io::Result<String> {
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(io::Error::other(format!(
            "{program} failed: {:.200}",
            said.trim().lines().next().unwrap_or("it gave no reason")
        ))),
    }
}
