//! The guest's end of a copy.

use std::sync::Arc;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::Failure;
use boxlink_protocol::session::{Control, Stream};
use boxlink_protocol::tree::record::Writer;
use boxlink_protocol::tree::{self, Destination, Origin, Reader, Sources, Wanted};

use crate::task::blocking;

pub async fn receive(
    destination: Destination,
    stream: &Stream,
    control: &mut Control,
) -> Result<(), Failure> {
    let receiver = stream.receiver(Lane::Data);
    receiver.expect_bulk();
    let copy = move || {
        tree::receive(
            Reader::start(receiver, Wanted::anything(), Arc::default())?,
            &destination,
            Origin::Host,
        )
    };
    let report = blocking(copy).await?.map_err(Failure::new)?;
    Ok(control.reply(report).await?)
}

pub async fn send(sources: Sources, stream: &Stream) -> Result<(), Failure> {
    let writer = Writer::new(stream.sender(Lane::Data), Arc::default());
    Ok(blocking(move || tree::send(&sources, writer)).await??)
}
