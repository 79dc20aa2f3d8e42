//! Serves `boxlink-ctl`, and git's ssh command.

use boxlink::{Error, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::control::{Answer, Call};
use boxlink_protocol::session::{Sender, Stream};

use super::approvals::Caller;
use super::boxes::Managed;
use super::workspace::landing;
use super::{briefing, git_ssh};

pub async fn serve(sandbox: &Managed, stream: &Stream, caller: Caller) {
    let serve = async {
        let (mut from, mut to) = (stream.receiver(Lane::Data), stream.sender(Lane::Data));
        let outcome = match from.receive_message().await {
            Ok(Call::Land) => print(land(sandbox).await, &mut to).await,
            Ok(Call::Status) => print(Ok(briefing::status(sandbox)), &mut to).await,
            Ok(Call::GitSsh { host, command, version_2 }) => {
                git_ssh::serve(
                    git_ssh::Git { sandbox, caller: &caller, from, to: &mut to },
                    &host,
                    &command,
                    version_2,
                )
                .await
            }
            Err(_) => Err(Error::failed("the host does not know this call")),
        };
        if let Err(error) = &outcome {
            to.send_message(&Answer::Stderr(format!("boxlink: {error}\n").as_str().into())).await.ok()?;
        }
        to.send_message(&Answer::Exit(outcome.unwrap_or_else(|error| error.exit_code())))
            .await
            .ok()
            .map(|()| to.finish())
    };
    // A caller that has gone must not have its request carried out when an answer comes.
    tokio::select! {
        biased;
        _ = serve => {}
        () = stream.closed() => {}
    }
}

async fn print(text: Result<String>, to: &mut Sender) -> Result<u8> {
    Ok(to
        .send_message(&Answer::Stdout(format!("{}\n", text?.trim_end()).as_str().into()))
        .await
        .map(|()| 0)?)
}

/// A box may move only the local branch that is named for it, and only forwards.
async fn land(sandbox: &Managed) -> Result<String> {
    landing::fetch(sandbox, &sandbox.linked().await?).await?;
    let own = sandbox.name.branch();
    landing::land(sandbox, &own, &own, false).await
}
