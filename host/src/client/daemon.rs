//! Finds, starts and stops the daemon.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use boxlink_protocol::os;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Client, Connection};
use crate::rpc::{Call, Health};
use crate::{Error, Result};

const STOP_PATIENCE: Duration = Duration::from_secs(15);
const STOP_POLL: Duration = Duration::from_millis(5);

/// A running daemon.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DaemonStatus {
    /// Its process id.
    pub pid: u32,
    /// Its release.
    pub release: String,
    /// Its socket.
    pub socket: PathBuf,
    /// How many boxes it knows.
    pub boxes: usize,
}

impl Client {
    fn dial(&self) -> Result<Option<UnixStream>> {
        let socket = self.home.socket();
        match os::at_socket(&socket, |path| UnixStream::connect(path)) {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            other => {
                other.map(Some).map_err(|error| Error::cannot(format!("reach {}", socket.display()))(error))
            }
        }
    }

    pub(super) fn dial_or_start(&self) -> Result<UnixStream> {
        if let Some(socket) = self.dial()? {
            return Ok(socket);
        }
        // It exits once a daemon listens, whether its own child or the winner of a race.
        let started = Command::new(&self.program)
            .args(["daemon", "serve", "--detach"])
            .env("BOXLINK_HOME", self.home.variable())
            .env_remove("SSH_AUTH_SOCK")
            .stdout(Stdio::null())
            .output()
            .map_err(Error::cannot(format_args!("start the daemon with {}", self.program.display())))?;
        let complaint = String::from_utf8_lossy(&started.stderr);
        let complaint = complaint.trim().trim_start_matches("boxlink: ");
        self.dial()?.ok_or_else(|| Error::failed(format_args!("the daemon did not start: {complaint}")))
    }

    /// Starts the daemon if it is not running, and returns once it has picked its boxes up.
    pub fn start_daemon(&self) -> Result<DaemonStatus> {
        self.call(Call::Status, &[])?.receive()
    }

    /// The daemon, if it is running.
    pub fn daemon_status(&self) -> Result<Option<DaemonStatus>> {
        self.dial()?.map(|socket| Connection::open(socket, Call::Status, &[])?.receive()).transpose()
    }

    /// What the daemon knows of its boxes, if it is running.
    pub(crate) fn health(&self, patience: Duration) -> Result<Option<Health>> {
        let Some(socket) = self.dial()? else { return Ok(None) };
        socket.set_read_timeout(Some(patience)).map_err(Error::cannot("talk to the daemon"))?;
        Connection::open(socket, Call::Health, &[])?.receive().map(Some)
    }

    /// Stops the daemon, of whatever release, and says whether one was running. Boxes keep running.
    pub fn stop_daemon(&self) -> Result<bool> {
        let Some(pid) = self.daemon_pid() else { return Ok(false) };
        kill(pid, Signal::SIGTERM).map_err(Error::cannot("stop the daemon"))?;
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.daemon_pid() == Some(pid) {
            if Instant::now() > deadline {
                return Err(Error::failed(format_args!(
                    "the daemon did not stop; end it with `kill -9 {pid}`"
                )));
            }
            std::thread::sleep(STOP_POLL);
        }
        Ok(true)
    }

    /// The pid in the lock file means something only while the lock is held.
    pub(crate) fn daemon_pid(&self) -> Option<Pid> {
        let mut file = File::open(self.home.lock_file()).ok()?;
        file.try_lock_shared().err()?;
        let mut text = String::new();
        file.read_to_string(&mut text).ok()?;
        text.trim().parse().ok().filter(|&pid| pid > 0).map(Pid::from_raw)
    }
}
