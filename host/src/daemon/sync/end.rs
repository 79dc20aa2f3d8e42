//! One side of a sync, on the host or in the box, behind the same calls.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use boxlink::{Error, ErrorKind, Problem, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::{CloseOnDrop, Control, Session};
use boxlink_protocol::sync::{self, Change, Listed, NOT_TO_UNDO, Operation, Request, Scope, Seen, Version};
use boxlink_protocol::tree::record::Writer;
use boxlink_protocol::tree::{self, Reader, Wanted};

use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::exec::capture;
use crate::daemon::workspace::GIT_IN_BOX;
use crate::daemon::workspace::git::{Git, judge};

#[derive(Clone)]
pub struct OnHost {
    /// Its folder is the root.
    pub git: Git,
    pub journals: PathBuf,
    pub umask: u32,
}

#[derive(Clone)]
pub struct InBox {
    pub session: Session,
    /// A relative path starts at the box's home.
    pub root: OsBytes,
}

#[derive(Clone, Copy)]
pub enum End<'a> {
    Host(&'a OnHost),
    Box(&'a InBox),
}

impl OnHost {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.clone();
        blocking(move || {
            work(&host).map_err(Error::cannot(format_args!("sync {}", host.git.folder().display())))
        })
        .await
    }
}

impl InBox {
    async fn open(&self, operation: Operation) -> Result<(CloseOnDrop, Control)> {
        let (stream, control) =
            self.session.open(&HostRequest::Sync(Request { root: self.root.clone(), operation })).await?;
        Ok((CloseOnDrop(stream), control))
    }
}

impl End<'_> {
    pub async fn list(self, scope: Scope) -> Result<Vec<Listed>> {
        match self {
            Self::Host(host) => {
                host.run(move |host| sync::list(host.git.folder(), &scope, &host.git.lister())).await
            }
            Self::Box(inside) => {
                let (_stream, mut control) = inside.open(Operation::List(scope)).await?;
                Ok(control.receive_list().await??)
            }
        }
    }

    /// One answer for each path.
    pub async fn inspect(self, paths: Vec<OsBytes>) -> Result<Vec<Seen>> {
        match self {
            _ if paths.is_empty() => Ok(Vec::new()),
            Self::Host(host) => host.run(move |host| sync::inspect(host.git.folder(), &paths)).await,
            Self::Box(inside) => {
                let ((_stream, mut control), count) = (inside.open(Operation::Inspect).await?, paths.len());
                control.send_list(paths).await?;
                let seen: Vec<_> = control.receive_list().await??;
                if seen.len() == count {
                    Ok(seen)
                } else {
                    Err(Error::failed("the box answered for other files than it was asked about"))
                }
            }
        }
    }

    /// What git prints in a folder below the root, or `None` if it fails.
    pub async fn git(self, folder: &OsBytes, words: Vec<OsBytes>) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Host(host) => {
                let mut git = host.git.at(host.git.folder().join(folder.as_path())).command(&[]);
                git.env("GIT_NO_LAZY_FETCH", "1").args(words.iter().map(OsBytes::as_os_str));
                blocking(move || Ok(judge(git.output(), &[0]).ok())).await
            }
            Self::Box(inside) => {
                let argv = GIT_IN_BOX.iter().map(Into::into).chain(words).collect();
                let dir = Some(inside.root.as_path().join(folder.as_path()).into());
                match capture(&inside.session, Exec { argv, dir, ..Exec::default() }).await {
                    Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(error),
                    other => Ok(other.ok()),
                }
            }
        }
    }

    pub async fn undo(self, journal: Token) -> Result<Vec<Problem>> {
        match self {
            Self::Host(host) => {
                host.run(move |host| sync::undo(host.git.folder(), &host.journals, journal)).await
            }
            Self::Box(inside) => {
                let (_stream, mut control) = inside.open(Operation::Undo(journal)).await?;
                Ok(control.receive_list().await??)
            }
        }
    }
}

fn sources(changes: &[Change]) -> Vec<OsBytes> {
    changes
        .iter()
        .filter(|change| change.new.is_some())
        .map(|change| change.source.as_ref().unwrap_or(&change.path).clone())
        .collect()
}

/// Makes `changes` on the host. Whatever else the box sends is passed over.
pub async fn download(
    from: &InBox,
    to: &OnHost,
    changes: Vec<Change>,
    journal: Token,
) -> Result<Vec<Problem>> {
    let (stream, mut control) = from.open(Operation::Send).await?;
    let lane = stream.receiver(Lane::Data);
    lane.expect_bulk();
    control.send_list(sources(&changes)).await?;
    to.run(move |host| {
        let mut tree = Reader::start(lane, Wanted::anything(), Arc::default()).map_err(io::Error::other)?;
        DirBuilder::new().recursive(true).mode(0o777 & !host.umask).create(host.git.folder())?;
        tree.leave_room_on(std::fs::File::open(host.git.folder())?.into());
        sync::apply(host.git.folder(), changes, tree, &host.journals, journal, host.umask)
    })
    .await
}

/// Copies exactly these versions of these files to a folder of the daemon's own.
pub async fn fetch(
    sandbox: &Managed,
    from: &InBox,
    to: PathBuf,
    files: Vec<(OsBytes, Version)>,
) -> Result<Vec<Problem>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let journals = sandbox.scratch_folder().map_err(Error::cannot("make a scratch folder"))?;
    let to = OnHost { journals: journals.path().into(), ..super::on_host(sandbox, to) };
    download(
        from,
        &to,
        files.into_iter().map(|(path, version)| addition(path, version)).collect(),
        NOT_TO_UNDO,
    )
    .await
}

pub fn addition(path: OsBytes, version: Version) -> Change {
    Change { path, source: None, old: None, new: Some(version) }
}

/// Makes `changes` in the box.
pub async fn upload(from: &OnHost, to: &InBox, changes: Vec<Change>, journal: Token) -> Result<Vec<Problem>> {
    let (stream, mut control) = to.open(Operation::Apply(journal)).await?;
    let (paths, writer, root) = (
        sources(&changes),
        Writer::new(stream.sender(Lane::Data), Arc::default()),
        from.git.folder().to_owned(),
    );
    control.send_list(changes).await?;
    // However the sender ends, the guest's reply or the lack of one tells.
    tokio::task::spawn_blocking(move || {
        tree::send_listed(&root, paths.iter().map(|path| path.0.as_slice()), writer)
    });
    Ok(control.receive_list().await??)
}
