//! Carries the link over stdin and stdout, for boxes that are reached by running a command in them.
//!
//! The guest itself is a separate process, so that it outlives each connection.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use boxlink_protocol::descriptor::enlarge_pipe;
use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::frame::MAX_PAYLOAD;
use boxlink_protocol::handshake::BRIDGE_READY;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os;
use clap::Args;

use crate::folder;

const START_POLL: Duration = Duration::from_millis(5);
const START_POLLS: usize = 2000;

#[derive(Debug, Args)]
pub struct Options {
    /// Names the box, so that several can share a machine
    id: String,

    /// Wait for a guest that is starting, instead of starting one
    #[arg(long)]
    existing: bool,
}

/// Where the guest of box `id` listens.
pub fn socket(id: &str) -> io::Result<PathBuf> {
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(io::Error::other("a box id has only letters and digits"));
    }
    Ok(folder::shared()?.join(format!("{id}.sock")))
}

pub fn verify(digest: Digest) -> io::Result<()> {
    let program = File::open(own_program())?;
    if copy_hashed(program, io::sink())? == digest {
        Ok(())
    } else {
        Err(io::Error::other("this program has been changed"))
    }
}

/// Where this program is, even in a root with no /proc.
pub fn own_program() -> PathBuf {
    std::env::current_exe().ok().or_else(|| std::env::args_os().next().map(Into::into)).unwrap_or_default()
}

pub fn run(options: &Options) -> io::Result<()> {
    let guest = reach(options)?;
    os::enlarge_socket(&guest);
    let [stdin, stdout] = [io::stdin().as_fd(), io::stdout().as_fd()].map(|fd| {
        enlarge_pipe(fd);
        fd.try_clone_to_owned().map(File::from)
    });
    let (stdin, mut stdout, to_guest) = (stdin?, stdout?, guest.try_clone()?);
    stdout.write_all(format!("\n{BRIDGE_READY}\n").as_bytes())?;
    std::thread::spawn(move || {
        let _ = copy(stdin, &to_guest);
        to_guest.shutdown(Shutdown::Both)
    });
    copy(&guest, stdout)
}

/// `io::copy` would splice, which holds a pipe's lock while it waits on the socket.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; MAX_PAYLOAD];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn reach(options: &Options) -> io::Result<UnixStream> {
    let path = socket(&options.id)?;
    let connect = || os::at_socket(&path, |path| UnixStream::connect(path));
    let mut started = match connect() {
        Ok(guest) => return Ok(guest),
        Err(_) if options.existing => None,
        Err(_) => Some(start(&options.id)?),
    };
    for _ in 0..START_POLLS {
        // One that lost a race to start has exited, and the winner answers.
        let exited = started.as_mut().is_some_and(|guest| !matches!(guest.try_wait(), Ok(None)));
        match connect() {
            Ok(guest) => return Ok(guest),
            Err(_) if exited => break,
            Err(_) => std::thread::sleep(START_POLL),
        }
    }
    let mut complaint = String::new();
    if let Some(mut guest) = started {
        let _ = guest.kill();
        guest.stderr.take().map(|mut stderr| stderr.read_to_string(&mut complaint));
    }
    Err(io::Error::other(format!("the guest did not start. {}", complaint.trim())))
}

fn start(id: &str) -> io::Result<std::process::Child> {
    let mut guest = Command::new(own_program());
    guest.args(["serve", "--listen", &format!("bridge:{id}")]);
    guest.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    // SAFETY: the closure makes one system call.
    unsafe { guest.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    guest.spawn()
}
