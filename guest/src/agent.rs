//! The box's `SSH_AUTH_SOCK`. It only relays: the filter is on the host.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use boxlink_protocol::message::GuestRequest;
use boxlink_protocol::os;
use nix::unistd::geteuid;

use crate::folder::Folder;
use crate::server::Guest;

pub fn listen(folder: &Folder) -> io::Result<UnixListener> {
    // A root guest runs commands as any user. Any other may share its machine with strangers.
    os::listen(&folder.agent_socket(), if geteuid().is_root() { 0o666 } else { 0o600 })
}

/// Relays each client. Returns only if it cannot start.
pub async fn serve(listener: UnixListener, guest: Arc<Guest>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        let (mut client, _) = os::until_accepted(|| listener.accept()).await;
        // With the host away, hanging up makes the client fail at once instead of waiting.
        let Some(host) = guest.connected_host() else { continue };
        tokio::spawn(async move {
            let (stream, _control) = host.open(&GuestRequest::Agent).await?;
            tokio::io::copy_bidirectional(&mut client, &mut stream.duplex()).await
        });
    }
}
