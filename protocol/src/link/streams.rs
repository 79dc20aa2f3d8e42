//! The table of streams, and the choice of which one sends next.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::inbound::{Budget, Inbound};
use super::limits::{INITIAL_WINDOW, MAX_QUEUED, SEND_BUDGET, SMALL_WRITE};
use super::outbound::Outbound;
use super::{Event, Read, Side, Stopped, TooManyStreams, Violation};
use crate::frame::{Body, Lane, StreamId};

/// How far this end is with a stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Use {
    #[default]
    Active,
    /// Closed here; the peer is told once the lanes have drained.
    Closing,
    Closed,
}

#[derive(Debug, Default)]
struct Stream {
    inbound: [Inbound; Lane::ALL.len()],
    outbound: [Outbound; Lane::ALL.len()],
    local: Use,
    peer_closed: bool,
    unannounced: bool,
    /// Whether the stream has a place in the urgent queue.
    urgent: bool,
}

/// All of a link's streams. Reading and writing never block: an [`Event`] says when to try again.
#[derive(Debug)]
pub struct Streams {
    side: Side,
    table: BTreeMap<StreamId, Stream>,
    /// By opener: the next id, and how many are open.
    next_id: [u64; 2],
    open: [usize; 2],
    /// Streams with something small to say. A new stream joins at once, so opens go out in order.
    urgent: VecDeque<StreamId>,
    /// Lanes with bulk queued, which take turns.
    rota: VecDeque<(StreamId, Lane)>,
    pub(super) budget: Budget,
    queued: usize,
    events: VecDeque<Event>,
}

impl Streams {
    pub(super) fn new(side: Side) -> Self {
        Self {
            side,
            table: BTreeMap::new(),
            next_id: [1, 2],
            open: [0, 0],
            urgent: VecDeque::new(),
            rota: VecDeque::new(),
            budget: Budget::default(),
            queued: 0,
            events: VecDeque::new(),
        }
    }

    /// Starts a stream, which can be written to at once.
    pub fn open(&mut self) -> Result<StreamId, TooManyStreams> {
        let id = self.insert(self.side, Stream { unannounced: true, ..Stream::default() })?;
        self.hurry(id);
        Ok(id)
    }

    fn insert(&mut self, opener: Side, stream: Stream) -> Result<StreamId, TooManyStreams> {
        if self.open[opener as usize] == opener.max_streams() {
            return Err(TooManyStreams(opener.max_streams()));
        }
        let id = StreamId(self.next_id[opener as usize]);
        self.next_id[opener as usize] += 2;
        self.open[opener as usize] += 1;
        self.table.insert(id, stream);
        Ok(id)
    }

    /// Takes as much of the start of `bytes` as credit and the queue allow, which may be nothing.
    pub fn write(&mut self, id: StreamId, lane: Lane, bytes: &mut Bytes) -> Result<(), Stopped> {
        let limit = if self.queued < SEND_BUDGET { MAX_QUEUED } else { INITIAL_WINDOW };
        let outbound = &mut active(&mut self.table, id).ok_or(Stopped)?.outbound[lane as usize];
        if !outbound.is_open() {
            return Err(Stopped);
        }
        let count = outbound.write(bytes, limit);
        self.queued += count;
        if count > 0 && !outbound.in_rota {
            if outbound.queued() <= SMALL_WRITE {
                self.hurry(id);
            } else {
                outbound.in_rota = true;
                self.rota.push_back((id, lane));
            }
        }
        Ok(())
    }

    /// Whether [`Self::write`] would fail.
    pub fn is_stopped(&mut self, id: StreamId, lane: Lane) -> bool {
        active(&mut self.table, id).is_none_or(|stream| !stream.outbound[lane as usize].is_open())
    }

    /// Whether either end has closed the stream.
    pub fn is_closed(&mut self, id: StreamId) -> bool {
        active(&mut self.table, id).is_none_or(|stream| stream.peer_closed)
    }

