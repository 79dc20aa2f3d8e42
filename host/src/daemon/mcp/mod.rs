//! Lets a box talk to one of the user's MCP servers, which runs or is dialled on the host. Each call is logged.

mod http;
mod stdio;

use boxlink::agents::Variables;
use boxlink::agents::mcp::McpServer;
use boxlink::settings::Settings;
use boxlink::{Error, Result};
use boxlink_protocol::message::control::Answer;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::{Receiver, Sender};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

use super::approvals::refuse;
use super::boxes::Managed;
use super::coding_agents::setup::redact;
use super::credentials::SHORTEST_SECRET;
use super::policy::weight_of_json;
use super::proxy::{Scrubber, until_revoked};

const EVENT: &str = "mcp";

/// The longest message from a box.
const MAX_MESSAGE: usize = 8 << 20;

/// The most that goes to the box in one piece.
const PIECE: usize = 256 << 10;

/// The box's messages, each of which has been logged, and the way back to it.
struct Client {
    messages: mpsc::Receiver<Value>,
    /// Takes the server's messages, one on each line, cut anywhere.
    replies: mpsc::Sender<Vec<u8>>,
}

pub async fn serve(sandbox: &Managed, name: &str, from: Receiver, to: &mut Sender) -> Result<u8> {
    let is_granted = |settings: &Settings| settings.mcp_servers.iter().any(|granted| granted == name);
    let (server, variables) =
        sandbox.lent.read(sandbox, |lent| (lent.mcp.get(name).cloned(), lent.variables.clone())).await;
    let settings = sandbox.settings_or_refusal()?;
    let server = server.filter(|_| is_granted(&settings)).ok_or_else(|| {
        refuse(
            sandbox,
            EVENT,
            format_args!("this box has no MCP server {name:.60?}; the user can start the agent with --mcp"),
        )
    })?;
    let _place = sandbox
        .share
        .mcp_servers
        .try_acquire()
        .map_err(|_| refuse(sandbox, EVENT, "too many are running"))?;
    sandbox.note_allowed(EVENT, "mcp.servers", &format!("{name}: connect")).await?;

    let mut scrubber = scrubber_for(&server, &variables);
    let ((to_server, messages), (replies, mut from_server)) = (mpsc::channel(1), mpsc::channel::<Vec<u8>>(1));
    let client = Client { messages, replies };
    let talk = async {
        match &server {
            McpServer::Stdio { argv, variables: own, folder } => {
                stdio::run(sandbox, argv, variables.iter().chain(own), folder.as_deref(), client).await
            }
            McpServer::Http { url, headers, legacy_events } => {
                http::run(&sandbox.context.upstream, url, headers, *legacy_events, client).await
            }
        }
    };
    let answer = async {
        while let Some(bytes) = from_server.recv().await {
            for piece in scrubber.pass(Some(bytes.into())).chunks(PIECE) {
                to.send_message(&Answer::Stdout(OsBytes(piece.into()))).await?;
            }
        }
        Ok(())
    };
    let listen = async {
        pass_logged(sandbox, name, from, to_server).await?;
        std::future::pending().await
    };
    let relay = async {
        tokio::select! {
            failed = listen => Some(failed),
            (ended, answered) = async { tokio::join!(talk, answer) } => Some(ended.and(answered)),
        }
    };
    let ended = until_revoked(sandbox, |now| !is_granted(now), relay).await;
    ended
        .unwrap_or_else(|| Err(refuse(sandbox, EVENT, format_args!("{name} was taken away from this box"))))
        .map(|()| 0)
}

/// A server that repeats its own settings, as in an error, must not hand them to the box.
fn scrubber_for(server: &McpServer, inherited: &Variables) -> Scrubber {
    let settings: Vec<_> = match server {
        McpServer::Stdio { argv, variables, .. } => {
            let flags = argv.iter().zip(&argv[1..]).map(|(flag, value)| (flag.as_str(), value.as_str()));
            let joined = argv.iter().filter_map(|word| word.split_once('='));
            inherited
                .iter()
                .chain(variables)
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .chain(flags)
                .chain(joined)
                .collect()
        }
        McpServer::Http { url, headers, .. } => {
            let query = url.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
            headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.rsplit(' ').next().unwrap_or(value)))
                .chain(query)
                .collect()
        }
    };
    let is_secret = |(name, value): &(&str, &str)| {
        value.len() >= SHORTEST_SECRET
            && (redact::is_secret(&["env", name], value) || redact::tokens(value.as_bytes(), &[]).is_some())
    };
    let mut scrubber = Scrubber::default();
    settings.into_iter().filter(is_secret).for_each(|(_, value)| scrubber.add(value));
    scrubber
}

/// Each message goes on as it was parsed, so that the server cannot read it as another call than the log has.
async fn pass_logged(
    sandbox: &Managed,
    name: &str,
    from: Receiver,
    to_server: mpsc::Sender<Value>,
) -> Result<()> {
    let mut from = BufReader::new(from);
    let refused = |why: &dyn std::fmt::Display| refuse(sandbox, EVENT, format_args!("{name}: {why}"));
    loop {
        let (mut line, mut claim) = (Vec::new(), sandbox.share.claim());
        while !line.ends_with(b"\n") {
            let arrived = from.fill_buf().await.map_err(Error::cannot("read from the box"))?;
            let piece = arrived.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            if piece.is_empty() {
                return Ok(());
            } else if line.len() + piece.len() > MAX_MESSAGE {
                return Err(refused(&format_args!("a message is over {} MiB", MAX_MESSAGE >> 20)));
            }
            claim.add(piece.len() + weight_of_json(piece)).map_err(|error| refused(&error))?;
            line.extend_from_slice(piece);
            let count = piece.len();
            from.consume(count);
        }
        let messages = match serde_json::from_slice(&line) {
            _ if line.trim_ascii().is_empty() => continue,
            Ok(Value::Array(batch)) => batch,
            Ok(message) => vec![message],
            Err(_) => return Err(refused(&"a message is not JSON")),
        };
        for message in messages {
            let method = message["method"].as_str().unwrap_or("a reply");
            let subject =
                message["params"]["name"].as_str().map(|tool| format!(" {tool:.100}")).unwrap_or_default();
            if method != "ping" && !method.starts_with("notifications/") {
                sandbox
                    .note_allowed(EVENT, "mcp.servers", &format!("{name}: {method:.100}{subject}"))
                    .await?;
            }
            if !message.is_object() || to_server.send(message).await.is_err() {
                return Ok(());
            }
        }
    }
}
