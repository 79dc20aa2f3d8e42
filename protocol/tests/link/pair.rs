//! Two ends of a link and the wires between them, which check every byte that arrives.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use boxlink_protocol::chunks::Chunks;
use boxlink_protocol::compression::Packer;
use boxlink_protocol::frame::{Decoder, Lane, MAX_PAYLOAD, StreamId};
use boxlink_protocol::link::limits::*;
use boxlink_protocol::link::{Event, Input, Link, Mark, Read, Side, Violation};
use bytes::{Buf, BufMut, Bytes};

pub const KEEPALIVE: Duration = Duration::from_secs(5);

/// Each lane's content is this cycle, started at a point of its own.
static CYCLE: [u8; 3 << 20] = {
    let mut bytes = [0; 3 << 20];
    let mut index = 0;
    while index < PERIOD {
        bytes[index] = (index ^ (index >> 8)).to_le_bytes()[0].wrapping_mul(167);
        index += 1;
    }
    let mut filled = PERIOD;
    while filled < bytes.len() {
        let (done, rest) = bytes.split_at_mut(filled);
        let count = if filled < rest.len() { filled } else { rest.len() };
        rest.split_at_mut(count).0.copy_from_slice(done.split_at(count).0);
        filled += count;
    }
    bytes
};
const PERIOD: usize = 65_521;

pub fn content(id: StreamId, lane: Lane, offset: usize, length: usize) -> Bytes {
    let start = (usize::try_from(id.0).expect("a small id") * 31 + lane as usize * 7 + offset) % PERIOD;
    Bytes::from_static(&CYCLE[start..start + length])
}

#[derive(Default)]
pub struct Tally {
    pub written: usize,
    pub finished: bool,
    pub read: usize,
    pub ended: bool,
}

pub struct End {
    pub link: Link,
    input: Decoder,
    pub packer: Packer,
    /// What this end has sent and the other has not yet received.
    pub wire: Chunks,
    lanes: BTreeMap<StreamId, [Tally; 3]>,
    /// Streams that the application has not closed.
    pub live: Vec<StreamId>,
}

impl End {
    pub fn new(side: Side, now: Instant) -> Self {
        let mut link = Link::new(side, now);
        link.handle_connect(now, Mark::default(), KEEPALIVE).expect("a fresh link");
        Self {
            link,
            input: Decoder::default(),
            packer: Packer::default(),
            wire: Chunks::default(),
            lanes: BTreeMap::new(),
            live: Vec::new(),
        }
    }

    fn track(&mut self, id: StreamId) -> StreamId {
        self.lanes.insert(id, Default::default());
        self.live.push(id);
        id
    }

    pub fn open(&mut self) -> Option<StreamId> {
        self.link.streams.open().ok().map(|id| self.track(id))
    }

    pub fn tally(&mut self, id: StreamId, lane: Lane) -> &mut Tally {
        &mut self.lanes.get_mut(&id).expect("a known stream")[lane as usize]
    }

    pub fn write(&mut self, id: StreamId, lane: Lane, length: usize) -> usize {
        let mut bytes = content(id, lane, self.tally(id, lane).written, length);
        let _ = self.link.streams.write(id, lane, &mut bytes);
        self.tally(id, lane).written += length - bytes.len();
        length - bytes.len()
    }

    pub fn finish(&mut self, id: StreamId, lane: Lane) {
        self.link.streams.finish(id, lane);
        self.tally(id, lane).finished = true;
    }

    pub fn read(&mut self, id: StreamId, lane: Lane, most: usize) -> bool {
        match self.link.streams.read(id, lane, most) {
            Read::Data(bytes) => {
                let tally = self.tally(id, lane);
                assert!(bytes == content(id, lane, tally.read, bytes.len()), "wrong bytes at {}", tally.read);
                tally.read += bytes.len();
                return true;
            }
            Read::End => self.tally(id, lane).ended = true,
            Read::Blocked | Read::Cut => {}
        }
        false
    }

    pub fn close(&mut self, id: StreamId) {
        self.link.streams.close(id);
        self.live.retain(|&live| live != id);
    }

    /// Compresses some frames, as a driver may.
    pub fn transmit(&mut self, now: Instant) {
        let mut frames = Vec::new();
        self.link.poll_transmit(now, &mut frames);
        for frame in frames {
            if frame.data_len() % 5 != 1 || !frame.encode_packed(&mut self.packer, &mut self.wire) {
                frame.encode(&mut self.wire);
            }
        }
    }

    pub fn take(&mut self, now: Instant, wire: &mut Chunks, most: usize) -> Result<(), Violation> {
        let mut left = most.min(wire.len());
        while left > 0 {
            let buffer = self.input.buffer();
            let count = left.min(buffer.capacity() - buffer.len()).min(wire.chunk().len());
            buffer.put(Buf::take(&mut *wire, count));
            left -= count;
            while self.link.handle_input(now, &mut self.input)? == Input::Left {}
        }
        while let Some(event) = self.link.streams.poll_event() {
            if let Event::Opened(id) = event {
                self.track(id);
            }
        }
        Ok(())
    }

    pub fn assert_within_budget(&self) {
        let (streams, floor) = (&self.link.streams, self.link.streams.count() * 3 * INITIAL_WINDOW);
        assert!(streams.unread() <= RECEIVE_BUDGET + floor);
        assert!(streams.queued() <= SEND_BUDGET + MAX_QUEUED + 2 * floor);
        assert!(self.link.unacknowledged() <= MAX_UNACKNOWLEDGED + 2 * MAX_PAYLOAD);
    }
}

pub struct Pair {
    pub ends: [End; 2],
    pub now: Instant,
}

pub const HOST: usize = 0;
pub const GUEST: usize = 1;

impl Pair {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { ends: [End::new(Side::Host, now), End::new(Side::Guest, now)], now }
    }

    pub fn transmit(&mut self, from: usize) {
        self.now += Duration::from_nanos(1_001);
        self.ends[from].transmit(self.now);
    }

    pub fn deliver(&mut self, from: usize, most: usize) {
        let mut wire = std::mem::take(&mut self.ends[from].wire);
        self.ends[1 - from].take(self.now, &mut wire, most).expect("an honest peer");
        self.ends[from].wire = wire;
    }

    /// Loses whatever is in flight, half frames included, and resumes.
    pub fn cut(&mut self) {
        let marks = [self.ends[GUEST].link.received(), self.ends[HOST].link.received()];
        for (end, peer) in self.ends.iter_mut().zip(marks) {
            (end.wire, end.input, end.packer) = Default::default();
            end.link.handle_disconnect();
            end.link.handle_connect(self.now, peer, KEEPALIVE).expect("neither end lost its state");
        }
    }

    /// Exchanges frames until neither end has any.
    pub fn settle(&mut self) {
        while self.exchange() {}
    }

    pub fn exchange(&mut self) -> bool {
        let mut moved = false;
        for from in [HOST, GUEST] {
            self.transmit(from);
            moved |= !self.ends[from].wire.is_empty() || self.ends[from].link.wants_to_transmit();
            self.deliver(from, usize::MAX);
            self.ends.iter().for_each(End::assert_within_budget);
        }
        moved
    }
}
