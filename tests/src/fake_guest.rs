//! A guest that shakes hands properly and then does whatever a test tells it to.

use std::sync::Arc;

use boxlink_protocol::handshake::{self, Answer, GuestInfo, Hello};
use boxlink_protocol::link::{Mark, Side};
use boxlink_protocol::message::{Failure, HostRequest};
use boxlink_protocol::os;
use boxlink_protocol::session::{Connection, Control, Session, Stream};
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use crate::Host;

/// It serves until it is dropped.
#[derive(Debug)]
pub struct FakeGuest {
    _stop: oneshot::Sender<()>,
}

impl FakeGuest {
    /// Listens at `NAME.sock`, and hands each connection to `serve`.
    pub fn listen<F: Future<Output = ()> + Send + 'static>(
        host: &Host,
        name: &str,
        serve: impl Fn(Connection) -> F + Send + 'static,
    ) -> Self {
        let listener = os::listen(&host.path(format!("{name}.sock")), 0o600).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stop, mut stopped) = oneshot::channel();
        std::thread::spawn(move || {
            os::runtime().unwrap().block_on(async {
                let listener = UnixListener::from_std(listener).unwrap();
                loop {
                    tokio::select! {
                        accepted = listener.accept() => drop(tokio::spawn(serve(Box::new(accepted.unwrap().0)))),
                        _ = &mut stopped => return,
                    }
                }
            });
        });
        Self { _stop: stop }
    }

    /// Answers a hello with a new session.
    pub async fn welcome(connection: &mut Connection) -> Hello {
        let hello = handshake::receive(connection).await.unwrap();
        let info =
            GuestInfo { release: "0".into(), arch: std::env::consts::ARCH.into(), time: os::wall_clock() };
        handshake::send(connection, &Answer::Fresh(info)).await.unwrap();
        hello
    }

    /// Runs the session that `hello` was answered with.
    pub fn session(hello: &Hello, connection: Connection) -> Session {
        let session = Session::new(Side::Guest);
        tokio::spawn(session.resume(Mark::default(), hello.keepalive).unwrap().run(connection));
        session
    }

    /// As [`Self::listen_to_requests`], and becomes box `name`.
    pub fn adopted(
        host: &Host,
        name: &str,
        serve: impl Fn(HostRequest, Stream, Control) + Send + Sync + 'static,
    ) -> Self {
        let guest = Self::listen_to_requests(host, name, serve);
        host.ok(&format!("boxlink connect {name} unix:{name}.sock"));
        guest
    }

    /// Calls `serve` on a blocking thread for each request but those about tools and access.
    pub fn listen_to_requests(
        host: &Host,
        name: &str,
        serve: impl Fn(HostRequest, Stream, Control) + Send + Sync + 'static,
    ) -> Self {
        let serve = Arc::new(serve);
        Self::listen(host, name, move |mut connection| {
            let serve = serve.clone();
            async move {
                let session = Self::session(&Self::welcome(&mut connection).await, connection);
                while let Ok(stream) = session.accept().await {
                    let (serve, mut control) = (serve.clone(), stream.control());
                    match control.request().await {
                        None | Some(HostRequest::Tools(_) | HostRequest::Brief(_)) => {
                            control.fail(Failure::Unsupported).await
                        }
                        Some(request) => {
                            drop(tokio::task::spawn_blocking(move || serve(request, stream, control)))
                        }
                    }
                }
            }
        })
    }
}
