//! Frames, the link's state, and the messages on it.

use std::time::{Duration, Instant};

use boxlink_protocol::chunks::Chunks;
use boxlink_protocol::codec::{self, Message, PREFIX_LEN};
use boxlink_protocol::compression::Packer;
use boxlink_protocol::frame::{self, Body, Decoder, Frame, Lane, MAX_PAYLOAD, StreamId};
use boxlink_protocol::handshake::{self, Answer, GuestInfo};
use boxlink_protocol::link::limits::*;
use boxlink_protocol::link::{Input, Link, Mark, Side, Violation};
use boxlink_protocol::message::control::{Call, HostCommand};
use boxlink_protocol::message::{GuestRequest, HostRequest, Reply, exec, tools};
use boxlink_protocol::parcel::Piece;
use boxlink_protocol::tree::Report;
use bytes::{Buf, BufMut, Bytes};

static ZEROES: [u8; MAX_PAYLOAD] = [0; MAX_PAYLOAD];

/// Reads `wire` into `decoder` at most `step` bytes at a time, as a connection might deliver it.
fn deliver<E>(
    mut wire: impl Buf,
    decoder: &mut Decoder,
    step: usize,
    mut take: impl FnMut(&mut Decoder) -> Result<(), E>,
) -> Result<(), E> {
    while wire.has_remaining() {
        let buffer = decoder.buffer();
        let count = step.min(buffer.capacity() - buffer.len()).min(wire.remaining());
        assert!(count > 0, "the decoder has no room, and no frame");
        buffer.put((&mut wire).take(count));
        take(decoder)?;
    }
    Ok(())
}

fn decode(wire: impl Buf, step: usize) -> (Vec<Frame>, Result<(), frame::Error>) {
    let mut frames = Vec::new();
    let ending = deliver(wire, &mut Decoder::default(), step, |decoder| {
        while let Some(frame) = decoder.next_frame()? {
            frames.push(frame);
        }
        Ok(())
    });
    (frames, ending)
}

fn body(kind: u8, stream: u8, size: u16) -> Body {
    let (id, lane) = (StreamId(u64::from(stream % 8)), Lane::ALL[usize::from(stream / 8) % Lane::ALL.len()]);
    match kind % 7 {
        0 => Body::Open(id),
        1 => Body::Data(id, lane, Bytes::from_static(&ZEROES[..=usize::from(size) * 4])),
        2 => Body::End(id, lane),
        3 => Body::Credit(id, lane, u32::from(size) << 7),
        4 => Body::Stop(id, lane),
        5 => Body::Close(id),
        _ => Body::Ack(size.into()),
    }
}

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let wire = |packed: bool| {
        let (mut wire, mut packer) = (Chunks::default(), Packer::default());
        for frame in [0, 1, 1, 2, 3, 4, 5, 6].map(|kind| Frame { stamp: 1, body: body(kind, 2, 20) }) {
            if !(packed && frame.encode_packed(&mut packer, &mut wire)) {
                frame.encode(&mut wire);
            }
        }
        wire.copy_to_bytes(wire.len()).into()
    };
    let deflated = b"\x09\x01\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04\xcb\xc8\x04\x00";
    vec![wire(false), wire(true), deflated.into()]
}

/// However the bytes are split, the frames are the same, and each is written as it is read.
pub fn frames(input: &[u8]) -> bool {
    let (frames, ending) = decode(input, usize::MAX);
    assert!(decode(input, 7) == (frames.clone(), ending.clone()));
    let mut again = Chunks::default();
    frames.iter().for_each(|frame| {
        assert!(frame.data_len() <= MAX_PAYLOAD);
        frame.encode(&mut again);
    });
    assert!(decode(again, usize::MAX) == (frames.clone(), Ok(())));
    ending.is_ok() && !frames.is_empty()
}

pub fn step_seeds() -> Vec<Vec<u8>> {
    let peer_opens =
        [[0, 2, 0, 0], [1, 10, 0, 99], [9, 10, 0, 99], [8, 10, 9, 0], [15, 0, 0, 0], [6, 0, 0, 1]];
    let we_open = [
        [7, 0, 0, 0],
        [15, 0, 0, 0],
        [3, 9, 1, 0],
        [10, 9, 0, 0],
        [14, 0, 0, 0],
        [13, 1, 0, 0],
        [5, 1, 0, 0],
    ];
    vec![[peer_opens.concat(), we_open.concat()].concat()]
}

