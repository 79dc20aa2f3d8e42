//! git over SSH. The host judges the same commands as over HTTPS, and runs the user's own ssh.
//!
//! The box chooses a forge and a repository, and nothing else: no option, user or port.

mod https;
mod login;
mod ssh;

use std::borrow::BorrowMut;
use std::io;

use boxlink::settings::GithubAccess;
use boxlink::{Error, Repository, Result};
use boxlink_protocol::frame::MAX_PAYLOAD;
use boxlink_protocol::message::control::Answer;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::{Receiver, Sender};
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};

pub use self::login::SshLogin;
pub use self::ssh::lfs_login;
use super::approvals::{Caller, authorise, refuse};
use super::boxes::Managed;
use super::pkt_line::{self, Line};
use super::policy::Door;
use super::policy::forges::Forge;
use super::policy::push::Commands;
use super::proxy;
use super::push::{self, Pieces, Push};
use super::share::Claim;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Fetch { version_2: bool },
    Push,
}

impl Service {
    fn name(self) -> &'static str {
        if self == Self::Push { "git-receive-pack" } else { "git-upload-pack" }
    }
}

/// git in the box: its output, and the way to its input.
pub struct Git<'a> {
    pub sandbox: &'a Managed,
    pub caller: &'a Caller,
    pub from: Receiver,
    pub to: &'a mut Sender,
}

/// Where a command leads. `path` has only the characters that [`Repository::new`] allows.
pub struct Place {
    forge: Forge,
    repository: Repository,
    path: String,
}

async fn show(to: &mut Sender, bytes: &[u8]) -> Result<()> {
    for piece in bytes.chunks(MAX_PAYLOAD) {
        to.send_message(&Answer::Stdout(OsBytes(piece.into()))).await?;
    }
    Ok(())
}

/// Returns the status for git's ssh command to exit with.
pub async fn serve(mut git: Git<'_>, host: &str, command: &str, version_2: bool) -> Result<u8> {
    let sandbox = git.sandbox;
    let settings = sandbox.settings_or_refusal().map_err(|error| refuse(sandbox, "git", error))?;
    let words: Vec<_> = command.split(' ').map(|word| word.trim_matches('\'')).collect();
    let place = Forge::named(&settings, host).zip(words.get(1)).and_then(|(forge, path)| {
        Some(Place {
            repository: Repository::new(&forge.web.name, path)?,
            path: path.trim_matches('/').into(),
            forge,
        })
    });
    let place = place.ok_or_else(|| {
        refuse(sandbox, "git", format_args!("{command:.200?} on {host:.100?} names no repository of a forge"))
    })?;
    let repository = &place.repository;
    let service = match words[..] {
        ["git-upload-pack", _] => Service::Fetch { version_2 },
        ["git-receive-pack", _] => Service::Push,
        ["git-lfs-authenticate", _, "download" | "upload", ..] => {
            // The proxy judges what follows, and adds the login.
            let href =
                format!("https://{}/{}.git/info/lfs", place.forge.web, place.path.trim_end_matches(".git"));
            return show(git.to, serde_json::json!({ "href": href }).to_string().as_bytes())
                .await
                .map(|()| 0);
        }
        // git-lfs tries its own protocol first, and falls back on the above.
        ["git-lfs-transfer", ..] => return Err(Error::failed("LFS goes over HTTPS here")),
        _ => return Err(refuse(sandbox, "git", format_args!("{command:.200?} is not a git service"))),
    };
    match service {
        Service::Push => push::may_try(sandbox, repository, Door::Ssh, git.caller).await?,
        Service::Fetch { .. } => {
            authorise(sandbox, &push::fetching(repository), Door::Ssh, Some(git.caller)).await?
        }
    }
    let busy = |_| refuse(sandbox, "git", "this box has too many connections to forges at once");
    let _login = sandbox.share.logins.try_acquire().map_err(busy)?;
    let serve = async {
        Some(match ssh::start(sandbox, &settings, &place, service).await {
            Ok(server) => ssh::relay(&mut git, &place, service, server).await,
            Err(refused) => match settings.github_access {
                GithubAccess::Off => Err(refused),
                _ => https::relay(git, &settings, &place, service)
                    .await
                    .map_err(|error| Error::new(error.kind(), format_args!("{error} (and {refused})"))),
            },
        })
    };
    let served = proxy::until_revoked(sandbox, |now| proxy::narrows(&settings, now), serve).await;
    served.unwrap_or_else(|| Err(refuse(sandbox, "git", "this box's access was taken back")))
}

/// What git has yet to send.
fn pieces(from: impl BorrowMut<Receiver> + Send) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream::try_unfold(from, |mut from| async {
        Ok(from.borrow_mut().receive().await?.map(|bytes| (bytes, from)))
    })
}

/// A push that has been judged.
enum Judged {
    /// With all that has been read of it.
    Allowed(Commands, Pieces<'static>),
    /// Nothing of it is to be sent. If it had any commands, git has been told why.
    Refused,
}

impl Git<'_> {
    /// Reads a push's commands, and waits for the verdict on them.
    async fn judge_push(&mut self, place: &Place) -> Result<Judged> {
        let mut start = Push::new(self.sandbox);
        let commands = loop {
            let Some(piece) = self.from.receive().await? else { return Ok(Judged::Refused) };
            if let Some(commands) = start.add(&piece)? {
                break commands;
            }
        };
        if commands.updates.is_empty() {
            return Ok(Judged::Refused);
        }
        let rest = pieces(&mut self.from).boxed();
        let error = match start.authorise(&commands, rest, &place.repository, Door::Ssh, self.caller).await {
            Ok(read) => return Ok(Judged::Allowed(commands, read)),
            Err(error) => error,
        };
        // git reads the report only once it has sent its pack, and closes its output after that.
        while commands.has_pack() && self.from.receive().await?.is_some() {}
        show(self.to, &commands.refusal(&error.to_string())).await.map(|()| Judged::Refused)
    }

    /// Everything up to and including git's next flush, or `None` if it has no more to say.
    async fn request(&mut self, held: &mut BytesMut, claim: &mut Claim<'_>) -> Result<Option<Bytes>> {
        const MAX_REQUEST: usize = 16 << 20;
        let mut parsed = 0;
        loop {
            let mut rest = &held[parsed..];
            match pkt_line::take(&mut rest) {
                Ok(Line::Flush) if parsed == 0 => return Ok(None),
                Ok(Line::Flush) => return Ok(Some(held.split_to(parsed + pkt_line::FLUSH.len()).freeze())),
                Ok(_) => parsed = held.len() - rest.len(),
                Err(pkt_line::Error::Short) if held.len() < MAX_REQUEST => match self.from.receive().await? {
                    Some(bytes) => {
                        claim.add(bytes.len()).map_err(|error| refuse(self.sandbox, "git.fetch", error))?;
                        held.extend_from_slice(&bytes);
                    }
                    None => return Ok(None),
                },
                Err(_) => {
                    return Err(refuse(
                        self.sandbox,
                        "git.fetch",
                        "the fetch is not one that git would send",
                    ));
                }
            }
        }
    }
}
