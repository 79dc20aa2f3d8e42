//! The process between the daemon and a host command. It outlives the daemon for long enough to end the command's tree.
//!
//! Its stdin is a socket, on which it reports. The daemon only ever closes it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use boxlink_protocol::codec;
use boxlink_protocol::message::control::Answer;
use boxlink_protocol::os::{OsBytes, reason};
use boxlink_protocol::status::{SIGNALLED, of_failed_start};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::daemon::lock;

/// Holds the [`Job`].
pub const VARIABLE: &str = "BOXLINK_JOB";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<String>,
    pub folder: PathBuf,
}

pub fn run() -> io::Result<()> {
    let Job { argv, folder } = serde_json::from_str(&std::env::var(VARIABLE).map_err(io::Error::other)?)?;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let socket = Mutex::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let report = |answer: Answer| lock(&socket).write_all(&codec::encode(&answer)?);
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut command = Command::new(program);
    command.args(arguments).env("PWD", &folder).current_dir(folder).env_remove(VARIABLE).process_group(0);
    let mut child = match command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
        Ok(child) => child,
        Err(error) => {
            report(Answer::Stderr(format!("boxlink: {program}: {}\n", reason(&error)).as_str().into()))?;
            return report(Answer::Exit(of_failed_start(&error)));
        }
    };
    // The command's group, until the command has ended by itself.
    let running = Arc::new(Mutex::new(Some(Pid::from_raw(child.id().cast_signed()))));
    let watched = running.clone();
    let watcher = std::thread::spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        lock(&watched).inspect(|group| end_tree(*group));
        #[allow(clippy::exit, reason = "the other threads may be reading pipes that never end")]
        std::process::exit(0)
    });
    let pass_on = |pipe: &mut dyn Read, wrap: fn(OsBytes) -> Answer| {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut buffer)? {
                0 => return io::Result::Ok(()),
                count => report(wrap(OsBytes(buffer[..count].into())))?,
            }
        }
    };
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let complete = std::thread::scope(|scope| {
        let errors =
            scope.spawn(|| stderr.is_some_and(|mut pipe| pass_on(&mut pipe, Answer::Stderr).is_ok()));
        stdout.is_some_and(|mut pipe| pass_on(&mut pipe, Answer::Stdout).is_ok())
            & errors.join().unwrap_or(false)
    });
    if let (true, Ok(status)) = (complete, child.wait()) {
        *lock(&running) = None;
        let code = status.code().unwrap_or(i32::from(SIGNALLED) + status.signal().unwrap_or(0));
        report(Answer::Exit(code.try_into().unwrap_or(u8::MAX)))?;
    }
    watcher.join().unwrap_or(Ok(()))
}

/// On Linux, whatever left the group becomes our child as its parents die.
fn end_tree(group: Pid) {
    let _ = killpg(group, Signal::SIGKILL);
    loop {
        let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let listed: String =
            tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
        if listed.is_empty() {
            return;
        }
        for child in listed.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw) {
            let _ = nix::sys::signal::kill(child, Signal::SIGKILL);
            let _ = nix::sys::wait::waitpid(child, None);
        }
    }
}
