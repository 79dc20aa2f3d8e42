//! What a local box asks of bubblewrap and the kernel, which `doctor` tries out.

/// The options that set a box apart from its host.
pub const ISOLATION: [&str; 6] =
    ["--unshare-user", "--unshare-all", "--cap-drop", "ALL", "--new-session", "--as-pid-1"];
