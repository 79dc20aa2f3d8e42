//! Becomes the one daemon of a home, and lets go of the command that started it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use boxlink::{Error, Home, Result};
use boxlink_protocol::os;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

/// How long a daemon that is starting or stopping may hold the lock without listening.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);
const LOCK_POLL: Duration = Duration::from_millis(2);

/// A log that has grown past this is set aside at the next start.
const MAX_LOG: u64 = 1 << 20;

pub struct Claim {
    pub lock: File,
    pub listener: UnixListener,
}

/// Returns `None` in a process that has nothing left to do, because a daemon now listens.
pub fn claim(home: &Home, detach: bool) -> Result<Option<Claim>> {
    if detach {
        close_inherited();
    }
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let cannot = || Error::cannot(format!("use {}", home.state().display()));
    let Some(lock) = take_lock(home).map_err(cannot())? else {
        return if detach { Ok(None) } else { Err(Error::failed("a daemon is already running")) };
    };
    let claim = Claim { lock, listener: os::listen(&home.socket(), 0o600).map_err(cannot())? };
    let is_daemon = become_daemon(home, &claim.lock, detach).map_err(Error::cannot("start the daemon"))?;
    Ok(is_daemon.then_some(claim))
}

/// A pipe that the daemon kept open would keep its reader waiting for ever.
fn close_inherited() {
    let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in numbers.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { nix::libc::close(fd) };
    }
}

/// Gives up, with `None`, as soon as another daemon listens.
fn take_lock(home: &Home) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(home.boxes())?;
    fs::set_permissions(home.state(), Permissions::from_mode(0o700))?;
    let lock = File::options().create(true).append(true).open(home.lock_file())?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    while lock.try_lock().is_err() {
        if os::at_socket(&home.socket(), |path| UnixStream::connect(path)).is_ok() {
            return Ok(None);
        }
        if Instant::now() > deadline {
            return Err(io::Error::other("a daemon holds it and does not answer; run `boxlink daemon stop`"));
        }
        std::thread::sleep(LOCK_POLL);
    }
    lock.set_len(0)?;
    Ok(Some(lock))
}

/// Says whether this process is the daemon.
fn become_daemon(home: &Home, mut lock: &File, detach: bool) -> io::Result<bool> {
    os::raise_descriptor_limit()?;
    SigSet::empty().thread_set_mask()?;
    std::env::set_current_dir("/")?;
    if !detach {
        return writeln!(lock, "{}", Pid::this()).map(|()| true);
    }
    let (null, complaints) = (File::open("/dev/null")?, open_log(home)?);
    // SAFETY: no thread has been started, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return writeln!(lock, "{child}").map(|()| false);
    }
    setsid()?;
    dup2_stdin(&null)?;
    dup2_stdout(&complaints)?;
    dup2_stderr(&complaints)?;
    Ok(true)
}

/// What the last daemon said may be why it ended, so this one adds to it.
fn open_log(home: &Home) -> io::Result<File> {
    let path = home.state().join("daemon.log");
    if path.metadata().is_ok_and(|meta| meta.len() > MAX_LOG) {
        fs::rename(&path, path.with_extension("log.1"))?;
    }
    File::options().create(true).append(true).open(path)
}
