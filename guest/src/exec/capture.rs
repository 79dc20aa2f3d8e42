//! Runs a program for the guest's own purposes, from a blocking thread.

use std::io;
use std::sync::Arc;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::Exec;
use tokio::runtime::Handle;

use super::{Output, Started};
use crate::server::Guest;

/// The most that is taken from each stream. A program that writes more gets SIGPIPE.
const MAX_OUTPUT: usize = 256 << 20;

/// How apt, apk and git begin the line that says why they failed.
const CAUSES: [&str; 3] = ["E:", "ERROR", "fatal:"];

impl Guest {
    /// The program's stdout. Any status but 0 is an error, and a missing program is `NotFound`.
    pub fn capture(self: &Arc<Self>, exec: Exec) -> io::Result<Vec<u8>> {
        let (guest, runtime) = (self.clone(), Handle::current());
        // Only the thread that reaps may start a process.
        runtime.block_on(runtime.spawn(async move {
            let Started { process, stdout, stderr, .. } =
                guest.processes.start(&exec).map_err(|failure| match failure {
                    Failure::NotFound(why) => io::Error::new(io::ErrorKind::NotFound, why),
                    other => io::Error::other(other),
                })?;
            let (exit, stdout, stderr) = tokio::join!(process.exit(), collect(Some(stdout)), collect(stderr));
            if exit.success() {
                return Ok(stdout);
            }
            let stderr = String::from_utf8_lossy(&stderr);
            let cause = stderr
                .lines()
                .find(|line| CAUSES.iter().any(|start| line.starts_with(start)))
                .or(stderr.lines().last())
                .unwrap_or_default();
            Err(io::Error::other(format!("{} {exit}: {cause:.500}", exec.argv[0])))
        }))?
    }
}

async fn collect(mut output: Option<Output>) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(output) = output.as_mut().filter(|_| all.len() < MAX_OUTPUT)
        && let Some(bytes) = output.next().await
    {
        all.extend_from_slice(&bytes);
    }
    all
}
