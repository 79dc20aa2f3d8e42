//! What is in a box's folder on the host.

/// The host's record of the box.
pub const RECORD: &str = "box.json";

/// Where a box that boxlink runs listens. It is bound outside, so that the box cannot swap it.
pub const SOCKET: &str = "link.sock";

/// The only part that the box can write to. The host never reads it.
pub const FILES: &str = "files";

/// A bare repository with the box's branches, once they have passed the host's checks.
pub const MIRROR: &str = "mirror.git";

/// For each of the project's repositories that a push was checked against: its branches, as the forge has them.
pub const FORGE_COPIES: &str = "forges";

/// What recent downloads replaced or deleted.
pub const JOURNALS: &str = "undo";

/// What the box sees in place of files that it must not read.
pub const STAND_INS: &str = "stand-ins";

/// What is being put together for the box.
pub const SCRATCH: &str = "scratch";

/// The box's certificate authority, with its key.
pub const AUTHORITY: &str = "authority.json";

/// The keys that were lent to it, encrypted.
pub const LENT: &str = "lent.json";

/// What does not go to the trash.
pub const SECRETS: [&str; 2] = [AUTHORITY, LENT];

/// In the trash: when the box was removed, and its size.
pub const LABEL: &str = "removed.json";
