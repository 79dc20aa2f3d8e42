//! What both ends of a boxlink link share. `docs/protocol.md` specifies the bytes.
//!
//! From the bottom up: a [`frame`] is the unit on the wire; the [`link`] is a state machine that
//! multiplexes streams over frames and survives a broken transport; a [`session`] drives it with
//! tokio after a [`handshake`]; each stream starts with a [`message`]; and a [`tree`] copy is the
//! largest thing that runs on one.

pub mod chunks;
pub mod codec;
pub mod compression;
pub mod descriptor;
pub mod digest;
pub mod frame;
pub mod git;
pub mod handshake;
pub mod http;
pub mod link;
pub mod message;
pub mod os;
pub mod parcel;
pub mod session;
pub mod status;
pub mod sync;
pub mod tcp;
pub mod tree;
