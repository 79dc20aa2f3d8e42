//! The numbers that bound a link's memory and delay.

/// What each lane may send before it has been given any credit.
pub const INITIAL_WINDOW: usize = 32 << 10;

/// The most that one lane may have in flight or unread.
pub const MAX_WINDOW: usize = 4 << 20;

/// The same on a distant link, which is only as fast as a window in each round trip.
pub const MAX_DISTANT_WINDOW: usize = 8 << 20;

/// What all lanes together may have in flight or unread, beyond their initial windows.
pub const RECEIVE_BUDGET: usize = 64 << 20;

/// A lane takes at most this fraction of the free budget, so that some is always left.
pub const BUDGET_SHARE: usize = 8;

/// What one lane may queue for sending.
pub const MAX_QUEUED: usize = 1 << 20;

/// Once all lanes together have queued this much, each may queue only an initial window.
pub const SEND_BUDGET: usize = 16 << 20;

/// Sending pauses while this much is unacknowledged.
pub const MAX_UNACKNOWLEDGED: usize = 16 << 20;

/// What keeping a frame costs beyond its data, when counted against the limit above.
pub const FRAME_COST: usize = 64;

/// A receiver acknowledges after this much at the latest.
pub const ACKNOWLEDGE_EVERY: usize = 512 << 10;

/// A lane with no more than this queued goes ahead of bulk.
pub const SMALL_WRITE: usize = 8 << 10;

/// How many streams the host may have open.
pub const MAX_HOST_STREAMS: usize = 8192;

/// How many streams the guest may have open.
pub const MAX_GUEST_STREAMS: usize = 256;

/// A connection is dead after this many keepalive intervals of silence.
pub const SILENT_INTERVALS: u32 = 3;

/// How many frames are taken at a time. A small one can be a large job, if it is compressed.
pub const FRAMES_PER_TURN: usize = 64;
