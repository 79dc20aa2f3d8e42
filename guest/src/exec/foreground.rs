//! A command that lives only as long as its stream.

use std::future::pending;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::{Event, Signal};
use boxlink_protocol::message::{Failure, Reply};
use boxlink_protocol::session::{Control, Receiver, Sender, Stream};

use super::Started;
use super::stdio::{Input, Output};

pub async fn relay(started: Started, stream: &Stream, control: &mut Control) -> Result<(), Failure> {
    let Started { process, stdin, stdout, stderr } = started;
    let finish = async {
        let (stdout, stderr) =
            (pass_on(Some(stdout), stream.sender(Lane::Data)), pass_on(stderr, stream.sender(Lane::Error)));
        let ((), (), exit) = tokio::join!(stdout, stderr, process.exit());
        control.sender.send_message(&Reply::Ok(Event::Exited(exit))).await
    };
    let input = async {
        feed(stdin, stream).await;
        pending().await
    };
    // The tree is ended while its pipes are open: a command that saw them close would exit, and lose it.
    let obey = async {
        process.obey(&mut control.receiver).await;
        process.signal(Signal::KILL);
    };
    tokio::select! {
        biased;
        () = obey => {}
        () = input => {}
        sent = finish => sent?,
    }
    Ok(())
}

async fn feed(stdin: Option<Input>, stream: &Stream) {
    let Some(mut stdin) = stdin else { return };
    let mut lane: Receiver = stream.receiver(Lane::Data);
    match stdin.feed(&mut lane).await {
        Ok(true) => stdin.close().await,
        // Input that was cut short must not look complete to the command.
        Ok(false) => pending().await,
        Err(_) => {}
    }
}

/// Returning drops `output`, so that a command whose reader has left gets SIGPIPE.
async fn pass_on(mut output: Option<Output>, mut lane: Sender) {
    while let Some(source) = &mut output {
        let bytes = tokio::select! {
            biased;
            bytes = source.next() => bytes,
            () = lane.stopped() => None,
        };
        match bytes {
            Some(bytes) if lane.send(bytes.clone()).await.is_ok() => {}
            _ => break,
        }
    }
    lane.finish();
}
