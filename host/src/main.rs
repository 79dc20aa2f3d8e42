//! The `boxlink` command, and the daemon that it starts.

mod cli;
mod daemon;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    cli::complete();
    ExitCode::from(cli::Cli::parse().run().unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "boxlink: {error}");
        error.exit_code()
    }))
}
