//! Stands in for a command in a box: signals and window sizes that reach this process go on to it.

use std::io::{self, IsTerminal};
use std::mem::MaybeUninit;

use boxlink::{Child, Client, Command, Controller, Error, Exit, Result, Sandbox, Stdio};
use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};

use super::terminal::{self, RawMode};

const FORWARDED: [Signal; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

/// Enter before starting the command, so that no signal falls in between.
pub struct Foreground {
    signals: SigSet,
    _raw: Option<RawMode>,
}

impl Foreground {
    /// For a command of our own, which gets the signals that we would.
    pub fn enter(on_terminal: bool) -> Result<Self> {
        let raw = (on_terminal && io::stdin().is_terminal()).then(RawMode::enter).transpose();
        let raw = raw.map_err(Error::cannot("set up the terminal"))?;
        let forwarded = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal));
        let signals = SigSet::from_iter(forwarded.chain(on_terminal.then_some(SIGWINCH)));
        signals.thread_block().map_err(Error::cannot("take signals"))?;
        Ok(Self { signals, _raw: raw })
    }

    pub fn steer(&self, child: Child) -> Child {
        let (signals, controller) = (self.signals, child.controller());
        std::thread::spawn(move || {
            // The window may have changed since its size was first taken.
            if signals.contains(SIGWINCH) {
                forward(SIGWINCH, &controller);
            }
            while let Ok(signal) = signals.wait() {
                forward(signal, &controller);
            }
        });
        child
    }
}

fn forward(signal: Signal, controller: &Controller) {
    match signal {
        SIGWINCH => terminal::size().into_iter().for_each(|size| controller.resize(size)),
        // The command has no terminal of ours to be stopped by, so it gets the signal that always works.
        SIGTSTP => {
            controller.signal(boxlink::Signal::STOP);
            let _ = raise(SIGSTOP);
        }
        _ => signal.as_str().parse().into_iter().for_each(|signal| controller.signal(signal)),
    }
}

/// What `nohup`, or a shell's `&`, has shielded us from must not reach the command either.
fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Runs a command with our stdin, and on a terminal if we are on one.
pub fn interact(client: &Client, sandbox: &Sandbox, command: Command) -> Result<Exit> {
    let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let command = if on_terminal { terminal::like_ours(command) } else { command };
    let foreground = Foreground::enter(on_terminal)?;
    if on_terminal {
        super::approvals::ring_for(client, sandbox.info()?.name);
    }
    foreground.steer(command.stdin(Stdio::Inherit).spawn()?).wait()
}
