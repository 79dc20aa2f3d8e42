//! Joins a session channel to a command.

use std::future::pending;
use std::sync::Arc;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::{Exit, Signal, Size};
use boxlink_protocol::status::{FAILED, NOT_EXECUTABLE, NOT_FOUND};
use russh::server::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::end_of_write;
use crate::exec::{Input, Output, Process, Started};

/// The type of extended data that is stderr.
const STDERR: u32 = 1;

/// A command on a channel. Dropping it ends the command's tree.
pub struct Command {
    process: Option<Arc<Process>>,
    relay: JoinHandle<()>,
}

impl Command {
    /// A command that did not start is reported as a shell would: a refused request could not say why.
    pub fn relay(started: Result<Started, Failure>, channel: Channel<Msg>, connection: Handle) -> Self {
        let process = started.as_ref().ok().map(|started| started.process.clone());
        let reader_left = end_of_write::listen();
        let relay = crate::task::spawn(async move {
            let (from_client, to_client) = channel.split();
            let exit = match started {
                Ok(started) => run(started, from_client, &to_client, &reader_left).await,
                Err(failure) => explain(&failure, &to_client).await,
            };
            finish(exit, &to_client, &connection).await;
        });
        Self { process, relay }
    }

    pub fn is_finished(&self) -> bool {
        self.relay.is_finished()
    }

    pub fn resize(&self, size: Size) {
        self.process.iter().for_each(|process| process.resize(size));
    }

    /// Says whether the signal is one that Linux has.
    pub fn signal(&self, signal: Sig) -> bool {
        let name = match signal {
            Sig::Custom(name) => name,
            // russh spells these variants as the protocol does, and keeps its own table private.
            standard => format!("{standard:?}"),
        };
        self.process.as_ref().zip(name.parse().ok()).map(|(process, signal)| process.signal(signal)).is_some()
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        // Ending the tree comes first: a command that saw its pipes close would exit, and lose it.
        self.process.iter().for_each(|process| process.signal(Signal::KILL));
        self.relay.abort();
    }
}

async fn run(
    started: Started,
    from_client: ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
    reader_left: &Notify,
) -> Exit {
    let Started { process, stdin, stdout, stderr } = started;
    let output = async {
        let stdout = async {
            tokio::select! {
                () = pass_on(Some(stdout), None, to_client) => {}
                () = reader_left.notified() => {}
            }
        };
        tokio::join!(stdout, pass_on(stderr, Some(STDERR), to_client), process.exit()).2
    };
    let input = async {
        feed(stdin, from_client).await;
        pending().await
    };
    tokio::select! {
        exit = output => exit,
        exit = input => exit,
    }
}

/// russh opens the window as the channel is read, and discards input once the reading half is dropped.
async fn feed(stdin: Option<Input>, mut from_client: ChannelReadHalf) {
    let Some(mut stdin) = stdin else { return };
    loop {
        match from_client.wait().await {
            Some(ChannelMsg::Data { data }) => {
                if stdin.write(data).await.is_err() {
                    return;
                }
            }
            Some(ChannelMsg::Eof) => return stdin.close().await,
            // Input that was cut short must not look complete to the command.
            Some(ChannelMsg::Close) | None => pending().await,
            Some(_) => {}
        }
    }
}

/// Waits for this channel's window. Writing through the connection's handle would stall every channel.
async fn pass_on(output: Option<Output>, extended: Option<u32>, to_client: &ChannelWriteHalf<Msg>) {
    let Some(mut output) = output else { return };
    while let Some(bytes) = output.next().await {
        let sent = match extended {
            Some(kind) => to_client.extended_data_bytes(kind, bytes).await,
            None => to_client.data_bytes(bytes).await,
        };
        if sent.is_err() {
            return;
        }
    }
}

async fn explain(failure: &Failure, to_client: &ChannelWriteHalf<Msg>) -> Exit {
    let _ = to_client.extended_data_bytes(STDERR, format!("boxlink-guest: {failure}\n")).await;
    Exit::Code(match failure {
        Failure::NotFound(_) => NOT_FOUND,
        Failure::NotExecutable(_) => NOT_EXECUTABLE,
        Failure::Unsupported | Failure::Failed(_) => FAILED,
    })
}

/// Errors mean that the client has gone.
async fn finish(exit: Exit, to_client: &ChannelWriteHalf<Msg>, connection: &Handle) {
    if let Exit::Signal(signal) = exit
        && let Some(name) = signal.to_string().strip_prefix("SIG")
    {
        let (id, name) = (to_client.id(), Sig::Custom(name.into()));
        let _ = connection.exit_signal_request(id, name, false, String::new(), String::new()).await;
    } else {
        let _ = to_client.exit_status(exit.code().into()).await;
    }
    let _ = to_client.eof().await;
    let _ = to_client.close().await;
}
