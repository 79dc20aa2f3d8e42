//! Serves one ssh-agent client in a box, through the filter, over an upstream connection of its own.

mod filter;
mod wire;

use std::io;
use std::path::PathBuf;

use boxlink::settings::Settings;
use boxlink_protocol::os;
use boxlink_protocol::session::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use self::filter::{Allowed, Filter, Refusal};
use self::wire::Request;
use super::approvals::{Ask, Caller, authorise};
use super::boxes::Managed;
use super::known_hosts::KnownHosts;
use super::policy::forges::Forge;
use super::policy::{Door, Kind, Need};
use super::transport;

pub async fn serve(sandbox: &Managed, stream: &Stream, caller: Caller) {
    let mut client = Client { sandbox, caller, filter: Filter::default(), upstream: None };
    let mut lane = stream.duplex();
    let converse = async {
        loop {
            let request = read_message(&mut lane).await?;
            write_message(&mut lane, &client.answer(&request).await).await?;
            // A client that sends requests without waiting has one answered in each turn.
            tokio::task::yield_now().await;
        }
    };
    // An agent may wait a long time for the user, and need not once the client has left.
    let _: io::Result<()> = tokio::select! {
        ended = converse => ended,
        () = stream.closed() => Ok(()),
    };
}

/// Why a request got no answer from the agent, and the rule behind that.
struct Denied {
    rule: &'static str,
    reason: String,
}

impl From<Refusal> for Denied {
    fn from(refusal: Refusal) -> Self {
        Self { rule: refusal.rule(), reason: refusal.to_string() }
    }
}

struct Client<'a> {
    sandbox: &'a Managed,
    caller: Caller,
    filter: Filter,
    upstream: Option<(PathBuf, UnixStream)>,
}

impl Client<'_> {
    async fn answer(&mut self, message: &[u8]) -> Vec<u8> {
        let request = Request::parse(message).unwrap_or(Request::Other("send a malformed request"));
        self.pass_on(request, message).await.unwrap_or_else(|Denied { rule, reason }| {
            let event = match request {
                Request::List => "ssh.list",
                Request::Sign { .. } => "ssh.sign",
                Request::Bind(_) => "ssh.bind",
                Request::Other(_) => "ssh.other",
            };
            self.sandbox.note_refusal(event, rule, reason);
            if matches!(request, Request::List) { wire::no_identities() } else { vec![wire::FAILURE] }
        })
    }

    fn judge(&mut self, request: Request<'_>) -> Result<(Allowed, Settings), Denied> {
        let settings = self.sandbox.context.config.settings(&self.sandbox.name);
        let settings = settings.map_err(|error| Denied { rule: "settings", reason: error.to_string() })?;
        Ok((self.filter.judge(request, &settings, || KnownHosts::load(&settings.ssh_known_hosts))?, settings))
    }

    async fn pass_on(&mut self, request: Request<'_>, message: &[u8]) -> Result<Vec<u8>, Denied> {
        let (allowed, settings) = self.judge(request)?;
        if let Allowed::Login { user, host, .. } = &allowed
            && Forge::named(&settings, &host.name).is_some()
        {
            let ask = Ask::new("ssh.login", format!("log in to {host} as {user:.64?}")).needing([Need::new(
                Kind::ForgeLogin,
                None,
            )
            .about(host)]);
            if authorise(self.sandbox, &ask, Door::Ssh, Some(&self.caller)).await.is_err() {
                return Ok(vec![wire::FAILURE]);
            }
        }
        let answer = self.ask_agent(message, &settings).await?;
        let (rule, detail) = match allowed {
            Allowed::Bind => return Ok(answer),
            Allowed::List => {
                let listed = wire::filter_identities(&answer, |key| filter::may_use(&settings, key));
                return Ok(listed.unwrap_or_else(wire::no_identities));
            }
            Allowed::Commit { key } => ("ssh.agent", format!("git signature with {key}")),
            Allowed::Login { key, user, host } => {
                ("ssh.hosts", format!("login to {host} as {user:.64?} with {key}"))
            }
        };
        if answer.first() != Some(&wire::SIGNATURE) {
            return Err(Denied { rule: "agent", reason: format!("the agent declined a {detail}") });
        }
        // The grant may have been taken back while the agent waited for the user.
        self.judge(request)?;
        // A signature that cannot be logged is not handed over.
        let logged = self.sandbox.note_allowed("ssh.sign", rule, &detail).await;
        logged.map(|()| answer).map_err(|error| Denied { rule: "log", reason: error.to_string() })
    }

    async fn ask_agent(&mut self, message: &[u8], settings: &Settings) -> Result<Vec<u8>, Denied> {
        let unavailable = |what: String| {
            let name = &self.sandbox.name;
            let mend = format!(
                "run `boxlink config set --box {name} ssh.agent {}` where ssh-add works",
                settings.ssh_agent
            );
            Denied { rule: "ssh.agent_socket", reason: format!("{what}; {mend}") }
        };
        let socket = settings.ssh_agent_socket.clone().or_else(|| self.sandbox.record().agent_socket.clone());
        let socket =
            socket.ok_or_else(|| unavailable("the command that granted access had no agent".into()))?;
        let kept = self.upstream.take().filter(|(path, _)| *path == socket);
        let exchange = async {
            let mut agent = kept.map_or_else(|| transport::unix(&socket), |(_, agent)| Ok(agent))?;
            write_message(&mut agent, message).await?;
            Ok((read_message(&mut agent).await?, agent))
        };
        let (answer, agent) = exchange.await.map_err(|error| {
            unavailable(format!("cannot use {}: {}", socket.display(), os::reason(&error)))
        })?;
        self.upstream = Some((socket, agent));
        Ok(answer)
    }
}

/// How many keys a box would see. `granted` is the agent of the command that granted access.
pub async fn count_keys(settings: &Settings, granted: Option<PathBuf>) -> Result<usize, String> {
    let socket = settings
        .ssh_agent_socket
        .clone()
        .or(granted)
        .ok_or("the command that granted access had no agent")?;
    let list = async {
        let mut agent = transport::unix(&socket)?;
        write_message(&mut agent, &[wire::LIST]).await?;
        read_message(&mut agent).await
    };
    let answer =
        list.await.map_err(|error| format!("cannot use {}: {}", socket.display(), os::reason(&error)))?;
    let listed = wire::filter_identities(&answer, |key| filter::may_use(settings, key));
    listed
        .and_then(|listed| Some(u32::from_be_bytes(*listed[1..].first_chunk()?) as usize))
        .ok_or_else(|| "it gave no list of keys".into())
}

async fn read_message(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if length > wire::MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length];
    from.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(to: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let length = u32::try_from(message.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_be_bytes(), message].concat()).await
}
