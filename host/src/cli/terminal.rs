//! The user's terminal.

use std::env;
use std::io::{self, PipeWriter, Read};

use boxlink::{Command, Size};
use nix::libc;
use nix::pty::Winsize;
use nix::sys::signal::SigSet;
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{ForkResult, fork};

nix::ioctl_read_bad!(read_size, libc::TIOCGWINSZ, Winsize);

/// The size of whichever of our streams is a terminal.
pub fn size() -> Option<Size> {
    (0..=2).find_map(|fd| {
        let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointer is to a live `Winsize`.
        unsafe { read_size(fd, &raw mut size) }.ok()?;
        (size.ws_row > 0 && size.ws_col > 0).then_some(Size { rows: size.ws_row, columns: size.ws_col })
    })
}

/// Gives `command` a terminal like the one that we are on.
pub fn like_ours(command: Command) -> Command {
    let command = command.terminal(env::var("TERM").unwrap_or_default(), size().unwrap_or_default());
    env::var_os("COLORTERM").into_iter().fold(command, |command, value| command.env("COLORTERM", value))
}

/// Passes every key on untouched until it is dropped, or this process dies in any way.
pub struct RawMode {
    saved: Termios,
    _lifeline: PipeWriter,
}

impl RawMode {
    /// Call it before any thread is started.
    pub fn enter() -> io::Result<Self> {
        Self::with(cfmakeraw)
    }

    /// The same for keys, while output is still laid out in lines.
    pub fn keys_only() -> io::Result<Self> {
        Self::with(|modes| modes.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO))
    }

    fn with(change: fn(&mut Termios)) -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        change(&mut raw);
        let lifeline = watch_over(&saved, &raw)?;
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self { saved, _lifeline: lifeline })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.saved);
    }
}

/// No code of ours runs after `kill -9`, so a child waits for the pipe to close and restores the terminal.
fn watch_over(saved: &Termios, raw: &Termios) -> io::Result<PipeWriter> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: there is no other thread, and the child makes only system calls.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        return Ok(writer);
    }
    drop(writer);
    let _ = SigSet::all().thread_set_mask();
    let _ = reader.read(&mut [0]);
    // A shell that has taken the terminal back has set it up in its own way.
    if tcgetattr(io::stdin())
        .is_ok_and(|now| (now.local_flags, now.output_flags) == (raw.local_flags, raw.output_flags))
    {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, saved);
    }
    // SAFETY: it ends the child without running anything that belongs to the parent.
    unsafe { libc::_exit(0) }
}
