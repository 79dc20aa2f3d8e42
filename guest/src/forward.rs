//! The guest's end of port forwards. Both directions stay on loopback.

use boxlink_protocol::message::{Failure, GuestRequest};
use boxlink_protocol::os::reason;
use boxlink_protocol::session::{Control, Stream};
use boxlink_protocol::tcp;

use crate::server::Guest;

pub async fn connect(port: u16, stream: &Stream) -> Result<(), Failure> {
    let socket = tcp::connect(port).await.map_err(|error| Failure::new(reason(&error)))?;
    tcp::relay(socket, stream).await;
    Ok(())
}

pub async fn listen(guest: &Guest, port: u16, stream: &Stream, control: &mut Control) -> Result<(), Failure> {
    let cannot = |error| Failure::new(format!("cannot listen on port {port} in the box: {}", reason(&error)));
    let listener = tcp::Listener::bind(port).map_err(cannot)?;
    let host = guest.host().ok_or_else(|| Failure::new("there is no host"))?;
    control.reply(()).await?;
    loop {
        let socket = tokio::select! {
            socket = listener.accept() => socket,
            () = stream.closed() => return Ok(()),
        };
        let host = host.clone();
        crate::task::spawn(async move {
            match host.open(&GuestRequest::Accepted(port)).await {
                Ok((stream, _control)) => tcp::relay(socket, &stream).await,
                Err(_) => tcp::reset(socket),
            }
        });
    }
}
