//! Serves `boxlink-ctl`, and git's ssh command.

use boxlink::{Error, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::control::{Answer, Call};
use boxlink_protocol::session::{Receiver, Sender, Stream};

use super::approvals::Caller;
use super::boxes::Managed;
use super::workspace::{branches, landing};
use super::{briefing, browser, git_ssh, gpg, host_access, mcp, proxy};

pub async fn serve(sandbox: &Managed, stream: &Stream, caller: Caller) {
    let serve = async {
        let (mut from, mut to) = (stream.receiver(Lane::Data), stream.sender(Lane::Data));
        let mut upload = None;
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
            Ok(Call::Run(command)) => {
                until_left(&mut from, host_access::run(sandbox, &caller, command, &mut to)).await
            }
            Ok(Call::Get { paths }) => {
                until_left(&mut from, host_access::get(sandbox, &caller, paths, &mut to)).await
            }
            Ok(Call::Put { destination }) => {
                host_access::put(sandbox, &caller, destination, upload.insert(from)).await
            }
            Ok(Call::Mcp { server }) => mcp::serve(sandbox, &server, from, &mut to).await,
            Ok(Call::Open { url }) => print(browser::offer(sandbox, url).await, &mut to).await,
            Ok(Call::CheckUrls { text }) => proxy::check_urls(sandbox, &text).await.map(|()| 0),
            Ok(Call::SignWithGpg) => gpg::sign(sandbox, from, &mut to).await,
            Err(_) => Err(Error::failed("the host does not know this call")),
        };
        if let Err(error) = &outcome {
            to.send_message(&Answer::Stderr(format!("boxlink: {error}\n").as_str().into())).await.ok()?;
        }
        to.send_message(&Answer::Exit(outcome.unwrap_or_else(|error| error.exit_code()))).await.ok()?;
        to.finish();
        // A caller that is still sending reads its refusal only afterwards.
        while upload.as_mut()?.receive().await.ok()?.is_some() {}
        Some(())
    };
    // A caller that has gone must not have its request carried out when an answer comes.
    tokio::select! {
        biased;
        _ = serve => {}
        () = stream.closed() => {}
    }
}

/// These callers say nothing after their call, and keep their end open until they are answered.
async fn until_left(from: &mut Receiver, work: impl Future<Output = Result<u8>>) -> Result<u8> {
    tokio::select! {
      outcome = work => outcome,
      _ = from.receive() => Err(Error::failed("the caller left")),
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
    let own = sandbox.own_branch();
    branches::land(sandbox, &own, &own, false).await
}
