//! The guest's SSH server: on a stream of the link for stock clients, and on TCP to carry the link itself.

mod command;
mod connection;
mod end_of_write;
mod keys;
mod listener;
mod login;
mod sftp;
mod tunnel;

use std::sync::Arc;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::{Event, Exec, Exit};
use boxlink_protocol::session::{Control, Stream};

use self::connection::{Client, Door};
pub use self::listener::{Listener, Options};
pub use self::sftp::serve as sftp;
use crate::server::Guest;

/// Serves the one SSH connection that `stream` carries.
pub async fn serve_on_link(
    guest: Arc<Guest>,
    base: Exec,
    stream: &Stream,
    control: &mut Control,
) -> Result<(), Failure> {
    // The link has proved which box this is, so the key only has to satisfy the protocol.
    let config = connection::config(keys::generate().map_err(Failure::new)?);
    Client::new(guest, base, Door::Link).serve(Arc::new(config), stream.duplex()).await;
    for lane in [Lane::Data, Lane::Error] {
        stream.sender(lane).finish();
    }
    Ok(control.reply(Event::Exited(Exit::Code(0))).await?)
}
