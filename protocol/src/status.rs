//! The exit statuses that are boxlink's own, on the host and in a box. They follow the shell's and `timeout`'s.

use std::io;

/// The command ran past its timeout.
pub const TIMED_OUT: u8 = 124;

/// boxlink failed, as opposed to the command.
pub const FAILED: u8 = 125;

/// The program cannot be run.
pub const NOT_EXECUTABLE: u8 = 126;

/// The program does not exist.
pub const NOT_FOUND: u8 = 127;

/// A signal's number is added to this.
pub const SIGNALLED: u8 = 128;

/// For a program that could not be started.
pub fn of_failed_start(error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
}
