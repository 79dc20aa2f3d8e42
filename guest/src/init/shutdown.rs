//! Ends every process that the guest is responsible for: politely, then not.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getpid};

use crate::exec::{descendants, reap};
use crate::server;

/// Longer than the server's own, so that it can tell the host how its commands ended.
const GRACE: Duration = server::GRACE.saturating_add(Duration::from_secs(1));

/// How long killed processes get to disappear, and how often their late children are looked for.
const KILL_ROUND: Duration = Duration::from_millis(200);
const KILL_ROUNDS: usize = 10;

pub fn end_everything() {
    signal_everything(Signal::SIGTERM);
    signal_everything(Signal::SIGCONT);
    let mut childless = reap_for(GRACE);
    for _ in 0..KILL_ROUNDS {
        if !childless {
            signal_everything(Signal::SIGKILL);
            childless = reap_for(KILL_ROUND);
        }
    }
}

/// Only PID 1 owns every process that it can see. Anywhere else, the guest owns its descendants.
fn signal_everything(signal: Signal) {
    let targets = if getpid().as_raw() == 1 { vec![Pid::from_raw(-1)] } else { descendants(getpid()) };
    for pid in targets {
        // It may have exited since.
        let _ = kill(pid, signal);
    }
}

/// Says whether every child was gone in time.
fn reap_for(patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    loop {
        match (reap(), deadline.checked_duration_since(Instant::now())) {
            (Ok(Some(_)), _) => {}
            (Ok(None), Some(left)) => {
                let (child, left) = (SigSet::from(Signal::SIGCHLD), TimeSpec::from(left));
                // SAFETY: the set and the time are initialised, and the details may be null.
                unsafe { libc::sigtimedwait(child.as_ref(), std::ptr::null_mut(), left.as_ref()) };
            }
            (Ok(None), None) => return false,
            (Err(_), _) => return true,
        }
    }
}
