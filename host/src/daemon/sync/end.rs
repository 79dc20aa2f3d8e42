//! One side of a sync, on the host or in the box, behind the same calls.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use boxlink::{Error, Problem, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::{CloseOnDrop, Control, Session};
use boxlink_protocol::sync::{self, Change, Listed, Operation, Request, Scope, Seen};
use boxlink_protocol::tree::record::Writer;
use boxlink_protocol::tree::{self, Reader, Wanted};

use crate::daemon::blocking;
use crate::daemon::workspace::git::Git;

#[derive(Clone)]
pub struct OnHost {
    /// Its folder is the root.
    pub git: Git,
    pub journals: PathBuf,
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
        std::fs::create_dir_all(host.git.folder())?;
        tree.leave_room_on(std::fs::File::open(host.git.folder())?.into());
        sync::apply(host.git.folder(), changes, tree, &host.journals, journal)
    })
    .await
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
