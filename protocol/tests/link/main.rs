//! Runs two ends of a link in memory, through random splits, stalls and cuts.

mod pair;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use boxlink_protocol::chunks::Chunks;
use boxlink_protocol::compression::Packer;
use boxlink_protocol::frame::{self, Body, Decoder, Frame, Lane, MAX_PAYLOAD, StreamId};
use boxlink_protocol::link::limits::*;
use boxlink_protocol::link::{Side, Violation};
use bytes::{Buf, BufMut};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use self::pair::*;

#[derive(Debug, Clone)]
enum Step {
    Open,
    Write(usize, Lane, usize),
    Read(usize, Lane, usize),
    Widen(usize, Lane),
    Finish(usize, Lane),
    Close(usize),
    Transmit,
    Deliver(usize),
    Cut,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let size = || prop_oneof![1..40usize, 1..20_000usize, 1..2_000_000usize];
    let lane = || prop::sample::select(Lane::ALL.as_slice());
    let step = prop_oneof![
        2 => Just(Step::Open),
        20 => (0..64usize, lane(), size()).prop_map(|(stream, lane, size)| Step::Write(stream, lane, size)),
        20 => (0..64usize, lane(), size()).prop_map(|(stream, lane, size)| Step::Read(stream, lane, size)),
        4 => (0..64usize, lane()).prop_map(|(stream, lane)| Step::Widen(stream, lane)),
        1 => (0..64usize, lane()).prop_map(|(stream, lane)| Step::Finish(stream, lane)),
        1 => (0..64usize).prop_map(Step::Close),
        20 => Just(Step::Transmit),
        20 => size().prop_map(Step::Deliver),
        2 => Just(Step::Cut),
    ];
    prop::collection::vec((0..2usize, step), 0..1500)
}

fn play(pair: &mut Pair, side: usize, step: Step) {
    let end = &mut pair.ends[side];
    let live = end.live.clone();
    let pick = |index: usize| live.get(index % live.len().max(1)).copied();
    match step {
        Step::Open => drop(end.open()),
        Step::Write(stream, lane, size) => drop(pick(stream).map(|id| end.write(id, lane, size))),
        Step::Read(stream, lane, size) => drop(pick(stream).map(|id| end.read(id, lane, size))),
        Step::Widen(stream, lane) => pick(stream).into_iter().for_each(|id| end.link.streams.widen(id, lane)),
        Step::Finish(stream, lane) => pick(stream).into_iter().for_each(|id| end.finish(id, lane)),
        Step::Close(stream) => pick(stream).into_iter().for_each(|id| end.close(id)),
        Step::Transmit => pair.transmit(side),
        Step::Deliver(size) => pair.deliver(side, size),
        Step::Cut => pair.cut(),
    }
    pair.ends.iter().for_each(End::assert_within_budget);
}

fn seeded() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_byte_arrives_once_and_in_order(steps in steps()) {
        let mut pair = Pair::new();
        for (side, step) in steps {
            play(&mut pair, side, step);
        }
        pair.settle();
        for side in [HOST, GUEST] {
            for (id, lane) in pair.ends[side].live.clone().into_iter().flat_map(|id| Lane::ALL.map(|lane| (id, lane))) {
                while pair.ends[side].read(id, lane, usize::MAX) {}
                let Tally { written, finished, .. } = *pair.ends[1 - side].tally(id, lane);
                let Tally { read, ended, .. } = *pair.ends[side].tally(id, lane);
                prop_assert_eq!((read, ended), (written, finished));
            }
        }
        for end in &mut pair.ends {
            end.live.clone().into_iter().for_each(|id| end.close(id));
        }
        pair.settle();
        prop_assert_eq!(pair.ends.map(|end| end.link.streams.count()), [0, 0]);
    }

    #[test]
    fn arbitrary_frames_are_taken_or_refused_without_a_panic(
        frames in prop::collection::vec((0..7u8, 0..5u64, 0..3usize, 1..50_000u32), 0..60),
    ) {
        let mut pair = Pair::new();
        pair.ends[HOST].open();
        pair.transmit(HOST);
        for (kind, id, lane, size) in frames {
            let (id, lane) = (StreamId(id), Lane::ALL[lane]);
            let body = match kind {
                0 => Body::Open(id),
                1 => Body::Data(id, lane, content(id, lane, 0, size as usize)),
                2 => Body::End(id, lane),
                3 => Body::Credit(id, lane, size),
                4 => Body::Stop(id, lane),
                5 => Body::Close(id),
                _ => Body::Ack(u64::from(size % 3)),
            };
            if inject(&mut pair, [body]).is_err() {
                pair = Pair::new();
            }
            pair.transmit(HOST);
            pair.ends[HOST].assert_within_budget();
        }
    }
}

/// Hands frames to the host as if the guest had sent them.
fn inject(pair: &mut Pair, bodies: impl IntoIterator<Item = Body>) -> Result<(), Violation> {
    let mut wire = Chunks::default();
    bodies.into_iter().for_each(|body| Frame { stamp: 0, body }.encode(&mut wire));
    pair.ends[HOST].take(pair.now, &mut wire, usize::MAX)
}

