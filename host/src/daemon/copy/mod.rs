//! The host's end of a copy.

mod from_tar;
mod to_tar;

use std::fs::File;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use boxlink::rpc::{CopyEvent, Transfer};
use boxlink::{Error, Report, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::{self, CloseOnDrop, Session};
use boxlink_protocol::tree::record::Writer;
use boxlink_protocol::tree::{self, Destination, Origin, Progress, Reader, Sources, Wanted};
use tokio::task::spawn_blocking;

use super::boxes::Managed;
use super::peer::{Peer, ToClient};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// How long a box that has cut a copy short gets to say why.
const REASON_PATIENCE: Duration = Duration::from_millis(100);

/// Files on the host, or a tar stream in their place.
enum HostSide<T> {
    Files(T),
    Tar(File),
}

fn host_side<T>(files: Option<T>, peer: &mut Peer) -> Result<HostSide<T>> {
    files.map_or_else(|| Ok(HostSide::Tar(peer.descriptor()?.into())), |files| Ok(HostSide::Files(files)))
}

pub async fn run(sandbox: &Managed, transfer: Transfer, show_progress: bool, peer: &mut Peer) -> Result<()> {
    let progress = Arc::<Progress>::default();
    let report = match transfer {
        Transfer::Upload(from, to) => {
            let copy = upload(sandbox, host_side(from, peer)?, to, progress.clone());
            attend(copy, show_progress.then_some(&progress), peer).await?
        }
        Transfer::Download(from, to) => {
            let copy = download(sandbox, from, host_side(to, peer)?, progress.clone());
            attend(copy, show_progress.then_some(&progress), peer).await?
        }
    };
    peer.to.send(Ok(CopyEvent::Done(report))).await;
    Ok(())
}

/// Waits for `copy`, and cancels it if the client leaves.
async fn attend(
    copy: impl Future<Output = Result<Report>>,
    progress: Option<&Progress>,
    peer: &mut Peer,
) -> Result<Report> {
    tokio::select! {
        report = peer.from.unless_left(copy) => report,
        never = report_progress(progress, &mut peer.to) => never,
    }
}

async fn report_progress<T>(progress: Option<&Progress>, client: &mut ToClient) -> T {
    let Some(progress) = progress else { return pending().await };
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let (done, total) = progress.get();
        client.send(Ok(CopyEvent::Progress(boxlink::Progress { done, total }))).await;
    }
}

async fn upload(
    sandbox: &Managed,
    from: HostSide<Sources>,
    mut to: Destination,
    progress: Arc<Progress>,
) -> Result<Report> {
    let session = sandbox.session().await?;
    to.base = sandbox.working_folder()?.unwrap_or_default().into();
    let send = move |writer| match from {
        HostSide::Files(sources) => tree::send(&sources, writer),
        HostSide::Tar(tar) => from_tar::send(tar, writer),
    };
    send_tree(&session, to, progress, send).await
}

/// Has the guest write the tree that `send` makes, on a blocking thread.
pub async fn send_tree(
    session: &Session,
    to: Destination,
    progress: Arc<Progress>,
    send: impl FnOnce(Writer) -> std::result::Result<(), session::Error> + Send + 'static,
) -> Result<Report> {
    let (stream, mut control) = session.open(&HostRequest::ReceiveTree(to)).await?;
    let stream = CloseOnDrop(stream);
    let writer = Writer::new(stream.sender(Lane::Data), progress);
    // However the sender ends, the guest's reply or the lack of one tells.
    spawn_blocking(move || send(writer));
    Ok(control.receive::<Reply<Report>>().await??)
}

async fn download(
    sandbox: &Managed,
    mut from: Sources,
    to: HostSide<Destination>,
    progress: Arc<Progress>,
) -> Result<Report> {
    from.base = sandbox.working_folder()?.unwrap_or_default().into();
    let wanted = Wanted::only(&from);
    let (stream, mut control) = sandbox.session().await?.open(&HostRequest::SendTree(from)).await?;
    let stream = CloseOnDrop(stream);
    let lane = stream.receiver(Lane::Data);
    lane.expect_bulk();
    let copy = spawn_blocking(move || {
        let reader = Reader::start(lane, wanted, progress)?;
        match to {
            HostSide::Files(destination) => tree::receive(reader, &destination, Origin::Box),
            HostSide::Tar(tar) => to_tar::receive(reader, tar),
        }
    });
    match copy.await.map_err(Error::failed)? {
        Ok(report) => Ok(report),
        Err(tree::Error::Stream(cut @ session::Error::Cut)) => {
            let why = tokio::time::timeout(REASON_PATIENCE, control.receive::<Reply<()>>()).await;
            Err(if let Ok(Ok(Err(failure))) = why { failure.into() } else { cut.into() })
        }
        Err(tree::Error::Stream(error)) => Err(error.into()),
        Err(full @ tree::Error::NoRoom) => Err(Error::failed(full)),
        Err(tree::Error::Refused(what)) => {
            Err(Error::failed(format_args!("refused what the box sent: {what}")))
        }
    }
}
