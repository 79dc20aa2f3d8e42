//! The parent of everything in the box. It reaps, passes signals on, and shuts down.
//!
//! The server is a child, because orphans land here: each of the two can then wait for any of its
//! children without taking a status that the other wants.

mod guard;
mod machine;
mod main_command;
mod seccomp;
mod shutdown;

use std::io;
use std::os::fd::RawFd;
use std::time::Instant;

use boxlink_protocol::message::exec::Exit;
use boxlink_protocol::os::reason;
use boxlink_protocol::status::{FAILED, of_failed_start};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::unistd::{ForkResult, Pid, fork, getpid};

use self::guard::Guard;
pub use self::machine::Machine;
use crate::Serve;
use crate::access::Access;
use crate::exec::{Environment, reap};
use crate::folder::Folder;
use crate::server::{self, Listener};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {}", reason(.source))]
    Listen { address: String, source: io::Error },
    #[error("cannot set up a folder of its own: {}; name another with --dir", reason(.0))]
    Folder(io::Error),
    #[error("cannot run {program}: {}", reason(.source))]
    Main { program: String, source: io::Error },
    #[error("{}", reason(.0))]
    System(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        Self::System(errno.into())
    }
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Main { source, .. } => of_failed_start(source),
            _ => FAILED,
        }
    }
}

/// Runs the guest and returns its exit status. It returns in the server's process too.
pub fn run(options: &Serve) -> u8 {
    let (parent, machine) = (getpid(), Machine::claim());
    let status = listen(options, parent, machine).unwrap_or_else(|error| {
        crate::warn(&error);
        error.status()
    });
    if let Some(machine) = machine.filter(|_| getpid() == parent) {
        machine.halt(options.reboot);
    }
    status
}

fn listen(options: &Serve, parent: Pid, machine: Option<Machine>) -> Result<u8, Error> {
    machine.inspect(|machine| machine.boot());
    options.seccomp.as_deref().map(seccomp::load).transpose()?;
    take_signals_synchronously()?;
    keep_descriptors_from_children();
    // Commands may run as this same user, and must not be able to read the link out of us.
    prctl::set_dumpable(false)?;
    prctl::set_child_subreaper(true)?;

    let listen = |source| Error::Listen { address: options.listen.to_string(), source };
    let listener = Listener::bind(options).map_err(listen)?;
    let outcome = supervise(options, listener, parent, machine);
    if getpid() == parent {
        options.listen.release();
    }
    outcome
}

fn supervise(
    options: &Serve,
    listener: Listener,
    parent: Pid,
    machine: Option<Machine>,
) -> Result<u8, Error> {
    let folder = Folder::claim(options.dir.as_deref()).map_err(Error::Folder)?;
    let access = Access::prepare(&folder).map_err(Error::Folder)?;
    let mut environment = Environment::of_guest(&folder, machine.is_some());
    access.announce(&folder, &mut environment);
    let guard = options.guard.then(|| Guard::start(folder.path())).transpose()?;
    // SAFETY: no thread has been started, so the child may do anything.
    let ForkResult::Parent { child: server } = (unsafe { fork() })? else {
        return Ok(server::run(server::Setup { parent, machine, listener, access, folder, environment })
            .map(|()| 0)?);
    };
    drop((listener, access));
    let outcome =
        main_command::start(&options.command, &environment).and_then(|main| wait(server, main, guard));
    shutdown::end_everything();
    outcome
}

/// Waits for a reason to shut down, and returns the status to exit with.
fn wait(server: Pid, main: Option<Pid>, mut guard: Option<Guard>) -> Result<u8, Error> {
    let mut next_look = Instant::now();
    loop {
        if let Some(guard) = guard.as_mut().filter(|_| Instant::now() >= next_look) {
            next_look = Instant::now() + guard.look(server);
        }
        let patience =
            guard.as_ref().map(|_| TimeSpec::from(next_look.saturating_duration_since(Instant::now())));
        let patience = patience.as_ref().map_or(std::ptr::null(), |patience| patience.as_ref());
        // SAFETY: the set is initialised, and the kernel accepts null pointers for the details and the time.
        let number = unsafe { libc::sigtimedwait(SigSet::all().as_ref(), std::ptr::null_mut(), patience) };
        match (Signal::try_from(number), main) {
            (Ok(Signal::SIGCHLD), _) => {
                // Signals merge, so one may stand for many children.
                while let Ok(Some((pid, exit))) = reap() {
                    if Some(pid) == main {
                        return Ok(exit.code());
                    } else if pid == server {
                        let how = if exit == Exit::Code(0) { "stopped".into() } else { exit.to_string() };
                        return Err(io::Error::other(format!("the server is gone ({how})")).into());
                    }
                }
            }
            // Being stopped and continued interrupts the wait, and the terminal's complaints are for us.
            _ if number < 0 => {}
            (Ok(Signal::SIGTTIN | Signal::SIGTTOU | Signal::SIGPIPE), _) => {}
            // The host has asked the server for it.
            (Ok(Signal::SIGPWR), _) => return Ok(0),
            // SAFETY: `kill` touches no memory, and a child's pid is its own until it is reaped.
            (_, Some(main)) => _ = unsafe { libc::kill(main.as_raw(), number) },
            (Ok(Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT), None) => {
                return Ok(0);
            }
            _ => {}
        }
    }
}

/// Blocks every signal and gives each its default action.
///
/// PID 1 never receives a signal that has the default action, unless it is blocked. And an ignored
/// signal stays ignored across `exec`, so whatever our own parent ignored would reach every command.
fn take_signals_synchronously() -> nix::Result<()> {
    SigSet::all().thread_set_mask()?;
    let default_action = [0u64; 4];
    for number in 1..=libc::SIGRTMAX() {
        // SAFETY: zeroes are the kernel's form of the default action, which runs no code of ours. The C
        // library's wrapper would skip the two signals that it reserves, and that `posix_spawn` ignores.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, number, &default_action, 0usize, size_of::<u64>()) };
    }
    Ok(())
}

fn keep_descriptors_from_children() {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for fd in open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()).filter(|&fd| fd > 2)
    {
        // SAFETY: this only sets a flag, and fails harmlessly on a number that is not open.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
