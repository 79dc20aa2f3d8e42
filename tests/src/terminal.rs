//! Runs a script on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};

use boxlink_protocol::descriptor::set_nonblocking;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::{Background, Host, eventually};

/// A terminal of 33 rows and 101 columns, and the script that it controls.
#[derive(Debug)]
pub struct Terminal {
    /// The script.
    pub process: Background,
    master: File,
    slave: OwnedFd,
    screen: Vec<u8>,
}

impl Terminal {
    /// Starts `script`.
    pub fn start(host: &Host, script: &str) -> Self {
        let pty = openpty(&Winsize { ws_row: 33, ws_col: 101, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        for fd in [&pty.master, &pty.slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        set_nonblocking(&pty.master).unwrap();
        let slave = || pty.slave.try_clone().unwrap();
        let mut command = host.command("setsid");
        command.arg("--ctty").arg("bash").args(host.script(script).get_args());
        let process = Background(command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap());
        Self { process, master: pty.master.into(), slave: pty.slave, screen: Vec::new() }
    }

    /// Waits until `text` appears, and forgets everything up to its end.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || {
            let before = self.screen.len();
            let _ = std::io::Read::read_to_end(&mut self.master, &mut self.screen);
            print!("{}", String::from_utf8_lossy(&self.screen[before..]));
            let found = self.screen.windows(text.len()).position(|window| window == text.as_bytes());
            found.map(|at| self.screen.drain(..at + text.len())).is_some()
        });
    }

    /// Types.
    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Types one key, and returns the moment that anything comes back.
    pub fn round_trip(&mut self, key: &str) {
        self.send(key);
        poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], PollTimeout::from(10_000_u16))
            .unwrap();
        assert_ne!(std::io::Read::read(&mut self.master, &mut [0; 4096]).unwrap(), 0);
    }

    /// Changes the window's size.
    pub fn resize(&self, rows: u16, columns: u16) {
        let mut stty = std::process::Command::new("stty");
        stty.args(["rows", &rows.to_string(), "cols", &columns.to_string()])
            .stdin(self.slave.try_clone().unwrap());
        assert!(stty.status().unwrap().success());
    }

    /// Whether keys go to the program one by one, unechoed.
    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.slave).unwrap().local_flags.intersects(LocalFlags::ICANON | LocalFlags::ECHO)
    }
}