#[test]
fn stalled_readers_fill_the_budget_and_a_new_stream_still_flows() {
    let mut pair = Pair::new();
    let stalled: Vec<_> = (0..200).filter_map(|_| pair.ends[HOST].open()).collect();
    pair.settle();
    stalled.iter().for_each(|&id| pair.ends[GUEST].link.streams.widen(id, Lane::Data));
    pair.settle();
    while stalled.iter().map(|&id| pair.ends[HOST].write(id, Lane::Data, 1 << 20)).sum::<usize>() > 0 {
        pair.settle();
    }
    assert!(pair.ends[GUEST].link.streams.unread() > RECEIVE_BUDGET * 9 / 10);

    let fresh = pair.ends[HOST].open().unwrap();
    while pair.ends[HOST].tally(fresh, Lane::Data).written < 10 << 20 {
        assert!(pair.ends[HOST].write(fresh, Lane::Data, 1 << 20) > 0);
        pair.settle();
        while pair.ends[GUEST].read(fresh, Lane::Data, usize::MAX) {}
        pair.settle();
    }
}

#[test]
fn a_small_message_overtakes_queued_bulk_and_bulk_lanes_take_turns() {
    let mut pair = Pair::new();
    let ids: Vec<_> = (0..3).filter_map(|_| pair.ends[HOST].open()).collect();
    pair.settle();
    ids.iter().for_each(|&id| pair.ends[GUEST].link.streams.widen(id, Lane::Data));
    pair.settle();
    for (&id, size) in ids.iter().zip([1 << 20, 1 << 20, 10]) {
        assert_eq!(pair.ends[HOST].write(id, Lane::Data, size), size);
    }
    let mut order = VecDeque::new();
    while pair.exchange() {
        for &id in [&ids[2], &ids[0], &ids[1]] {
            order.extend(pair.ends[GUEST].read(id, Lane::Data, usize::MAX).then_some(id));
        }
    }
    assert_eq!(order.make_contiguous()[..5], [ids[2], ids[0], ids[1], ids[0], ids[1]]);
}

#[test]
fn a_peer_that_never_acknowledges_cannot_grow_the_journal() {
    let mut pair = Pair::new();
    let id = pair.ends[HOST].open().unwrap();
    for _ in 0..400 {
        let taken = pair.ends[HOST].write(id, Lane::Data, MAX_PAYLOAD);
        pair.transmit(HOST);
        pair.ends[HOST].wire = Chunks::default();
        let credit = u32::try_from(if taken == INITIAL_WINDOW { MAX_PAYLOAD } else { taken }).unwrap();
        inject(&mut pair, [Body::Credit(id, Lane::Data, credit)]).unwrap();
        pair.ends[HOST].assert_within_budget();
    }
    assert!(pair.ends[HOST].link.unacknowledged() >= MAX_UNACKNOWLEDGED);
}

#[test]
fn abuse_is_named() {
    let id = StreamId(2);
    let data = |length| Body::Data(id, Lane::Data, content(id, Lane::Data, 0, length));
    let cases = [
        (vec![data(INITIAL_WINDOW), data(1)], Violation::CreditExceeded),
        (vec![Body::End(id, Lane::Data), data(1)], Violation::DataAfterEnd),
        (vec![Body::Credit(id, Lane::Data, u32::MAX)], Violation::WindowTooLarge),
        (vec![Body::Close(id), data(1)], Violation::UnexpectedStream(2)),
        (vec![Body::Open(StreamId(3))], Violation::UnexpectedStream(3)),
        (vec![Body::Ack(1)], Violation::BadAck),
    ];
    for (bodies, expected) in cases {
        assert_eq!(inject(&mut Pair::new(), [vec![Body::Open(id)], bodies].concat()), Err(expected));
    }
    let flood = (1..=MAX_GUEST_STREAMS as u64 + 1).map(|n| Body::Open(StreamId(2 * n)));
    assert!(matches!(inject(&mut Pair::new(), flood), Err(Violation::Streams(_))));
}

