//! Guests that do all they can to use up the daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use boxlink_protocol::chunks::Chunks;
use boxlink_protocol::codec;
use boxlink_protocol::compression::Packer;
use boxlink_protocol::frame::{Body, Frame, Lane, StreamId};
use boxlink_protocol::link::limits::MAX_GUEST_STREAMS;
use boxlink_protocol::message::GuestRequest;
use boxlink_protocol::message::control::Call;
use boxlink_protocol::session::{Connection, Session};
use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use crate::{FakeGuest, Host};

/// What a hostile guest does, over and over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attack {
    /// On every stream, agent requests without end.
    Requests,
    /// The same, and it reads none of the answers.
    Deaf,
    /// New streams, each with a request that is refused and logged, or that starts git.
    Streams,
    /// On every stream, all but the last byte of the largest message.
    Hoarding,
    /// A frame whose header promises 4 GiB.
    LyingLength,
    /// More data than its credit allows.
    Overdraft,
    /// A few bytes that unpack to 64 MiB.
    Bomb,
    /// Frames that each start a decompressor for next to nothing.
    TinyPacked,
    /// A new session, which it drops at once.
    Restarts,
}

impl Attack {
    /// Every attack.
    pub const ALL: [Self; 9] = [
        Self::Requests,
        Self::Deaf,
        Self::Streams,
        Self::Hoarding,
        Self::LyingLength,
        Self::Overdraft,
        Self::Bomb,
        Self::TinyPacked,
        Self::Restarts,
    ];

    /// Becomes box `name`. The count rises with each blow that the daemon has taken.
    pub fn mount(self, host: &Host, name: &str) -> (FakeGuest, Arc<AtomicU64>) {
        let blows = Arc::<AtomicU64>::default();
        let (counted, is_first) = (blows.clone(), std::sync::Once::new());
        let guest = FakeGuest::listen(host, name, move |mut connection| {
            let (blows, mut behaves) = (counted.clone(), false);
            is_first.call_once(|| behaves = true);
            async move {
                let hello = FakeGuest::welcome(&mut connection).await;
                if behaves {
                    // Long enough to be adopted.
                    return tokio::time::sleep(Duration::from_millis(200)).await;
                } else if let Some(frames) = self.frames() {
                    return strike(connection, frames, &blows).await;
                }
                let session = FakeGuest::session(&hello, connection);
                for _ in 0..MAX_GUEST_STREAMS {
                    tokio::spawn(self.on_one_stream(session.clone(), blows.clone()));
                }
            }
        });
        host.ok(&format!("boxlink connect {name} unix:{name}.sock --workspace none"));
        (guest, blows)
    }

    /// For an attack below the level of streams.
    fn frames(self) -> Option<Chunks> {
        let (mut wire, id) = (Chunks::default(), StreamId(2));
        let frame = |body| Frame { stamp: 0, body };
        let zeroes = |length| frame(Body::Data(id, Lane::Data, vec![0; length].into()));
        frame(Body::Open(id)).encode(&mut wire);
        match self {
            Self::LyingLength => wire.copy(&[2, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]),
            Self::Overdraft => (0..100).for_each(|_| zeroes(10_000).encode(&mut wire)),
            Self::Bomb => assert!(zeroes(64 << 20).encode_packed(&mut Packer::default(), &mut wire)),
            Self::TinyPacked => {
                (0..1000).for_each(|_| assert!(zeroes(40).encode_packed(&mut Packer::default(), &mut wire)));
            }
            Self::Restarts => wire = Chunks::default(),
            _ => return None,
        }
        Some(wire)
    }

    async fn on_one_stream(self, session: Session, blows: Arc<AtomicU64>) -> Option<()> {
        if self == Self::Streams {
            let call = |call| (GuestRequest::Control, codec::encode(&call).unwrap().freeze());
            let connect = (GuestRequest::Proxy, Bytes::from("CONNECT refused.test:443 HTTP/1.1\r\n\r\n"));
            for (request, bytes) in [call(Call::Status), call(Call::Land), connect].iter().cycle() {
                match session.open(request).await {
                    Ok((stream, _control)) => {
                        stream.sender(Lane::Data).send(bytes.clone()).await.ok()?;
                        stream.receiver(Lane::Data).receive().await.ok()?;
                        blows.fetch_add(1, Relaxed);
                    }
                    Err(_) if session.is_lost() => return None,
                    Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
                }
            }
        }
        let (stream, _control) = session.open(&GuestRequest::Agent).await.ok()?;
        let (mut sender, mut answers) = (stream.sender(Lane::Data), stream.receiver(Lane::Data));
        if self == Self::Hoarding {
            let length = 256u32 << 10;
            sender
                .send([&length.to_be_bytes()[..], &vec![1; length as usize - 1]].concat().into())
                .await
                .ok()?;
            blows.fetch_add(1, Relaxed);
            return std::future::pending().await;
        }
        let send = async {
            while sender.send(Bytes::from_static(&[0; 4096])).await.is_ok() {
                blows.fetch_add(1, Relaxed);
            }
        };
        tokio::join!(send, async { while self == Self::Requests && answers.receive().await.is_ok() {} });
        None
    }
}

/// Counts a blow once the daemon has hung up on these frames.
async fn strike(mut connection: Connection, mut frames: Chunks, blows: &AtomicU64) {
    if !frames.is_empty() {
        let _ = connection.write_all_buf(&mut frames).await;
        let _ = tokio::io::copy(&mut connection, &mut tokio::io::sink()).await;
    }
    blows.fetch_add(1, Relaxed);
}
