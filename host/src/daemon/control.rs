//! Serves `boxlink-ctl`.

use boxlink::{Error, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::control::{Answer, Call};
use boxlink_protocol::session::Stream;

use super::boxes::Managed;
use super::workspace::landing;

pub async fn serve(sandbox: &Managed, stream: &Stream) {
    let (mut calls, mut answers) = (stream.receiver(Lane::Data), stream.sender(Lane::Data));
    let outcome = match calls.receive_message().await {
        Ok(Call::Land) => land(sandbox).await,
        Err(_) => Err(Error::failed("the host does not know this call")),
    };
    let (text, status) = match outcome {
        Ok(text) => (Answer::Stdout(format!("{text}\n").as_str().into()), 0),
        Err(error) => (Answer::Stderr(format!("boxlink-ctl: {error}\n").as_str().into()), error.exit_code()),
    };
    if answers.send_message(&text).await.is_ok() && answers.send_message(&Answer::Exit(status)).await.is_ok()
    {
        answers.finish();
    }
}

/// A box may move only the local branch that is named for it, and only forwards.
async fn land(sandbox: &Managed) -> Result<String> {
    landing::fetch(sandbox, &sandbox.linked().await?).await?;
    let own = sandbox.name.branch();
    landing::land(sandbox, &own, &own, false).await
}
