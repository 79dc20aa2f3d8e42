//! `--listen ssh:ADDR:PORT`: the one door that strangers can knock on.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os;
use clap::Args;
use russh::keys::HashAlg;
use russh::server::Config;
use russh::{MethodKind, MethodSet};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::connection::{self, Client, Door, WINDOW};
use super::keys::{self, AuthorizedKeys};
use crate::server::Guest;

/// One more displaces the oldest, so that idle strangers cannot keep the host out.
const MAX_LOGGING_IN: usize = 32;

/// Enough for an agent full of other keys.
const MAX_LOGIN_ATTEMPTS: usize = 32;

const REJECTION_DELAY: Duration = Duration::from_millis(20);

/// Finds clients that vanished, whose commands would otherwise run for ever.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A channel's whole window, and the packets' own overhead.
const READ_AHEAD: usize = WINDOW as usize * 3 / 2;

const READ_SIZE: usize = 64 << 10;

#[derive(Debug, Args)]
#[group(id = "ssh")]
pub struct Options {
    /// For ssh: the Ed25519 public keys that may log in, one on each line
    #[arg(long, value_name = "FILE")]
    authorized_keys: Option<PathBuf>,

    /// For ssh: the server's Ed25519 private key, which is made if it is missing
    /// [default: boxlink_host_key, beside the authorized keys]
    #[arg(long, value_name = "FILE")]
    host_key: Option<PathBuf>,

    /// For ssh: how long a client has to log in
    #[arg(long, value_name = "SECS", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    login_timeout: u16,
}

pub struct Listener {
    socket: TcpListener,
    config: Arc<Config>,
    keys: AuthorizedKeys,
    login_timeout: Duration,
}

impl Listener {
    /// Called before the fork, with no runtime.
    pub fn bind(at: SocketAddr, options: &Options) -> io::Result<Self> {
        let missing = || io::Error::other("name the keys that may log in with --authorized-keys FILE");
        let authorized = options.authorized_keys.as_ref().ok_or_else(missing)?;
        let keys = AuthorizedKeys::open(authorized)?;
        let beside = authorized.with_file_name("boxlink_host_key");
        let host_key = keys::host_key(options.host_key.as_ref().unwrap_or(&beside))?;
        let socket = TcpListener::bind(at)?;
        let (at, fingerprint) = (socket.local_addr()?, host_key.fingerprint(HashAlg::Sha256));
        crate::warn(format_args!("listening on ssh:{at} with host key {fingerprint}"));

        let mut config = connection::config(host_key);
        config.methods = MethodSet::from(&[MethodKind::PublicKey][..]);
        config.max_auth_attempts = MAX_LOGIN_ATTEMPTS;
        config.auth_rejection_time = REJECTION_DELAY;
        config.auth_rejection_time_initial = Some(Duration::ZERO);
        config.keepalive_interval = Some(KEEPALIVE);
        let login_timeout = Duration::from_secs(options.login_timeout.into());
        Ok(Self { socket, config: Arc::new(config), keys, login_timeout })
    }

    /// Returns only if it cannot start.
    pub async fn serve(self, guest: Arc<Guest>) -> io::Result<()> {
        self.socket.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(self.socket)?;
        let mut logging_in = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            let (socket, _) = os::until_accepted(|| listener.accept()).await;
            logging_in.retain(|place| !place.is_closed());
            if logging_in.len() >= MAX_LOGGING_IN {
                logging_in.pop_front();
            }
            let ((place, displaced), (on_login, logged_in)) = (oneshot::channel(), oneshot::channel());
            logging_in.push_back(place);
            let door = Door::Network { keys: self.keys.clone(), on_login: Some(on_login) };
            let served =
                serve(Client::new(guest.clone(), Exec::default(), door), self.config.clone(), socket);
            crate::task::spawn(async move {
                tokio::pin!(served);
                tokio::select! {
                    biased;
                    Ok(()) = logged_in => {}
                    _ = displaced => return,
                    () = tokio::time::sleep(self.login_timeout) => return,
                    () = &mut served => return,
                }
                served.await;
            });
        }
    }
}

/// russh does not read while it waits to write, so two busy ends would lock up unless one reads ahead.
async fn serve(client: Client, config: Arc<Config>, socket: TcpStream) {
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.into_split();
    let (incoming, mut ahead) = tokio::io::duplex(READ_AHEAD);
    let read_ahead = async {
        let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(READ_SIZE, reader), &mut ahead).await;
        let _ = ahead.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = client.serve(config, tokio::io::join(incoming, writer)) => {}
        () = read_ahead => {}
    }
}
