//! A command that outlives every client, and the streams that follow it.

use std::future::pending;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::{Attach, Event, ProcessId, Size};
use boxlink_protocol::message::{Failure, Reply};
use boxlink_protocol::session::{self, Control, Sender, Stream};
use tokio::sync::{Mutex, watch};

use super::process::Process;
use super::screen::SharedScreen;
use super::scrollback::Scrollback;
use super::stdio::{Input, Output};
use super::{Processes, Started};

/// What the guest holds for a detached command.
#[derive(Debug)]
pub struct Kept {
    scrollback: watch::Sender<Scrollback>,
    stdin: Mutex<Option<Input>>,
    pub screen: Option<SharedScreen>,
}

/// Records the command's output from now on. The command never waits for a reader.
pub fn keep(started: Started, terminal: Option<Size>) {
    let Started { process, stdin, stdout, stderr } = started;
    let screen = terminal.map(SharedScreen::new);
    process.kept.get_or_init(|| Kept {
        scrollback: watch::Sender::default(),
        stdin: Mutex::new(stdin),
        screen,
    });
    crate::task::spawn(async move {
        let Some(Kept { scrollback, stdin, screen }) = process.kept.get() else { return };
        let record = async |mut output: Option<Output>, lane| {
            while let Some(source) = &mut output
                && let Some(bytes) = source.next().await
            {
                scrollback.send_modify(|scrollback| scrollback.append(lane, &bytes));
                screen.iter().for_each(|screen| screen.feed(&bytes));
                // Followers get a turn before more output pushes this out.
                tokio::task::yield_now().await;
            }
        };
        tokio::join!(record(Some(stdout), Lane::Data), record(stderr, Lane::Error), process.exit());
        scrollback.send_modify(|scrollback| scrollback.complete = true);
        screen.iter().for_each(SharedScreen::complete);
        stdin.lock().await.take();
    });
}

pub async fn attach(
    processes: &Processes,
    id: ProcessId,
    how: Attach,
    stream: &Stream,
    control: &mut Control,
) -> Result<(), Failure> {
    let process = processes.find(id)?;
    let kept =
        process.kept.get().ok_or_else(|| Failure::new(format!("process {id} was not started with -d")))?;
    let input = async {
        if matches!(how, Attach::Interact | Attach::Screen { .. }) {
            feed(kept, stream).await;
        }
        pending().await
    };
    let output = async {
        let (Attach::Screen { size, history }, Some(screen)) = (how, &kept.screen) else {
            return replay(&process, kept, how, stream, &mut control.sender).await;
        };
        process.resize(size);
        let mut stdout = stream.sender(Lane::Data);
        let last = tokio::select! {
            biased;
            () = screen.take_over() => Event::Detached(id),
            kept_up = screen.follow(history, &mut stdout) => {
                if kept_up? { Event::Exited(process.exit().await) } else { Event::Running }
            }
        };
        stdout.finish();
        stream.sender(Lane::Error).finish();
        control.sender.send_message(&Reply::Ok(last)).await
    };
    tokio::select! {
        () = process.obey(&mut control.receiver) => {}
        () = input => {}
        sent = output => sent?,
    }
    Ok(())
}

/// Takes the lock for each write, so that a client that went silent does not keep others from typing.
async fn feed(kept: &Kept, stream: &Stream) -> Option<()> {
    let mut lane = stream.receiver(Lane::Data);
    kept.stdin.lock().await.as_ref()?;
    while let Some(bytes) = lane.receive().await.ok()? {
        kept.stdin.lock().await.as_mut()?.write(bytes).await.ok()?;
    }
    // One client's input ending is no reason to end a shell.
    kept.stdin.lock().await.take_if(|stdin| !stdin.is_terminal()).map(drop)
}

async fn replay(
    process: &Process,
    kept: &Kept,
    how: Attach,
    stream: &Stream,
    events: &mut Sender,
) -> Result<(), session::Error> {
    let (mut stdout, mut stderr) = (stream.sender(Lane::Data), stream.sender(Lane::Error));
    let mut scrollback = kept.scrollback.subscribe();
    let stop_at = if how == Attach::Logs { scrollback.borrow().written() } else { u64::MAX };
    let mut offset = 0;
    while how != Attach::Wait && offset < stop_at {
        let (gap, next) = {
            let now = scrollback.wait_for(|now| now.written() > offset || now.complete).await;
            let now = now.map_err(|_| session::Error::Cut)?;
            (now.start().saturating_sub(offset), now.at(offset.max(now.start())))
        };
        if gap > 0 {
            events.send_message(&Reply::Ok(Event::Gap(gap))).await?;
        }
        let Some((lane, bytes)) = next else { break };
        offset += gap + bytes.len() as u64;
        if lane == Lane::Error { &mut stderr } else { &mut stdout }.send(bytes).await?;
    }
    let exit = if how == Attach::Logs { process.status() } else { Some(process.exit().await) };
    stdout.finish();
    stderr.finish();
    if how == Attach::Wait {
        // Whoever waited may ask for the logs next, and expects them whole.
        let _ = scrollback.wait_for(|now| now.complete).await;
    }
    events.send_message(&Reply::Ok(exit.map_or(Event::Running, Event::Exited))).await
}
