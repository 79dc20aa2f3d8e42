//! `forward`.

use boxlink::{Client, ForwardStatus};
use clap::Args;
use serde_json::{Value, json};

use super::Status;
use super::output::{self, Format};

#[derive(Debug, Args)]
#[command(
    after_help = "A forward stays until it is removed, across restarts. Both ends are on loopback only."
)]
pub struct Forward {
    /// Let the box reach a port of the host, instead of the other way round
    #[arg(short = 'R', long, requires = "ports")]
    reverse: bool,

    /// Remove the forward
    #[arg(long, visible_alias = "rm", requires = "ports")]
    remove: bool,

    /// List the forwards, as giving no ports does
    #[arg(long, conflicts_with = "ports")]
    list: bool,

    #[command(flatten)]
    format: Format,

    /// The box
    #[arg(value_name = "BOX")]
    name: String,

    /// The host's port (0 for any free one) and the box's, or one number for both
    #[arg(value_name = "[LOCAL:]REMOTE", value_parser = ports)]
    ports: Option<(u16, u16)>,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    local
        .parse()
        .ok()
        .zip(remote.parse().ok())
        .ok_or("expected a port from 0 to 65535, or two with a colon between")
}

fn as_json(ForwardStatus { forward, problem }: &ForwardStatus) -> Value {
    let boxlink::Forward { reverse, host_port, box_port } = forward;
    json!({ "name": forward.to_string(), "reverse": reverse, "host_port": host_port, "box_port": box_port, "problem": problem })
}

impl Forward {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = client.sandbox(&self.name);
        match self.ports.map(|(host_port, box_port)| boxlink::Forward {
            reverse: self.reverse,
            host_port,
            box_port,
        }) {
            Some(forward) if self.remove => sandbox.remove_forward(forward)?,
            Some(forward) => {
                let forward = sandbox.forward(forward)?;
                self.format
                    .print(&as_json(&ForwardStatus { forward, problem: None }), || output::line(forward))?;
            }
            None => {
                let all = sandbox.forwards()?;
                let rows = all
                    .iter()
                    .map(|status| [status.forward.to_string(), status.problem.clone().unwrap_or_default()]);
                self.format.print(&all.iter().map(as_json).collect::<Vec<_>>(), || {
                    output::table(["FORWARD", ""], rows)
                })?;
            }
        }
        Ok(0)
    }
}
