//! Runs a command on the host, as the user, for a box that asks.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::codec;
use boxlink_protocol::message::control::{Answer, HostCommand, PARTLY};
use boxlink_protocol::session::Sender;
use boxlink_protocol::status::TIMED_OUT;
use tokio::net::UnixStream;

use super::places::Places;
use super::supervisor::{Job, VARIABLE};
use crate::daemon::approvals::{Ask, Caller, authorise, refuse};
use crate::daemon::boxes::{Managed, resolved};
use crate::daemon::policy::{Door, Kind, Need};
use crate::daemon::transport::command;

const EVENT: &str = "host.run";
const MAX_TIME: Duration = Duration::from_secs(600);
const MAX_OUTPUT: usize = 5_000_000;

pub async fn run(sandbox: &Managed, caller: &Caller, asked: HostCommand, to: &mut Sender) -> Result<u8> {
    super::admit(sandbox, EVENT).await?;
    let HostCommand { argv, folder, seconds, reason } = asked;
    let limit = seconds.map_or(MAX_TIME, Duration::from_secs);
    if limit.is_zero() || limit > MAX_TIME {
        return Err(refuse(sandbox, EVENT, "the timeout is from 1 to 600 seconds"));
    }
    let words = shlex::try_join(argv.iter().map(String::as_str))
        .ok()
        .filter(|_| !argv.is_empty() && !reason.trim().is_empty());
    let words = words.ok_or_else(|| refuse(sandbox, EVENT, "it takes a command and a reason"))?;
    // Whether it exists is not the box's to know yet.
    let folder: PathBuf = resolved(&Places::of(sandbox).absolute(&folder)).components().collect();
    let need = Need::new(Kind::HostRun, None).about(format_args!("{words}, in {}", folder.display()));
    let mut ask = Ask::new(EVENT, format!("run on the host: {words}")).needing([need]);
    ask.details = vec![
        format!("in {}, for up to {}", folder.display(), humantime::format_duration(limit)),
        format!("The box says: {reason}"),
    ];
    authorise(sandbox, &ask, Door::Https, Some(caller)).await?;
    if folder.canonicalize().map_err(Error::cannot(format!("enter {}", folder.display())))? != folder {
        return Err(refuse(sandbox, EVENT, "a link has been put on the way to its folder"));
    }

    let mut socket =
        start(sandbox, &Job { argv, folder }).map_err(Error::cannot("start your login shell"))?;
    let Ok(outcome) = tokio::time::timeout(limit, relay(&mut socket, to)).await else {
        drop(socket);
        to.send_message(&Answer::Stderr(format!("boxlink: the time ran out; {PARTLY}\n").as_str().into()))
            .await?;
        return Ok(TIMED_OUT);
    };
    outcome
}

/// On Linux, a path that still leads to this very program after its file has been replaced or deleted.
fn running_program() -> io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") {
        Ok(format!("/proc/{}/exe", std::process::id()).into())
    } else {
        std::env::current_exe()
    }
}

/// Closing the socket ends the command's whole tree, however the daemon comes to close it.
fn start(sandbox: &Managed, job: &Job) -> io::Result<UnixStream> {
    let (surroundings, (ours, theirs)) =
        (sandbox.record().surroundings.clone(), std::os::unix::net::UnixStream::pair()?);
    let shell = surroundings.variables.get("SHELL").map_or("/bin/sh", String::as_str);
    // Shells differ in how they quote, so the shell sees nothing that the box wrote.
    command(&surroundings, &[shell, "-l", "-c", "exec \"$BOXLINK_PROGRAM\" supervise"])
        .env("BOXLINK_PROGRAM", running_program()?)
        .env(VARIABLE, serde_json::to_string(job)?)
        .stdin(OwnedFd::from(theirs))
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .process_group(0)
        .kill_on_drop(false)
        .spawn()?;
    ours.set_nonblocking(true).and_then(|()| UnixStream::from_std(ours))
}

async fn relay(socket: &mut UnixStream, to: &mut Sender) -> Result<u8> {
    let cut_short = |why| Error::new(ErrorKind::OutcomeUnknown, format_args!("{why}; {PARTLY}"));
    let mut room = MAX_OUTPUT;
    loop {
        let mut answer = codec::read(socket).await.map_err(|_| cut_short("the login shell ended early"))?;
        let (Answer::Stdout(bytes) | Answer::Stderr(bytes)) = &mut answer else {
            return if let Answer::Exit(status) = answer {
                Ok(status)
            } else {
                Err(cut_short("it made no sense"))
            };
        };
        let overflows = bytes.0.len() > room;
        bytes.0.truncate(room);
        room -= bytes.0.len();
        to.send_message(&answer).await?;
        if overflows {
            return Err(cut_short("its output passed 5 MB"));
        }
    }
}
