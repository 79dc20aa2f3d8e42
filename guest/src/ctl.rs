//! `boxlink-ctl`, with which programs in the box ask things of the host.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use boxlink_protocol::message::control::{Answer, Call};
use boxlink_protocol::{codec, os};
use clap::Parser;

use crate::{FAILED, folder};

pub const NAME: &str = "boxlink-ctl";

/// Ask the host that this box belongs to
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
enum Command {
    /// Put this box's own branch on the host as a local branch, publishing nothing
    Land,
}

pub fn run() -> u8 {
    let call = match Command::parse() {
        Command::Land => Call::Land,
    };
    ask(&call).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{NAME}: the host is not there to answer ({})", os::reason(&error));
        FAILED
    })
}

/// Connects to one of the guest's sockets.
pub fn connect(socket: &str) -> io::Result<UnixStream> {
    let folder = std::env::var_os(folder::VARIABLE).map(PathBuf::from).map_or_else(folder::shared, Ok)?;
    os::at_socket(&folder.join(socket), |path| UnixStream::connect(path))
}

fn ask(call: &Call) -> io::Result<u8> {
    let mut host = connect(folder::CONTROL_SOCKET)?;
    host.write_all(&codec::encode(call)?)?;
    loop {
        match codec::read_blocking(&mut host)? {
            Answer::Stdout(bytes) => io::stdout().write_all(&bytes.0)?,
            Answer::Stderr(bytes) => io::stderr().write_all(&bytes.0)?,
            Answer::Exit(status) => return Ok(status),
        }
    }
}
