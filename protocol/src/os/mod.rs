//! Operating-system plumbing that both ends need.

mod bytes;
mod files;
pub(crate) mod memory;
mod runtime;
mod sockets;
mod staged;

pub use self::bytes::OsBytes;
pub use self::files::*;
pub use self::runtime::*;
pub use self::sockets::*;
pub use self::staged::{Stage, Staged, Temporary, place};