#[test]
fn an_oversized_frame_is_refused_on_its_header_alone() {
    let (mut pair, mut wire) = (Pair::new(), Chunks::default());
    wire.copy(&[2, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    assert!(matches!(pair.ends[HOST].take(pair.now, &mut wire, usize::MAX), Err(Violation::Frame(_))));
}

#[test]
fn keepalives_hold_an_idle_link_and_silence_is_noticed_on_time() {
    let mut pair = Pair::new();
    for _ in 0..10 {
        pair.now = pair.ends[HOST].link.poll_timeout(pair.now).unwrap();
        pair.settle();
        assert!(pair.ends.iter().all(|end| end.link.handle_timeout(pair.now).is_ok()));
    }
    let (host, margin) = (&pair.ends[HOST].link, Duration::from_millis(1));
    assert!(host.handle_timeout(pair.now + KEEPALIVE * SILENT_INTERVALS - margin).is_ok());
    assert!(host.handle_timeout(pair.now + KEEPALIVE * SILENT_INTERVALS).is_err());
}

#[test]
fn a_peer_rolled_back_to_a_snapshot_cannot_resume_even_if_it_has_sent_as_many_frames() {
    let start = Instant::now();
    let guest_speaking_at = |now| {
        let mut guest = End::new(Side::Guest, start);
        let id = guest.open().unwrap();
        guest.write(id, Lane::Data, 5);
        guest.transmit(now);
        guest
    };
    let (mut original, mut restored) =
        (guest_speaking_at(start), guest_speaking_at(start + Duration::from_micros(7)));
    let mut host = End::new(Side::Host, start);
    host.take(start, &mut original.wire, usize::MAX).unwrap();
    assert!(restored.link.handle_connect(start, host.link.received(), KEEPALIVE).is_err());
    assert!(original.link.handle_connect(start, host.link.received(), KEEPALIVE).is_ok());
}

#[test]
fn goodbye_follows_everything_that_was_written() {
    let mut pair = Pair::new();
    let id = pair.ends[GUEST].open().unwrap();
    pair.ends[GUEST].write(id, Lane::Data, 20_000);
    pair.ends[GUEST].link.leave();
    pair.settle();
    assert!(pair.ends[HOST].link.is_over());
    while pair.ends[HOST].read(id, Lane::Data, usize::MAX) {}
    assert_eq!(pair.ends[HOST].tally(id, Lane::Data).read, 20_000);
}

fn decode(mut wire: impl Buf) -> Result<Vec<Frame>, frame::Error> {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    while wire.has_remaining() {
        decoder.buffer().put_u8(wire.get_u8());
        frames.extend(decoder.next_frame()?);
    }
    Ok(frames)
}

fn zeroes(stream: u64, length: usize) -> Frame {
    Frame { stamp: 0, body: Body::Data(StreamId(stream), Lane::Data, vec![0; length].into()) }
}

#[test]
fn a_compressed_frame_cannot_unpack_to_more_than_a_frame() {
    let packed = |length| {
        let mut wire = Chunks::default();
        assert!(zeroes(2, length).encode_packed(&mut Packer::default(), &mut wire));
        wire
    };
    let deflated = |length| {
        let mut payload = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut payload, &vec![0; length]).unwrap();
        let (payload, mut wire) = (payload.finish().unwrap(), Chunks::default());
        wire.copy(&[9, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0]);
        wire.copy(&u32::try_from(payload.len()).unwrap().to_be_bytes());
        wire.copy(&payload);
        wire
    };
    for form in [packed, deflated] {
        assert_eq!(decode(form(MAX_PAYLOAD)), Ok(vec![zeroes(2, MAX_PAYLOAD)]));
        assert_eq!(decode(form(MAX_PAYLOAD + 1)), Err(frame::Error::BadCompression));
        assert_eq!(decode(form(20 << 20)), Err(frame::Error::BadCompression));
    }
}

#[test]
fn a_lane_is_compressed_against_its_own_past_and_never_against_another() {
    let text = content(StreamId(2), Lane::Data, 0, 4000).repeat(2);
    let (mut packer, mut wire) = (Packer::default(), Chunks::default());
    let frames = [2, 2, 4]
        .map(|id| Frame { stamp: 0, body: Body::Data(StreamId(id), Lane::Data, text.clone().into()) });
    let [first, again, other] = frames.each_ref().map(|frame| {
        let before = wire.len();
        assert!(frame.encode_packed(&mut packer, &mut wire));
        wire.len() - before
    });
    assert!(again < first / 4 && other == first, "{first} {again} {other}");
    assert_eq!(decode(wire), Ok(frames.into()));
}

#[test]
fn only_a_distant_peer_that_says_it_takes_wide_windows_is_given_one() {
    let window = |round_trip, abilities: frame::Abilities| {
        let mut pair = Pair::new();
        let id = pair.ends[HOST].open().unwrap();
        pair.transmit(HOST);
        pair.now += round_trip;
        let mut wire = Chunks::default();
        Frame { stamp: abilities.0, body: Body::Ack(1) }.encode(&mut wire);
        pair.ends[HOST].take(pair.now, &mut wire, usize::MAX).unwrap();
        pair.ends[HOST].link.streams.widen(id, Lane::Data);
        pair.settle();
        let room = |_| Some(pair.ends[GUEST].write(id, Lane::Data, 1 << 20)).inspect(|_| pair.settle());
        (0..20).filter_map(room).sum::<usize>()
    };
    let far = Duration::from_millis(40);
    assert_eq!(window(far, frame::Abilities::OURS), MAX_DISTANT_WINDOW);
    assert_eq!(window(far, frame::Abilities::default()), MAX_WINDOW);
    assert_eq!(window(Duration::ZERO, frame::Abilities::OURS), MAX_WINDOW);
}
