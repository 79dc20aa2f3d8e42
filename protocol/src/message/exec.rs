//! Running commands. The data lane carries stdin and stdout, and the error lane stderr.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Message;
use crate::os::OsBytes;
use crate::status;

/// A command to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exec {
    /// The program and its arguments. Empty means the user's shell.
    pub argv: Vec<OsBytes>,
    /// Variables to set on top of the box's own. A later one wins.
    pub env: Vec<(OsBytes, OsBytes)>,
    /// `USER[:GROUP]`, as names or numbers.
    pub user: Option<String>,
    /// Where to run, if not in the box's working folder.
    pub dir: Option<OsBytes>,
    /// Run on a new terminal, whose output all goes to stdout.
    pub terminal: Option<Terminal>,
    /// Whether the command gets the host's input. Otherwise its stdin is empty.
    pub stdin: bool,
    /// Whether stderr shares stdout's pipe, which keeps their writes in order.
    pub merge_stderr: bool,
    /// End the command, and all that it started, after this long.
    pub timeout: Option<Duration>,
    /// Reply with an id and let the command outlive the stream.
    pub detach: bool,
}

/// The terminal that a command is to believe it has.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminal {
    /// The host's `TERM`.
    pub name: String,
    /// Its size at the start.
    pub size: Size,
}

/// A terminal's size in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

/// How to follow a detached command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attach {
    /// Send the scrollback as it is now.
    Logs,
    /// Send the scrollback, then further output, then the exit.
    Follow,
    /// As `Follow`, and take input and [`Input`] messages.
    Interact,
    /// Send only the exit.
    Wait,
    /// As `Interact`, for a terminal: resize it, and start with what draws its screen on a blank one.
    ///
    /// A reader that falls behind gets [`Event::Running`], and can join again. One whose place a later
    /// reader takes gets [`Event::Detached`].
    Screen {
        /// The size of the reader's window.
        size: Size,
        /// Whether the rows that have scrolled off come first.
        history: bool,
    },
}

/// What the host may send while a command runs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Input {
    /// Signal the command's process group.
    Signal(Signal),
    /// Resize its terminal.
    Resize(Size),
}

/// What the guest says about a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The command is running detached. Nothing follows.
    Detached(ProcessId),
    /// This many bytes of output left the scrollback before they could be sent.
    Gap(u64),
    /// The command has ended. Its output is complete when both lanes end.
    Exited(Exit),
    /// The scrollback has been sent and the command still runs. Nothing follows.
    Running,
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// A signal killed it.
    Signal(Signal),
    /// It ran past its timeout, and its tree was ended.
    TimedOut,
}

impl Exit {
    /// The status that a shell would report, or 124 for a timeout as `timeout` does.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.0 | status::SIGNALLED,
            Self::TimedOut => status::TIMED_OUT,
        }
    }

    /// Whether the command exited with status 0.
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited {code}"),
            Self::Signal(signal) => write!(f, "killed by {signal}"),
            Self::TimedOut => f.write_str("timed out"),
        }
    }
}

/// A command that the guest started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    /// Names it in requests.
    pub id: ProcessId,
    /// Its process id in the box.
    pub pid: u32,
    /// The start of its command line.
    pub command: String,
    /// How long ago it started.
    pub age: Duration,
    /// Whether it is independent of any client.
    pub detached: bool,
    /// Whether it has a terminal.
    pub terminal: bool,
    /// Whether it takes input.
    pub stdin: bool,
    /// How it ended, if it has.
    pub exit: Option<Exit>,
}

impl Message for Input {}
impl Message for Event {}
impl Message for Vec<Process> {
    const LIMIT: usize = 4 << 20;
}

/// Names a command in a box. Unlike a pid, it is not handed to the next one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl FromStr for ProcessId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u32::from_str_radix(text, 16).map(Self).map_err(|_| "not an id that `exec -d` or `ps` printed")
    }
}

/// A signal, by its number on Linux whatever the host runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub u8);

const SIGNAL_NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
    "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ",
    "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

const LAST_SIGNAL: u8 = 64;

#[allow(missing_docs)]
impl Signal {
    pub const HUP: Self = Self(1);
    pub const INT: Self = Self(2);
    pub const QUIT: Self = Self(3);
    pub const KILL: Self = Self(9);
    pub const PIPE: Self = Self(13);
    pub const TERM: Self = Self(15);
    pub const STOP: Self = Self(19);
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIGNAL_NAMES.get(usize::from(self.0).wrapping_sub(1)) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}

impl FromStr for Signal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let by_name = (1..).zip(SIGNAL_NAMES).find_map(|(number, known)| (known == name).then_some(number));
        let number = by_name.or_else(|| text.parse().ok().filter(|&number| number <= LAST_SIGNAL));
        number.map(Self).ok_or("not a signal; use a name such as TERM, or a number up to 64")
    }
}
