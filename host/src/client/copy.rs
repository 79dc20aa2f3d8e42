//! Copies files into and out of a box.

use std::env;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use boxlink_protocol::os::OsBytes;
use boxlink_protocol::tree::{Destination, Sources};
use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::rpc::{BoxCall, CopyEvent, Transfer};
use crate::{Error, Report, Result};

/// How far a copy has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The bytes copied so far.
    pub done: u64,
    /// The bytes to copy, once they have been counted.
    pub total: Option<u64>,
}

/// A copy, by the rules of `docker cp`.
///
/// A copy that could not take everything still returns `Ok`: check [`Report::is_complete`].
#[must_use]
pub struct Copy<'a> {
    sandbox: &'a Sandbox,
    follow: bool,
    keep_owners: bool,
    on_progress: Option<Box<dyn FnMut(Progress) + 'a>>,
}

impl<'a> Copy<'a> {
    pub(super) fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, follow: false, keep_owners: false, on_progress: None }
    }

    /// Whether a source that is a symbolic link stands for its target. Links below it stay links.
    pub fn follow_links(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Whether files keep the source's user and group ids.
    pub fn keep_owners(self, keep_owners: bool) -> Self {
        Self { keep_owners, ..self }
    }

    /// Calls `report` about ten times a second.
    pub fn on_progress(self, report: impl FnMut(Progress) + 'a) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }

    /// Copies from the host into the box.
    pub fn upload(
        self,
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
        to: impl AsRef<Path>,
    ) -> Result<Report> {
        let mut sources = self.sources(sources)?;
        sources.base = base_for(&sources.paths)?;
        let transfer = Transfer::Upload(Some(sources), self.destination(to.as_ref()));
        self.run(transfer, None)
    }

    /// Copies from the box to the host. A source that names no file is a pattern, as in a shell.
    pub fn download(
        self,
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
        to: impl AsRef<Path>,
    ) -> Result<Report> {
        let mut destination = self.destination(to.as_ref());
        destination.base = base_for(std::slice::from_ref(&destination.path))?;
        let transfer =
            Transfer::Download(Sources { glob: true, ..self.sources(sources)? }, Some(destination));
        self.run(transfer, None)
    }

    /// Unpacks the tar stream read from `tar` into a folder of the box.
    pub fn upload_tar(self, tar: impl AsFd, to: impl AsRef<Path>) -> Result<Report> {
        let transfer = Transfer::Upload(None, self.destination(to.as_ref()));
        self.run(transfer, Some(tar.as_fd()))
    }

    /// Writes files of the box to `tar` as a tar stream.
    pub fn download_tar(
        self,
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
        tar: impl AsFd,
    ) -> Result<Report> {
        let transfer = Transfer::Download(Sources { glob: true, ..self.sources(sources)? }, None);
        self.run(transfer, Some(tar.as_fd()))
    }

    fn sources(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Sources> {
        let paths: Vec<OsBytes> = paths.into_iter().map(|path| path.as_ref().into()).collect();
        if paths.is_empty() {
            return Err(Error::usage("there is nothing to copy"));
        }
        Ok(Sources { paths, follow: self.follow, measure: self.on_progress.is_some(), ..Sources::default() })
    }

    fn destination(&self, path: &Path) -> Destination {
        Destination { base: OsBytes::default(), path: path.into(), keep_owners: self.keep_owners }
    }

    fn run(mut self, transfer: Transfer, tar: Option<BorrowedFd<'_>>) -> Result<Report> {
        let call = BoxCall::Copy { transfer, progress: self.on_progress.is_some() };
        let mut connection = self.sandbox.call(call, tar.as_slice())?;
        loop {
            match connection.receive()? {
                CopyEvent::Progress(progress) => {
                    self.on_progress.iter_mut().for_each(|report| report(progress))
                }
                CopyEvent::Done(report) => return Ok(report),
            }
        }
    }
}

/// The daemon has a current folder of its own.
fn base_for(paths: &[OsBytes]) -> Result<OsBytes> {
    if paths.iter().all(|path| path.as_path().is_absolute()) {
        return Ok(OsBytes::default());
    }
    env::current_dir().map(Into::into).map_err(Error::cannot("find the current folder"))
}
