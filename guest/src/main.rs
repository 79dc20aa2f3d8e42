//! The static program that runs in every box. It does what the host asks and decides nothing.

mod agent;
mod exec;
mod files;
mod folder;
mod init;
mod server;
mod static_link;
mod tools;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};

/// The status for a failure of the guest itself, as opposed to its main command.
const FAILED: u8 = 125;

#[derive(Debug, Parser)]
#[command(version, about)]
enum Command {
    /// Wait for the host's link, reap orphans, and optionally run a main command
    Serve(Serve),
}

#[derive(Debug, Args)]
struct Serve {
    /// Where the host connects: unix:PATH, or fd:N for a listening socket that is already open
    #[arg(long, value_name = "ADDRESS")]
    listen: server::Address,

    /// Keep the agent socket and installed tools here [default: /var/lib/boxlink, or the first
    /// that works of ~/.local/state/boxlink-guest and /tmp/boxlink-UID]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,

    /// Run this too, pass signals on to it, and exit with its status
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(serve) => init::run(&serve),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("boxlink-guest: {error}");
        error.status()
    }))
}
