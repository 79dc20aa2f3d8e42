//! A command's pipes or terminal, from the guest's side.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use boxlink_protocol::descriptor::{Sink, Source, set_nonblocking};
use boxlink_protocol::message::exec::{Exec, Size};
use boxlink_protocol::session::Receiver;
use bytes::Bytes;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcsetattr};

use super::process::Process;

/// A terminal cannot say how much it holds, but it is never more than this.
const TERMINAL_CAPACITY: usize = 256 << 10;

/// How long a pipe that a command's children still hold is waited on.
const LINGER: Duration = Duration::from_secs(1);

/// Time that a slow reader takes is not counted against them until they have written this much.
const LINGER_BYTES: usize = 1 << 20;

const END_OF_FILE: u8 = 4;

nix::ioctl_read_bad!(bytes_held, libc::FIONREAD, libc::c_int);
nix::ioctl_write_ptr_bad!(set_size, libc::TIOCSWINSZ, Winsize);

/// Both sides of a command's three streams.
pub struct Stdio {
    pub child: [OwnedFd; 3],
    pub stdin: Option<Input>,
    pub stdout: Source,
    pub stderr: Option<Source>,
    pub terminal: Option<OwnedFd>,
}

impl Stdio {
    pub fn for_command(exec: &Exec, uid: Option<u32>) -> io::Result<Self> {
        let stdio = match &exec.terminal {
            Some(terminal) => Self::terminal(terminal.size)?,
            None => Self::pipes(exec.stdin, exec.merge_stderr)?,
        };
        // Programs reopen these through /dev/stdout and /dev/tty, which only the owner may.
        for fd in stdio.child.iter().skip(usize::from(!exec.stdin)).filter(|_| uid.is_some()) {
            let _ = std::os::unix::fs::fchown(fd, uid, None);
        }
        Ok(stdio)
    }

    fn pipes(with_input: bool, merged: bool) -> io::Result<Self> {
        let output = || {
            let (ours, theirs) = io::pipe()?;
            set_nonblocking(&ours)?;
            io::Result::Ok((Source::new(ours.into())?, OwnedFd::from(theirs)))
        };
        let (stdin, input) = match (!with_input).then(|| File::open("/dev/null").ok()).flatten() {
            Some(null) => (None, null.into()),
            None => {
                let (theirs, ours) = io::pipe()?;
                set_nonblocking(&ours)?;
                (with_input.then(|| Input::new(ours.into(), false)).transpose()?, theirs.into())
            }
        };
        let (stdout, out) = output()?;
        let (stderr, error) = (!merged).then(output).transpose()?.unzip();
        let error = error.map_or_else(|| out.try_clone(), Ok)?;
        Ok(Self { child: [input, out, error], stdin, stdout, stderr, terminal: None })
    }

    fn terminal(size: Size) -> io::Result<Self> {
        let OpenptyResult { master, slave } = openpty(&winsize(size), None)?;
        for fd in [&master, &slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let mut modes = tcgetattr(&slave)?;
        modes.input_flags |= InputFlags::IUTF8;
        tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
        set_nonblocking(&master)?;
        Ok(Self {
            child: [slave.try_clone()?, slave.try_clone()?, slave],
            stdin: Some(Input::new(master.try_clone()?, true)?),
            stdout: Source::new(master.try_clone()?)?,
            stderr: None,
            terminal: Some(master),
        })
    }
}

fn winsize(size: Size) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

pub fn resize(terminal: BorrowedFd<'_>, size: Size) {
    // SAFETY: the pointer is to a live `Winsize`. The call cannot fail on a terminal.
    let _ = unsafe { set_size(terminal.as_raw_fd(), &winsize(size)) };
}

/// A command's stdin.
#[derive(Debug)]
pub struct Input {
    sink: Sink,
    is_terminal: bool,
    mid_line: bool,
}

impl Input {
    fn new(fd: OwnedFd, is_terminal: bool) -> io::Result<Self> {
        Ok(Self { sink: Sink::new(fd)?, is_terminal, mid_line: false })
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub async fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        self.mid_line = !matches!(bytes.last(), Some(b'\n' | b'\r'));
        self.sink.write(bytes).await
    }

    /// Passes on all of a lane, and says whether it reached its end.
    pub async fn feed(&mut self, from: &mut Receiver) -> io::Result<bool> {
        loop {
            match from.receive().await {
                Ok(Some(bytes)) => self.write(bytes).await?,
                Ok(None) => return Ok(true),
                Err(_) => return Ok(false),
            }
        }
    }

    /// A terminal cannot be half closed, so it gets the key that means the same.
    pub async fn close(mut self) {
        if self.is_terminal {
            // The first one only delivers an unfinished line.
            let _ = self.sink.write(vec![END_OF_FILE; 1 + usize::from(self.mid_line)].into()).await;
        }
    }
}

/// A command's stdout or stderr, which ends when the command does, or soon after if it has left a child writing.
#[derive(Debug)]
pub struct Output {
    source: Option<Source>,
    process: Arc<Process>,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    Running,
    /// The command has ended, and a child such as `tee` may still hold some of its output.
    Lingering {
        since: Instant,
        waited: Duration,
        bytes: usize,
    },
    /// Only this much more is passed on.
    Closing(usize),
}

impl Output {
    pub fn new(source: Source, process: Arc<Process>) -> Self {
        Self { source: Some(source), process, phase: Phase::Running }
    }

    /// The next bytes. It can be cancelled safely.
    pub async fn next(&mut self) -> Option<Bytes> {
        let source = self.source.as_mut()?;
        let left = loop {
            self.phase = match &mut self.phase {
                Phase::Running => tokio::select! {
                    biased;
                    _ = self.process.exit() => match self.process.has_terminal {
                        true => Phase::Closing(TERMINAL_CAPACITY),
                        false => Phase::Lingering { since: Instant::now(), waited: Duration::ZERO, bytes: 0 },
                    },
                    // A terminal that nobody has open any more fails instead of ending.
                    bytes = source.read() => return bytes.ok().flatten(),
                },
                Phase::Lingering { since, waited, bytes } => {
                    let start = Instant::now();
                    let goes_on = *waited < LINGER && (since.elapsed() < LINGER || *bytes < LINGER_BYTES);
                    if goes_on && let Ok(read) = tokio::time::timeout(LINGER - *waited, source.read()).await {
                        *waited += start.elapsed();
                        return read.ok().flatten().inspect(|read| *bytes += read.len());
                    }
                    Phase::Closing(held(source))
                }
                Phase::Closing(left) => break left,
            };
        };
        if let Some(bytes) = (*left > 0).then(|| source.read_ready(*left)).flatten() {
            *left -= bytes.len();
            return Some(bytes);
        }
        // Children that live on may still write, and must neither block nor die of it.
        let mut source = self.source.take()?;
        crate::task::spawn(async move { while let Ok(Some(_)) = source.read().await {} });
        None
    }
}

fn held(source: &Source) -> usize {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    let _ = unsafe { bytes_held(source.as_fd().as_raw_fd(), &raw mut count) };
    usize::try_from(count).unwrap_or(0)
}