    /// Ends a lane after what has been written to it.
    pub fn finish(&mut self, id: StreamId, lane: Lane) {
        if let Some(stream) = active(&mut self.table, id) {
            stream.outbound[lane as usize].finish();
            self.hurry(id);
        }
    }

    /// Takes up to `most` bytes from a lane.
    pub fn read(&mut self, id: StreamId, lane: Lane, most: usize) -> Read {
        let Some(stream) = active(&mut self.table, id) else { return Read::Cut };
        let inbound = &mut stream.inbound[lane as usize];
        match inbound.read(most, &mut self.budget) {
            Some(bytes) => {
                if inbound.has_news() {
                    self.hurry(id);
                }
                Read::Data(bytes)
            }
            None if inbound.has_ended() => Read::End,
            None if stream.peer_closed => Read::Cut,
            None => Read::Blocked,
        }
    }

    /// Offers the peer a full window at once, for a lane that is about to carry bulk.
    pub fn widen(&mut self, id: StreamId, lane: Lane) {
        self.change_inbound(id, lane, Inbound::widen);
    }

    /// Tells the peer that a lane will not be read any more.
    pub fn stop(&mut self, id: StreamId, lane: Lane) {
        self.change_inbound(id, lane, Inbound::stop);
    }

    fn change_inbound(&mut self, id: StreamId, lane: Lane, change: fn(&mut Inbound, &mut Budget)) {
        if let Some(stream) = active(&mut self.table, id) {
            change(&mut stream.inbound[lane as usize], &mut self.budget);
            if stream.inbound[lane as usize].has_news() {
                self.hurry(id);
            }
        }
    }

    /// Gives up a stream. What was written is still delivered; a lane that was not finished is cut.
    pub fn close(&mut self, id: StreamId) {
        if let Some(stream) = active(&mut self.table, id) {
            stream.local = Use::Closing;
            stream.inbound.iter_mut().for_each(|lane| lane.stop(&mut self.budget));
            self.events.push_back(Event::Closed(id));
            self.hurry(id);
        }
    }

    /// The next thing that the application may want to act on.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// How many streams exist.
    pub fn count(&self) -> usize {
        self.table.len()
    }

    /// The bytes that have arrived and are unread.
    pub fn unread(&self) -> usize {
        self.table.values().flat_map(|stream| &stream.inbound).map(Inbound::unread).sum()
    }

    /// The bytes that are written and wait for their turn.
    pub fn queued(&self) -> usize {
        self.queued
    }

    fn hurry(&mut self, id: StreamId) {
        if let Some(stream) = self.table.get_mut(&id)
            && !std::mem::replace(&mut stream.urgent, true)
        {
            self.urgent.push_back(id);
        }
    }

    pub(super) fn handle(&mut self, body: Body) -> Result<(), Violation> {
        match body {
            Body::Open(id) => {
                let opened = self.insert(self.side.peer(), Stream::default()).map_err(Violation::Streams)?;
                if opened != id {
                    return Err(Violation::UnexpectedStream(id.0));
                }
                self.events.push_back(Event::Opened(id));
            }
            Body::Data(id, lane, bytes) => {
                self.named_by_peer(id)?.inbound[lane as usize].handle_data(bytes)?;
                self.events.push_back(Event::Readable(id, lane));
            }
            Body::End(id, lane) => {
                self.named_by_peer(id)?.inbound[lane as usize].handle_end();
                self.events.push_back(Event::Readable(id, lane));
            }
            Body::Credit(id, lane, bytes) => {
                self.named_by_peer(id)?.outbound[lane as usize].handle_credit(bytes)?;
                self.events.push_back(Event::Writable(id, lane));
            }
            Body::Stop(id, lane) => {
                self.queued -= self.named_by_peer(id)?.outbound[lane as usize].handle_stop();
                self.events.push_back(Event::Writable(id, lane));
                self.hurry_if_closing(id);
            }
            Body::Close(id) => {
                let stream = self.named_by_peer(id)?;
                stream.peer_closed = true;
                let dropped: usize = stream.outbound.iter_mut().map(Outbound::handle_stop).sum();
                self.queued -= dropped;
                self.events.push_back(Event::Closed(id));
                self.hurry_if_closing(id);
                self.remove_if_done(id);
            }
            Body::Ack(_) | Body::Goodbye => unreachable!("the link handles frames that name no stream"),
        }
        Ok(())
    }

