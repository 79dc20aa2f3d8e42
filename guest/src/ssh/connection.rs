//! One SSH connection: who may log in, and what each request does.
//!
//! russh calls these handlers from the loop that serves every channel, so none of them waits.
//! What has no handler here is refused, which covers agent forwarding and `ssh -R`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use boxlink_protocol::handshake::SSH_SUBSYSTEM;
use boxlink_protocol::message::exec::{Exec, Size, Terminal};
use boxlink_protocol::session::Transport;
use russh::keys::{PrivateKey, PublicKey};
use russh::server::{
    Auth, ChannelOpenHandle, Config, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey, start_stream,
};
use russh::{Channel, ChannelId, Pty, Sig, SshId, cipher};
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::command::Command;
use super::keys::AuthorizedKeys;
use super::login::{self, Program};
use super::tunnel;
use crate::server::{self, Guest};

/// How much unread input one channel may hold.
pub const WINDOW: u32 = 2 << 20;

/// The most that russh takes.
const MAX_PACKET: u32 = 65_535;

const MAX_CHANNELS: usize = 256;

/// russh queues a note of each window adjustment behind a channel's unread input, and a full queue stalls
/// the connection. This many lets a command that ignores its input write some 25 GB.
const MAX_QUEUED_MESSAGES: usize = 1 << 18;

const CIPHERS: &[cipher::Name] = &[cipher::AES_128_GCM, cipher::AES_256_GCM, cipher::CHACHA20_POLY1305];

type Result<T = ()> = std::result::Result<T, russh::Error>;

pub fn config(host_key: PrivateKey) -> Config {
    let mut config = Config::default();
    // See `end_of_write` for the name.
    config.server_id =
        SshId::Standard(concat!("SSH-2.0-OpenSSH_compatible boxlink_", env!("CARGO_PKG_VERSION")).into());
    config.keys = vec![host_key];
    config.preferred.cipher = CIPHERS.into();
    config.window_size = WINDOW;
    config.maximum_packet_size = MAX_PACKET;
    config.max_channels = MAX_CHANNELS;
    config.channel_buffer_size = MAX_QUEUED_MESSAGES;
    config.inactivity_timeout = None;
    config
}

/// How a client arrived.
pub enum Door {
    /// Only the host can open a stream, and it can already run anything.
    Link,
    Network {
        keys: AuthorizedKeys,
        on_login: Option<oneshot::Sender<()>>,
    },
}

/// Dropping it ends the client's commands and tunnels.
pub struct Client {
    guest: Arc<Guest>,
    base: Exec,
    door: Door,
    /// Session channels that have not said what to run yet.
    preparing: HashMap<ChannelId, (Channel<Msg>, Exec)>,
    commands: HashMap<ChannelId, Command>,
    tunnels: JoinSet<()>,
}

impl Client {
    pub fn new(guest: Arc<Guest>, base: Exec, door: Door) -> Self {
        Self {
            guest,
            base,
            door,
            preparing: HashMap::new(),
            commands: HashMap::new(),
            tunnels: JoinSet::new(),
        }
    }

    /// A failure is the client's to report: most leave by simply closing the connection.
    pub async fn serve(self, config: Arc<Config>, transport: impl Transport + 'static) {
        if let Ok((_, session)) = start_stream(config, transport, self).await {
            let _ = session.await;
        }
    }

    fn admits(&self, key: Option<&PublicKey>) -> bool {
        match &self.door {
            Door::Link => true,
            Door::Network { keys, .. } => key.is_some_and(|key| keys.contains(key)),
        }
    }

    fn log_in(&mut self, user: &str, key: Option<&PublicKey>) -> Auth {
        if !self.admits(key) {
            return Auth::reject();
        }
        self.base.user = login::user(user).or(self.base.user.take());
        if let Door::Network { on_login, .. } = &mut self.door {
            on_login.take().map(|on_login| on_login.send(()));
        }
        Auth::Accept
    }

    fn start(&mut self, id: ChannelId, program: &Program<'_>, session: &mut Session) -> Result {
        let Some((channel, mut exec)) = self.preparing.remove(&id) else {
            return session.channel_failure(id);
        };
        let processes = &self.guest.processes;
        exec.argv = login::argv(program, &exec, processes.environment());
        exec.stdin = true;
        // A terminal would mangle the protocol's bytes.
        exec.terminal.take_if(|_| matches!(program, Program::Sftp));
        // russh does not report the close of a channel that this end closed first.
        self.commands.retain(|_, command| !command.is_finished());
        self.commands.insert(id, Command::relay(processes.start(&exec), channel, session.handle()));
        session.channel_success(id)
    }

