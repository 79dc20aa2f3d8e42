//! Runs a forge's git service through the user's own ssh, with their configuration, keys and agent.

use std::process::Stdio;
use std::time::Duration;

use boxlink::settings::Settings;
use boxlink::{Error, Repository, Result};
use bytes::{Buf, BytesMut};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::{Git, Judged, Place, Service, SshLogin, pieces, show};
use crate::daemon::boxes::Managed;
use crate::daemon::pkt_line;
use crate::daemon::policy::forges::Forge;
use crate::daemon::proxy::announce_use;
use crate::daemon::push::Pieces;
use crate::daemon::transport::{Piped, command};

/// The user may have to touch a key, or unlock a password manager.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(120);

const READ_SIZE: usize = 256 << 10;

fn ssh(sandbox: &Managed, login: &SshLogin, remote_command: &str) -> Command {
    let argv = login.argv();
    let mut ssh =
        command(&sandbox.record().surroundings, &argv.iter().map(String::as_str).collect::<Vec<_>>());
    ssh.arg(remote_command).env_remove("GIT_PROTOCOL").current_dir("/");
    ssh
}

/// A service that has said its first words.
pub struct Server {
    pipes: Piped,
    first_words: BytesMut,
}

/// Fails, having shown git nothing, if the login does.
pub async fn start(
    sandbox: &Managed,
    settings: &Settings,
    place: &Place,
    service: Service,
) -> Result<Server> {
    let login = SshLogin::to(sandbox, settings, &place.forge, Some(&place.repository))
        .ok_or_else(|| Error::failed("the host's SSH keys are not lent to this box"))?;
    let mut ssh = ssh(sandbox, &login, &format!("{} '{}'", service.name(), place.path));
    ssh.envs((service == Service::Fetch { version_2: true }).then_some(("GIT_PROTOCOL", "version=2")));
    let start = async {
        let (mut pipes, mut first_words) = (Piped::spawn(ssh)?, BytesMut::with_capacity(READ_SIZE));
        match timeout(LOGIN_TIMEOUT, pipes.read_buf(&mut first_words)).await?? {
            0 => Err(std::io::Error::other("it ended without a word")),
            _ => Ok(Server { pipes, first_words }),
        }
    };
    let server = start.await.map_err(|error| {
        Error::failed(format_args!("the host's ssh to {} failed: {error}", place.forge.web.name))
    })?;
    announce_use(sandbox, &format!("SSH key for {}", place.forge.web.name));
    Ok(server)
}

pub async fn relay(git: &mut Git<'_>, place: &Place, service: Service, server: Server) -> Result<u8> {
    let Server { pipes, first_words: mut heard } = server;
    let (mut output, mut input) = tokio::io::split(pipes);
    let broken = || Error::cannot("talk to the forge");
    let mut start: Pieces<'_> = stream::empty().boxed();
    if service == Service::Push {
        // The server says no more, once it has listed its refs, until it has the commands.
        loop {
            let mut rest = &heard[..];
            let listed = std::iter::from_fn(|| pkt_line::take(&mut rest).ok())
                .any(|line| line == pkt_line::Line::Flush);
            let whole_lines = heard.len() - rest.len();
            show(git.to, &heard.split_to(whole_lines)).await?;
            heard.reserve(READ_SIZE);
            if listed {
                break;
            } else if output.read_buf(&mut heard).await.map_err(broken())? == 0 {
                return Ok(1);
            }
        }
        match git.judge_push(place).await? {
            Judged::Allowed(_, read) => start = read,
            Judged::Refused => return input.write_all(pkt_line::FLUSH).await.map(|()| 0).map_err(broken()),
        }
    }
    let outward = async {
        // A server that has stopped reading says why in the other direction.
        let mut all = start.chain(pieces(&mut git.from).boxed());
        while let Some(Ok(bytes)) = all.next().await
            && input.write_all(&bytes).await.is_ok()
        {}
        let _ = input.shutdown().await;
        std::future::pending().await
    };
    let inward = async {
        loop {
            show(git.to, &heard).await?;
            heard.advance(heard.len());
            heard.reserve(READ_SIZE);
            // What ssh says on stderr after the service has ended is only a warning, and git has its own checks.
            if !matches!(output.read_buf(&mut heard).await, Ok(1..)) {
                return Ok(0);
            }
        }
    };
    tokio::select! {
        ended = inward => ended,
        never = outward => never,
    }
}

/// What `git-lfs-authenticate` answers: where the LFS server is, and a login for it.
pub async fn lfs_login(
    sandbox: &Managed,
    settings: &Settings,
    forge: &Forge,
    path: &str,
    operation: &str,
) -> Option<serde_json::Value> {
    let _login = sandbox.share.logins.try_acquire().ok()?;
    let login = SshLogin::to(sandbox, settings, forge, Repository::new(&forge.web.name, path).as_ref())?;
    let mut ssh = ssh(sandbox, &login, &format!("git-lfs-authenticate '{path}' {operation}"));
    serde_json::from_slice(
        &timeout(LOGIN_TIMEOUT, ssh.stderr(Stdio::null()).output()).await.ok()?.ok()?.stdout,
    )
    .ok()
}
