//! `boxlink-ctl`, with which programs in the box ask things of the host.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use boxlink_protocol::message::control::{Answer, Call, HostCommand, PARTLY};
use boxlink_protocol::parcel::Piece;
use boxlink_protocol::status::FAILED;
use boxlink_protocol::{codec, os};
use clap::Parser;
use nix::sys::socket::{Shutdown, shutdown};

use crate::{access, bridge, folder, host_files};

pub const NAME: &str = "boxlink-ctl";

/// Under this name, it is `boxlink-ctl open`.
pub const OPENER: &str = "xdg-open";

/// How much of stdin is searched for URLs.
const MAX_SEARCHED: u64 = 16 << 10;

/// With this status, an agent's hook stops the tool and has its stderr shown to the model.
const HOOK_REFUSES: u8 = 2;

/// Ask the host that this box belongs to
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
enum Command {
    /// Say what this box may do now, and how to ask for more
    Status,
    /// Put this box's own branch on the host as a local branch, publishing nothing
    Land,
    /// Run a command on the host, as the user, if they allow it
    Run {
        /// Why it is needed, for the user to read
        #[arg(long, value_name = "TEXT")]
        reason: String,
        /// The folder on the host [default: the project's]
        #[arg(long, value_name = "DIR")]
        cwd: Option<PathBuf>,
        /// End it after this long [default and most: 600]
        #[arg(long, value_name = "SECS")]
        timeout: Option<u64>,
        /// The program and its arguments, which no shell sees
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        argv: Vec<String>,
    },
    /// Copy files from or to the host, if the user allows it
    #[command(override_usage = "boxlink-ctl cp host:PATH... [DEST]\n       boxlink-ctl cp SRC... host:PATH")]
    Cp {
        /// A path on the host starts at the project, or with ~/ or /; DEST defaults to a new folder in ~/host-files
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<std::ffi::OsString>,
    },
    /// Offer a URL to the user's browser, and forward the port that it leads back to
    Open {
        /// An http or https URL
        url: String,
    },
    /// Be one of the user's MCP servers on stdin and stdout; it runs on the host
    Mcp {
        /// The server, as `boxlink-ctl status` lists it
        server: String,
    },
    /// Exit with 2 and say why if a URL on stdin is for a server that is not allowed
    CheckUrls,
    /// What ssh runs to reach a server from a box that has no network.
    #[command(hide = true)]
    Connect { host: String, port: u16 },
}

pub fn open() -> u8 {
    carry_out(Command::parse_from(
        [NAME.into(), "open".into()].into_iter().chain(std::env::args_os().skip(1)),
    ))
}

pub fn run() -> u8 {
    carry_out(Command::parse())
}

fn carry_out(command: Command) -> u8 {
    match command {
        Command::Open { url } => call(&Call::Open { url }, false),
        Command::Mcp { server } => {
            access::mcp::serve(server).map_err(|error| away(error, "")).unwrap_or_else(complain)
        }
        Command::CheckUrls => check_urls().unwrap_or_else(complain),
        Command::Run { reason, cwd, timeout, argv } => {
            let run = Call::Run(HostCommand {
                argv,
                folder: cwd.unwrap_or_default().into(),
                seconds: timeout,
                reason,
            });
            ask(&run, false).map_err(|error| away(error, &format!("; {PARTLY}"))).unwrap_or_else(complain)
        }
        Command::Cp { paths } => {
            host_files::copy(paths).map_err(|error| away(error, "")).unwrap_or_else(complain)
        }
        Command::Land => call(&Call::Land, false),
        Command::Status => ask(&Call::Status, false).or_else(|_| last_status()).unwrap_or_else(complain),
        Command::Connect { host, port } => access::git_ssh::tunnel(&host, port).map_or_else(complain, |()| 0),
    }
}

fn check_urls() -> io::Result<u8> {
    let mut text = Vec::new();
    io::stdin().take(MAX_SEARCHED).read_to_end(&mut text)?;
    let status = ask(&Call::CheckUrls { text: String::from_utf8_lossy(&text).into() }, false)?;
    Ok(if status == 0 { 0 } else { HOOK_REFUSES })
}

fn complain(error: io::Error) -> u8 {
    let _ = writeln!(io::stderr(), "boxlink: {}", os::reason(&error));
    FAILED
}

fn last_status() -> io::Result<u8> {
    let status = fs::read_to_string(guest_folder()?.join(access::STATUS))?;
    write!(
        io::stdout(),
        "The host is away, so nothing that needs it works now. When it was last here:\n\n{status}"
    )
    .map(|()| 0)
}

pub fn guest_folder() -> io::Result<PathBuf> {
    std::env::var_os(folder::VARIABLE).map(PathBuf::from).map_or_else(folder::shared, Ok)
}

/// Makes a call, passing stdin on if asked to, and returns the status to exit with.
pub fn call(call: &Call, with_input: bool) -> u8 {
    ask(call, with_input).map_err(|error| away(error, "")).unwrap_or_else(complain)
}

fn away(error: io::Error, consequence: &str) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    match error.kind() {
        UnexpectedEof | ConnectionReset | ConnectionRefused | BrokenPipe => io::Error::other(format!(
            "this needs the host, which is away or left before it was done{consequence}"
        )),
        _ => error,
    }
}

fn ask(call: &Call, with_input: bool) -> io::Result<u8> {
    let host = dial(call)?;
    if with_input {
        feed(host.try_clone()?.into());
    }
    Answers::new(host)?.status()
}

pub fn dial(call: &Call) -> io::Result<UnixStream> {
    let mut host =
        os::at_socket(&guest_folder()?.join(folder::CONTROL_SOCKET), |path| UnixStream::connect(path))?;
    host.write_all(&codec::encode(call)?).map(|()| host)
}

/// What the host says in answer to a call.
pub struct Answers {
    host: BufReader<UnixStream>,
    stdout: File,
}

impl Answers {
    pub fn new(host: UnixStream) -> io::Result<Self> {
        Ok(Self { host: BufReader::new(host), stdout: raw_stdout()? })
    }

    /// Shows what the host says, up to the next piece of a copy or the status to exit with.
    pub fn piece(&mut self) -> io::Result<ControlFlow<u8, Piece>> {
        loop {
            match codec::read_blocking(&mut self.host)? {
                Answer::Stdout(bytes) => self.stdout.write_all(&bytes.0)?,
                Answer::Stderr(bytes) => io::stderr().write_all(&bytes.0)?,
                Answer::Piece(piece) => return Ok(ControlFlow::Continue(piece)),
                Answer::Exit(status) => return Ok(ControlFlow::Break(status)),
            }
        }
    }

    /// Shows all the rest, and returns the status to exit with.
    pub fn status(mut self) -> io::Result<u8> {
        loop {
            if let ControlFlow::Break(status) = self.piece()? {
                return Ok(status);
            }
        }
    }
}

/// Stdout with no buffer in front of it.
pub fn raw_stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Copies stdin to a socket on another thread, and then half-closes it.
pub fn feed(socket: OwnedFd) {
    std::thread::spawn(move || {
        let socket = File::from(socket);
        let _ = bridge::copy(io::stdin(), &socket);
        shutdown(socket.as_raw_fd(), Shutdown::Write)
    });
}
