//! The sockets through which programs in the box reach the host. They only relay: the host decides.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use boxlink_protocol::message::GuestRequest;
use boxlink_protocol::os;
use nix::unistd::geteuid;

use super::caller::Caller;
use crate::folder::{AGENT_SOCKET, CONTROL_SOCKET, Folder};
use crate::server::Guest;

const BUFFER: usize = 128 << 10;

pub struct Doors(Vec<(UnixListener, GuestRequest)>);

impl Doors {
    pub fn bind(folder: &Folder) -> io::Result<Self> {
        // A root guest runs commands as any user. Any other may share its machine with strangers.
        let mode = if geteuid().is_root() { 0o666 } else { 0o600 };
        let bind = |(name, request)| Ok((os::listen(&folder.path().join(name), mode)?, request));
        [(AGENT_SOCKET, GuestRequest::Agent), (CONTROL_SOCKET, GuestRequest::Control)]
            .into_iter()
            .map(bind)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub fn open(self, guest: &Arc<Guest>) -> io::Result<()> {
        for (listener, request) in self.0 {
            listener.set_nonblocking(true)?;
            crate::task::spawn(serve(tokio::net::UnixListener::from_std(listener)?, request, guest.clone()));
        }
        Ok(())
    }
}

async fn serve(listener: tokio::net::UnixListener, request: GuestRequest, guest: Arc<Guest>) {
    loop {
        let (mut client, _) = os::until_accepted(|| listener.accept()).await;
        // With the host away, hanging up makes the client fail at once instead of waiting.
        let Some(host) = guest.connected_host() else { continue };
        let request = request.clone();
        crate::task::spawn(async move {
            let (stream, mut control) = host.open(&request).await?;
            let (caller, mut lane) = (Caller::Process(client.peer_cred()?.pid()), stream.duplex());
            tokio::select! {
                copied = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut lane, BUFFER, BUFFER) => copied.map(drop),
                () = caller.attend(&mut control) => Ok(()),
            }
        });
    }
}
