//! Where a command's streams go. The daemon is handed the descriptors, so bytes do not pass through here.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use boxlink_protocol::descriptor::set_nonblocking;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use crate::{Error, Result};

/// One stream of a command.
#[derive(Debug)]
pub enum Stdio {
    /// Empty input, or output that is thrown away.
    Null,
    /// This process's own.
    Inherit,
    /// A pipe, whose other end is on the [`Child`](crate::Child).
    Piped,
    /// A file, pipe or socket.
    Fd(OwnedFd),
}

/// All three streams. The default is empty input and this process's own output.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Streams {
    pub stdin: Stdio,
    pub stdout: Stdio,
    pub stderr: Stdio,
}

impl Default for Streams {
    fn default() -> Self {
        Self { stdin: Stdio::Null, stdout: Stdio::Inherit, stderr: Stdio::Inherit }
    }
}

/// The daemon's end of a stream, and ours if it is a pipe.
pub struct Ends<T> {
    pub theirs: OwnedFd,
    pub ours: Option<T>,
}

pub struct Opened {
    pub stdin: Option<Ends<PipeWriter>>,
    pub stdout: Ends<PipeReader>,
    pub stderr: Ends<PipeReader>,
}

impl Streams {
    pub(super) fn open(self) -> Result<Opened> {
        let open = || {
            let stdout = output(self.stdout, io::stdout().as_fd())?;
            io::Result::Ok(Opened {
                stdin: input(self.stdin)?,
                stdout,
                stderr: output(self.stderr, io::stderr().as_fd())?,
            })
        };
        open().map_err(Error::cannot("set up the command's streams"))
    }
}

impl Opened {
    /// Whether stdout and stderr lead to one place, as after `2>&1`.
    pub fn outputs_meet(&self) -> bool {
        let identity = |ends: &Ends<_>| fstat(&ends.theirs).ok().map(|stat| (stat.st_dev, stat.st_ino));
        self.stdout.ours.is_none()
            && identity(&self.stdout).is_some_and(|out| Some(out) == identity(&self.stderr))
    }
}

fn output(stdio: Stdio, own: BorrowedFd<'_>) -> io::Result<Ends<PipeReader>> {
    let theirs = match stdio {
        Stdio::Null => File::options().write(true).open("/dev/null")?.into(),
        Stdio::Inherit => own.try_clone_to_owned()?,
        Stdio::Fd(fd) => fd,
        Stdio::Piped => {
            let (ours, theirs) = io::pipe()?;
            set_nonblocking(&theirs)?;
            return Ok(Ends { theirs: theirs.into(), ours: Some(ours) });
        }
    };
    Ok(Ends { theirs, ours: None })
}

fn input(stdio: Stdio) -> io::Result<Option<Ends<PipeWriter>>> {
    let source = match stdio {
        Stdio::Null => return Ok(None),
        Stdio::Inherit => Some(io::stdin().as_fd().try_clone_to_owned()?),
        Stdio::Fd(fd) => Some(fd),
        Stdio::Piped => None,
    };
    let terminal = match source {
        Some(theirs) if !theirs.is_terminal() => return Ok(Some(Ends { theirs, ours: None })),
        terminal => terminal,
    };
    let (theirs, ours) = io::pipe()?;
    set_nonblocking(&theirs)?;
    let Some(terminal) = terminal else { return Ok(Some(Ends { theirs: theirs.into(), ours: Some(ours) })) };
    // Job control does not apply to the daemon, which would take keys that are meant for the shell.
    std::thread::Builder::new().spawn(move || relay(terminal.into(), ours))?;
    Ok(Some(Ends { theirs: theirs.into(), ours: None }))
}

/// Copies until either side ends. It never waits in a read, so it takes no key after the command is gone.
fn relay(mut terminal: File, mut pipe: PipeWriter) -> io::Result<()> {
    let mut keys = [0; 4096];
    loop {
        let mut watched =
            [PollFd::new(terminal.as_fd(), PollFlags::POLLIN), PollFd::new(pipe.as_fd(), PollFlags::POLLHUP)];
        match poll(&mut watched, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            other => other?,
        };
        let count = if watched[1].any() == Some(true) { 0 } else { terminal.read(&mut keys)? };
        if count == 0 {
            return Ok(());
        }
        pipe.write_all(&keys[..count])?;
    }
}
