//! The static program that runs in every box. It does what the host asks and decides nothing.

mod access;
mod bridge;
mod ctl;
mod exec;
mod files;
mod folder;
mod forward;
mod host_files;
mod init;
mod server;
mod ssh;
mod static_link;
mod sync;
mod task;
mod tools;
mod workspace;
mod written;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::status::FAILED;
use clap::error::ContextKind;
use clap::{Args, Parser};

#[derive(Debug, Parser)]
#[command(version, about)]
enum Command {
    /// Wait for the host's link, reap orphans, and optionally run a main command
    Serve(Serve),
    /// Join stdin and stdout to the guest of a box, starting one if need be (the host runs this)
    Bridge(bridge::Options),
    /// Exit with 0 if this program has the given SHA-256 digest (the host runs this)
    Verify { digest: Digest },
    /// Serve SFTP on stdin and stdout (the SSH server runs this)
    Sftp,
}

#[derive(Debug, Args)]
struct Serve {
    /// Where the host connects: unix:PATH, vsock:PORT, ssh:ADDR:PORT, or fd:N for an open listening socket
    #[arg(long, value_name = "ADDRESS")]
    listen: server::Address,

    /// For vsock: the context that may connect
    #[arg(long, value_name = "CID", default_value_t = tokio_vsock::VMADDR_CID_HOST)]
    peer_cid: u32,

    #[command(flatten)]
    ssh: ssh::Options,

    /// As a machine's init, end by rebooting instead of powering off, which is how Firecracker exits
    #[arg(long)]
    reboot: bool,

    /// Keep the agent socket and installed tools here [default: /var/lib/boxlink, or the first
    /// that works of ~/.local/state/boxlink-guest and /tmp/boxlink-UID]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,

    /// As PID 1: limit the number of processes, and end those that fill the disk of --dir (the host passes this)
    #[arg(long)]
    guard: bool,

    /// Run under this seccomp program (the host passes this)
    #[arg(long, value_name = "FILE")]
    seccomp: Option<PathBuf>,

    /// Run this too, pass signals on to it, and exit with its status
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    match std::env::args_os().next().map(PathBuf::from) {
        Some(name) if name.ends_with(ctl::NAME) => return ctl::run().into(),
        Some(name) if name.ends_with(ctl::OPENER) => return ctl::open().into(),
        Some(name) if name.ends_with(access::git_ssh::NAME) => return access::git_ssh::run().into(),
        Some(name) if name.ends_with(access::gpg::NAME) => return access::gpg::run().into(),
        _ => {}
    }
    let outcome = match parse() {
        Command::Serve(serve) => return init::run(&serve).into(),
        Command::Bridge(options) => bridge::run(&options),
        Command::Verify { digest } => bridge::verify(digest),
        Command::Sftp => ssh::sftp(),
    };
    outcome.inspect_err(|error| warn(boxlink_protocol::os::reason(error))).map_or(FAILED, |()| 0).into()
}

/// A kernel hands its init each word of its command line that it does not know, and panics if init exits.
fn parse() -> Command {
    let mut words: Vec<_> = std::env::args_os().collect();
    loop {
        let error = match Command::try_parse_from(&words) {
            Ok(command) => return command,
            Err(error) => error,
        };
        let unknown = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg]
            .iter()
            .find_map(|kind| error.get(*kind));
        let place = unknown.and_then(|unknown| words.iter().rposition(|word| *word == *unknown.to_string()));
        match place.filter(|_| error.use_stderr() && init::Machine::claim().is_some()) {
            Some(place) => warn(format_args!("ignoring the argument {}", words.remove(place).display())),
            None => error.exit(),
        }
    }
}

/// Unlike `eprintln!`, survives a stderr that nobody reads any more.
fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "boxlink-guest: {message}");
}