    fn named_by_peer(&mut self, id: StreamId) -> Result<&mut Stream, Violation> {
        let stream = self.table.get_mut(&id).filter(|stream| !stream.peer_closed && !stream.unannounced);
        stream.ok_or(Violation::UnexpectedStream(id.0))
    }

    fn hurry_if_closing(&mut self, id: StreamId) {
        if self.table.get(&id).is_some_and(|stream| stream.local == Use::Closing) {
            self.hurry(id);
        }
    }

    fn remove_if_done(&mut self, id: StreamId) {
        if self.table.get(&id).is_some_and(|stream| stream.peer_closed && stream.local == Use::Closed) {
            self.table.remove(&id);
            self.open[Side::opener_of(id) as usize] -= 1;
        }
    }

    pub(super) fn has_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub(super) fn has_bulk(&self) -> bool {
        !self.rota.is_empty()
    }

    /// Emits all that the first urgent stream has to say, apart from bulk.
    pub(super) fn take_urgent(&mut self, emit: &mut impl FnMut(Body)) {
        let Some(id) = self.urgent.pop_front() else { return };
        let Some(stream) = self.table.get_mut(&id) else { return };
        stream.urgent = false;
        if std::mem::take(&mut stream.unannounced) {
            emit(Body::Open(id));
        }
        let listening = stream.local == Use::Active && !stream.peer_closed;
        for lane in Lane::ALL {
            let (inbound, outbound) =
                (&mut stream.inbound[lane as usize], &mut stream.outbound[lane as usize]);
            if let Some(bytes) = inbound.take_credit().filter(|_| listening) {
                emit(Body::Credit(id, lane, bytes));
            }
            if inbound.take_stop() && listening {
                emit(Body::Stop(id, lane));
            }
            while !outbound.in_rota
                && let Some(bytes) = outbound.take_data()
            {
                self.queued -= bytes.len();
                self.events.push_back(Event::Writable(id, lane));
                emit(Body::Data(id, lane, bytes));
            }
            if outbound.take_end() {
                emit(Body::End(id, lane));
            }
        }
        if stream.local == Use::Closing && stream.outbound.iter().all(|lane| lane.queued() == 0) {
            stream.local = Use::Closed;
            emit(Body::Close(id));
            self.remove_if_done(id);
        }
    }

    /// Emits one frame for the lane whose turn it is.
    pub(super) fn take_bulk(&mut self, emit: &mut impl FnMut(Body)) {
        let Some((id, lane)) = self.rota.pop_front() else { return };
        let Some(stream) = self.table.get_mut(&id) else { return };
        let outbound = &mut stream.outbound[lane as usize];
        if !stream.unannounced
            && let Some(bytes) = outbound.take_data()
        {
            self.queued -= bytes.len();
            emit(Body::Data(id, lane, bytes));
        }
        // Waking the writer at half empty lets it refill in one go.
        if outbound.queued() <= MAX_QUEUED / 2 {
            self.events.push_back(Event::Writable(id, lane));
        }
        outbound.in_rota = outbound.queued() > 0;
        if outbound.in_rota {
            self.rota.push_back((id, lane));
        } else {
            // Its end, or the stream's close, may have been waiting for this.
            self.hurry(id);
        }
    }
}

fn active(table: &mut BTreeMap<StreamId, Stream>, id: StreamId) -> Option<&mut Stream> {
    table.get_mut(&id).filter(|stream| stream.local == Use::Active)
}
