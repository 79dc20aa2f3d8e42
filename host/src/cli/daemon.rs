//! `daemon`.

use boxlink::{Client, DaemonStatus};
use clap::Subcommand;
use serde_json::json;

use super::Status;
use super::output::{self, Format};

/// What `status` exits with when there is no daemon.
const NOT_RUNNING: u8 = 1;

#[derive(Debug, Subcommand)]
pub enum Daemon {
    /// Start it now, as any other command would
    Start,
    /// Stop it; boxes and detached commands keep running
    Stop,
    /// Say whether it runs, and exit with 1 if not
    Status(Format),
    /// Be the daemon, in the foreground, as under a service manager
    Serve {
        #[arg(long, hide = true)]
        detach: bool,
    },
}

impl Daemon {
    pub fn run(self, client: &Client) -> Status {
        match self {
            Self::Start => drop(client.start_daemon()?),
            Self::Stop => drop(client.stop_daemon()?),
            Self::Serve { detach } => crate::daemon::run(client.home().clone(), detach)?,
            Self::Status(format) => {
                let Some(DaemonStatus { pid, release, socket, boxes }) = client.daemon_status()? else {
                    return format
                        .print(&json!({ "running": false }), || output::line("not running"))
                        .map(|()| NOT_RUNNING);
                };
                let status = json!({ "running": true, "pid": pid, "release": release, "socket": socket, "boxes": boxes });
                format.print(&status, || {
                    output::line(format_args!("running: pid {pid}, release {release}, boxes {boxes}"))
                })?;
            }
        }
        Ok(0)
    }
}
