//! The guest's end of a sync.

use std::io;
use std::path::Path;
use std::sync::Arc;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::{OsBytes, reason};
use boxlink_protocol::session::{Control, Stream};
use boxlink_protocol::sync::{self, Operation, Request};
use boxlink_protocol::tree::record::Writer;
use boxlink_protocol::tree::{self, Reader, Wanted};

use crate::server::Guest;

/// In the guest's folder.
pub const JOURNALS: &str = "undo";

pub async fn serve(
    guest: Arc<Guest>,
    request: Request,
    stream: &Stream,
    control: &mut Control,
) -> Result<(), Failure> {
    let root = Path::new(guest.processes.environment().get("HOME").unwrap_or("/".as_ref()))
        .join(request.root.as_path());
    let journals = guest.folder.path().join(JOURNALS);
    match request.operation {
        Operation::List(scope) => {
            let git = move |folder: &Path, words: &[&str]| {
                let argv = ["git", "-c", "safe.directory=*"].iter().chain(words).map(Into::into).collect();
                guest.capture(Exec { argv, dir: Some(folder.into()), ..Exec::default() })
            };
            control.send_list(blocking(move || sync::list(&root, &scope, &git)).await?).await?;
        }
        Operation::Inspect => {
            let paths: Vec<OsBytes> = control.receive_list().await??;
            control.send_list(blocking(move || sync::inspect(&root, &paths)).await?).await?;
        }
        Operation::Send => {
            let paths: Vec<OsBytes> = control.receive_list().await??;
            let writer = Writer::new(stream.sender(Lane::Data), Arc::default());
            blocking(move || {
                Ok(tree::send_listed(&root, paths.iter().map(|path| path.0.as_slice()), writer)?)
            })
            .await?;
        }
        Operation::Apply(name) => {
            let (changes, lane) = (control.receive_list().await??, stream.receiver(Lane::Data));
            lane.expect_bulk();
            let apply = move || {
                let tree =
                    Reader::start(lane, Wanted::anything(), Arc::default()).map_err(io::Error::other)?;
                sync::apply(&root, changes, tree, &journals, name, boxlink_protocol::os::umask())
            };
            control.send_list(blocking(apply).await?).await?;
        }
        Operation::Undo(name) => {
            control.send_list(blocking(move || sync::undo(&root, &journals, name)).await?).await?
        }
    }
    Ok(())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = crate::task::blocking(work).await?;
    outcome.map_err(|error| Failure::new(format!("in the box: {}", reason(&error))))
}