/// Each four bytes are a frame from the peer, or something that this end does. The budgets always hold.
pub fn steps(input: &[u8]) -> bool {
    let (now, keepalive) = (Instant::now(), Duration::from_secs(5));
    let (mut link, mut decoder) = (Link::new(Side::Host, now), Decoder::default());
    link.handle_connect(now, Mark::default(), keepalive).unwrap();
    for &[action, stream, high, low] in input.as_chunks().0 {
        let size = u16::from_be_bytes([high, low]);
        let Body::Data(id, lane, mut bytes) = body(1, stream, size) else { unreachable!() };
        match action % 16 {
            kind @ 0..7 => {
                let mut wire = Chunks::default();
                Frame { stamp: action.into(), body: body(kind, stream, size) }.encode(&mut wire);
                let take = |decoder: &mut Decoder| {
                    while link.handle_input(now, decoder)? == Input::Left {}
                    Ok::<_, Violation>(())
                };
                if deliver(wire, &mut decoder, usize::MAX, take).is_err() {
                    return false;
                }
            }
            7 => drop(link.streams.open()),
            8 => drop(link.streams.write(id, lane, &mut bytes)),
            9 => drop(link.streams.read(id, lane, bytes.len())),
            10 => link.streams.widen(id, lane),
            11 => link.streams.stop(id, lane),
            12 => link.streams.finish(id, lane),
            13 => link.streams.close(id),
            14 => drop(link.handle_connect(now, Mark { frames: size.into(), stamp: 0 }, keepalive)),
            _ => link.poll_transmit(now, &mut Vec::new()),
        }
        while link.streams.poll_event().is_some() {}
        let floor = link.streams.count() * Lane::ALL.len() * INITIAL_WINDOW;
        assert!(link.streams.unread() <= RECEIVE_BUDGET + floor);
        assert!(link.streams.queued() <= SEND_BUDGET + MAX_QUEUED + 2 * floor);
        assert!(link.unacknowledged() <= MAX_UNACKNOWLEDGED + 2 * MAX_PAYLOAD);
    }
    true
}

fn encoded(message: &impl Message) -> Vec<u8> {
    codec::encode(message).unwrap()[PREFIX_LEN..].into()
}

pub fn message_seeds() -> Vec<Vec<u8>> {
    let command =
        HostCommand { argv: vec!["ls".into()], folder: "src".into(), seconds: Some(1), reason: "why".into() };
    let guest = GuestInfo { release: "1".into(), arch: "x86_64".into(), time: Duration::from_secs(1 << 31) };
    let mut answer = Vec::new();
    crate::at_once(handshake::send(&mut answer, &Answer::Resumed(guest, Mark::default()))).unwrap();
    vec![
        answer,
        encoded(&Call::Run(command)),
        encoded(&Piece::File { path: "a/b".into(), executable: true }),
        encoded(&Reply::Ok(Report::default())),
        encoded(&HostRequest::Exec(exec::Exec { argv: vec!["true".into()], ..Default::default() })),
    ]
}

/// What is decoded can be encoded, and decodes to the same again.
pub fn messages(input: &[u8]) -> bool {
    fn read<T: Message>(input: &[u8]) -> bool {
        let Ok(first) = codec::decode::<T>(input).map(|message| encoded(&message)) else { return false };
        assert_eq!(encoded(&codec::decode::<T>(&first).unwrap()), first);
        true
    }
    let readers = [
        read::<GuestRequest>,
        read::<HostRequest>,
        read::<Call>,
        read::<Piece>,
        read::<Reply<exec::Event>>,
        read::<Reply<Vec<exec::Process>>>,
        read::<Reply<tools::Event>>,
        read::<Reply<Report>>,
    ];
    let is_answer = crate::at_once(handshake::receive::<Answer>(&mut &*input)).is_ok();
    readers.map(|read| read(input)).contains(&true) || is_answer
}
