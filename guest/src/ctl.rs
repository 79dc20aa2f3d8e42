//! `boxlink-ctl`, with which programs in the box ask things of the host.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use boxlink_protocol::message::control::{Answer, Call};
use boxlink_protocol::{codec, os};
use clap::Parser;
use nix::sys::socket::{Shutdown, shutdown};

use crate::{FAILED, access, bridge, folder};

pub const NAME: &str = "boxlink-ctl";

/// Ask the host that this box belongs to
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
enum Command {
    /// Say what this box may do now, and how to ask for more
    Status,
    /// Put this box's own branch on the host as a local branch, publishing nothing
    Land,
    /// What ssh runs to reach a server from a box that has no network.
    #[command(hide = true)]
    Connect { host: String, port: u16 },
}

pub fn run() -> u8 {
    match Command::parse() {
        Command::Land => call(&Call::Land, false),
        Command::Status => ask(&Call::Status, false).or_else(|_| last_status()).unwrap_or_else(complain),
        Command::Connect { host, port } => access::git_ssh::tunnel(&host, port).map_or_else(complain, |()| 0),
    }
}

fn complain(error: io::Error) -> u8 {
    let _ = writeln!(io::stderr(), "boxlink: {}", os::reason(&error));
    FAILED
}

fn last_status() -> io::Result<u8> {
    let status = fs::read_to_string(guest_folder()?.join(access::STATUS))?;
    write!(
        io::stdout(),
        "The host is away, so nothing that needs it works now. When it was last here:\n\n{status}"
    )
    .map(|()| 0)
}

pub fn guest_folder() -> io::Result<PathBuf> {
    std::env::var_os(folder::VARIABLE).map(PathBuf::from).map_or_else(folder::shared, Ok)
}

/// Makes a call, passing stdin on if asked to, and returns the status to exit with.
pub fn call(call: &Call, with_input: bool) -> u8 {
    let away = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::ConnectionReset
        | io::ErrorKind::ConnectionRefused
        | io::ErrorKind::BrokenPipe => {
            io::Error::other("this needs the host, which is away or left before it was done")
        }
        _ => error,
    };
    ask(call, with_input).map_err(away).unwrap_or_else(complain)
}

fn ask(call: &Call, with_input: bool) -> io::Result<u8> {
    let mut host =
        os::at_socket(&guest_folder()?.join(folder::CONTROL_SOCKET), |path| UnixStream::connect(path))?;
    host.write_all(&codec::encode(call)?)?;
    if with_input {
        feed(host.try_clone()?.into());
    }
    let (mut host, mut stdout) = (BufReader::new(host), raw_stdout()?);
    loop {
        match codec::read_blocking(&mut host)? {
            Answer::Stdout(bytes) => stdout.write_all(&bytes.0)?,
            Answer::Stderr(bytes) => io::stderr().write_all(&bytes.0)?,
            Answer::Exit(status) => return Ok(status),
        }
    }
}

/// Stdout with no buffer in front of it.
pub fn raw_stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Copies stdin to a socket on another thread, and then half-closes it.
pub fn feed(socket: OwnedFd) {
    std::thread::spawn(move || {
        let socket = File::from(socket);
        let _ = bridge::copy(io::stdin(), &socket);
        shutdown(socket.as_raw_fd(), Shutdown::Write)
    });
}
