//! A list of any length, as messages that each hold a few of its items. An empty one ends it.

use std::io::{self, Read};

use bytes::BytesMut;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{self, MAX_MESSAGE, Message};
use crate::message::{Failure, Reply};
use crate::session::Control;

/// Even with the longest paths, this many items fit in a message.
const BATCH: usize = 500;

/// The most items in a list, and the most bytes that they may take on the wire.
const MAX_ITEMS: usize = 2_000_000;
const MAX_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Batch<T>(Vec<T>);

impl<T: Serialize + DeserializeOwned> Message for Batch<T> {
    const LIMIT: usize = MAX_MESSAGE;
}

/// Appends all of `items`, each batch as a successful [`Reply`].
pub fn encode<T: Serialize + DeserializeOwned>(
    items: impl IntoIterator<Item = T>,
    out: &mut BytesMut,
) -> Result<(), codec::Error> {
    let mut items = items.into_iter();
    loop {
        let batch: Vec<_> = items.by_ref().take(BATCH).collect();
        let last = batch.is_empty();
        codec::encode_into(&Reply::Ok(Batch(batch)), out)?;
        if last {
            return Ok(());
        }
    }
}

/// Reads a list that [`encode`] wrote to a file.
pub fn read<T: Serialize + DeserializeOwned>(from: &mut impl Read) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    loop {
        match codec::read_blocking::<Reply<Batch<T>>>(from)?.map_err(io::Error::other)? {
            Batch(batch) if batch.is_empty() => return Ok(items),
            Batch(batch) => items.extend(batch),
        }
    }
}

impl Control {
    /// Sends a list.
    pub async fn send_list<T: Serialize + DeserializeOwned>(
        &mut self,
        items: Vec<T>,
    ) -> Result<(), crate::session::Error> {
        let mut bytes = BytesMut::new();
        encode(items, &mut bytes)?;
        self.sender.send(bytes.freeze()).await
    }

    /// Receives a list, or the failure that came in its place.
    pub async fn receive_list<T: Serialize + DeserializeOwned>(
        &mut self,
    ) -> Result<Reply<Vec<T>>, crate::session::Error> {
        self.receiver.expect_bulk();
        let (mut items, start) = (Vec::new(), self.receiver.message_bytes());
        while items.len() <= MAX_ITEMS && self.receiver.message_bytes() - start <= MAX_BYTES {
            match self.receive::<Reply<Batch<T>>>().await? {
                Ok(Batch(batch)) if batch.is_empty() => return Ok(Ok(items)),
                Ok(Batch(batch)) => items.extend(batch),
                Err(failure) => return Ok(Err(failure)),
            }
        }
        Ok(Err(Failure::new(format!(
            "more than {MAX_ITEMS} files, or {} MiB of their names",
            MAX_BYTES >> 20
        ))))
    }
}