    fn carry_link(&mut self, id: ChannelId, session: &mut Session) -> Result {
        let Some((channel, _)) = self.preparing.remove(&id) else { return session.channel_failure(id) };
        crate::task::spawn(server::admit(self.guest.clone(), Box::new(channel.into_stream())));
        session.channel_success(id)
    }

    fn add_tunnel(&mut self, tunnel: impl Future<Output = ()> + Send + 'static) {
        while self.tunnels.try_join_next().is_some() {}
        self.tunnels.spawn(Box::pin(tunnel) as crate::task::Task);
    }
}

fn answer(granted: bool, id: ChannelId, session: &mut Session) -> Result {
    if granted { session.channel_success(id) } else { session.channel_failure(id) }
}

/// A client with no terminal of its own sends zeros.
fn size(columns: u32, rows: u32) -> Size {
    let known = |count| u16::try_from(count).ok().filter(|&count| count > 0);
    known(rows).zip(known(columns)).map(|(rows, columns)| Size { rows, columns }).unwrap_or_default()
}

impl Handler for Client {
    type Error = russh::Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth> {
        Ok(self.log_in(user, None))
    }

    async fn auth_publickey_offered(&mut self, _: &str, offer: PublicKeyOffer<'_>) -> Result<Auth> {
        Ok(if self.admits(Some(offer.public_key)) { Auth::Accept } else { Auth::reject() })
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth> {
        Ok(self.log_in(user, Some(key.public_key)))
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        self.preparing.insert(channel.id(), (channel, self.base.clone()));
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _origin: &str,
        _origin_port: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        self.add_tunnel(tunnel::open(tunnel::connect(host.into(), port), channel, reply));
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        self.add_tunnel(tunnel::open(UnixStream::connect(PathBuf::from(path)), channel, reply));
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result {
        self.preparing.remove(&id);
        self.commands.remove(&id);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        name: &str,
        columns: u32,
        rows: u32,
        _pixel_width: u32,
        _pixel_height: u32,
        _modes: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result {
        let terminal = Terminal { name: name.into(), size: size(columns, rows) };
        let set = self.preparing.get_mut(&id).map(|(_, exec)| exec.terminal = Some(terminal));
        answer(set.is_some(), id, session)
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        columns: u32,
        rows: u32,
        _pixel_width: u32,
        _pixel_height: u32,
        session: &mut Session,
    ) -> Result {
        if let Some(command) = self.commands.get(&id) {
            command.resize(size(columns, rows));
        } else if let Some((_, Exec { terminal: Some(terminal), .. })) = self.preparing.get_mut(&id) {
            terminal.size = size(columns, rows);
        }
        session.channel_success(id)
    }

    async fn env_request(&mut self, id: ChannelId, name: &str, value: &str, session: &mut Session) -> Result {
        let set = self.preparing.get_mut(&id).is_some_and(|(_, exec)| login::set_variable(exec, name, value));
        answer(set, id, session)
    }

    /// russh's own handler would leave the client waiting for an answer.
    async fn x11_request(
        &mut self,
        id: ChannelId,
        _single_connection: bool,
        _protocol: &str,
        _cookie: &str,
        _screen: u32,
        session: &mut Session,
    ) -> Result {
        session.channel_failure(id)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result {
        self.start(id, &Program::Shell, session)
    }

    async fn exec_request(&mut self, id: ChannelId, line: &[u8], session: &mut Session) -> Result {
        self.start(id, &Program::Command(line), session)
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Result {
        match (name, &self.door) {
            ("sftp", _) => self.start(id, &Program::Sftp, session),
            (SSH_SUBSYSTEM, Door::Network { .. }) => self.carry_link(id, session),
            _ => session.channel_failure(id),
        }
    }

    async fn signal(&mut self, id: ChannelId, signal: Sig, session: &mut Session) -> Result {
        answer(self.commands.get(&id).is_some_and(|command| command.signal(signal)), id, session)
    }
}
