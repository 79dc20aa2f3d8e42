//! Hands each stream that a box opens to the part of the daemon that serves it.

use std::sync::Arc;

use boxlink_protocol::message::GuestRequest;
use boxlink_protocol::session::{Session, Stream};

use super::Managed;
use crate::daemon::approvals::Caller;
use crate::daemon::share::Turns;
use crate::daemon::{agent, control, forward, proxy};

pub async fn serve(sandbox: Arc<Managed>, session: Session) {
    let mut turns = Turns::default();
    loop {
        tokio::select! {
            biased;
            accepted = session.accept() => match accepted {
                Ok(stream) => turns.add(serve_one(sandbox.clone(), stream)),
                Err(_) => return turns.run().await,
            },
            () = turns.run(), if !turns.is_empty() => {}
        }
    }
}

async fn serve_one(sandbox: Arc<Managed>, stream: Stream) {
    let mut control = stream.control();
    let (request, caller) = (control.request().await, Caller::new(control.sender));
    match request {
        Some(GuestRequest::Agent) => agent::serve(&sandbox, &stream, caller).await,
        Some(GuestRequest::Accepted(port)) => forward::carry_out(&sandbox, port, stream),
        Some(GuestRequest::Control) => control::serve(&sandbox, &stream, caller).await,
        Some(GuestRequest::Proxy) => proxy::serve(&sandbox, &stream, caller).await,
        None => {}
    }
}
