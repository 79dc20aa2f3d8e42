//! `ssh-config`, and the `ssh-proxy` that it makes ssh run.

use boxlink::{Client, Stdio, Streams};
use clap::Args;

use super::Status;

#[derive(Debug, Args)]
pub struct SshConfig {}

impl SshConfig {
    pub fn run(self, _client: &Client) -> Status {
        Err(boxlink::Error::failed("not built yet"))
    }
}

#[derive(Debug, Args)]
pub struct SshProxy {
    name: String,
}

impl SshProxy {
    pub fn run(self, client: &Client) -> Status {
        Ok(client
            .sandbox(&self.name)
            .ssh_server(Streams { stdin: Stdio::Inherit, ..Streams::default() })?
            .wait()?
            .code())
    }
}
