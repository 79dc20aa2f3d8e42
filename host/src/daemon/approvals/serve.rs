//! Serves the calls that show and answer the queue.

use std::time::Duration;

use boxlink::Result;
use boxlink::approvals::{Answer, Approvals};
use boxlink::audit::{Decision, Entry};
use boxlink::rpc::ApprovalCall;
use tokio::time::timeout;

use super::Queue;
use crate::daemon::Context;
use crate::daemon::peer::Peer;

pub async fn serve(context: &Context, call: ApprovalCall, peer: &mut Peer) -> Result<()> {
    let queue = &context.approvals;
    let entry = match call {
        ApprovalCall::Answer(id, answer) => {
            let request = queue.answer(&id, answer)?;
            let decision = if answer == Answer::Deny { Decision::Deny } else { Decision::Allow };
            Entry::new(Some(&request.box_name), "answer", format_args!("{answer}: {}", request.action))
                .decided(decision, &format!("answer {id}"))
        }
        ApprovalCall::Revoke(id) => queue.revoke(&id).map(|grant| {
            Entry::new(grant.box_name.as_ref(), "revoke", format_args!("grant {id}: {}", grant.covers))
        })?,
        ApprovalCall::Pause(paused) => {
            queue.pause(paused).map(|()| Entry::new(None, if paused { "pause" } else { "resume" }, ""))?
        }
        ApprovalCall::Watch => return watch(queue, peer).await,
    };
    context.note(&entry);
    peer.to.send(Ok(())).await;
    Ok(())
}

async fn watch(queue: &Queue, peer: &mut Peer) -> Result<()> {
    /// Requests and grants also end by the clock.
    const RECHECK: Duration = Duration::from_secs(5);
    queue.check()?;
    let (mut changes, mut shown) = (queue.changes(), None);
    loop {
        let now = queue.snapshot();
        if shown.replace(now.clone()).as_ref() != Some(&now) {
            peer.to.send(Ok((Approvals { requests: Vec::new(), ..now }, now.requests.len()))).await;
            for request in now.requests {
                peer.to.send(Ok(request)).await;
            }
        }
        tokio::select! {
            _ = timeout(RECHECK, changes.changed()) => {}
            () = peer.from.left() => return Ok(()),
        }
    }
}
