//! Shows a detached terminal in the user's own, with the box's requests on top of it.
//!
//! The program's output goes straight through, so the terminal's own scrollback, search and selection work.
//! A copy of the screen is kept on the side, to put back whatever boxlink draws over.

mod page;
mod sources;
mod view;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use boxlink::{Attach, BoxName, Child, Client, Error, ErrorKind, Exit, ProcessId, Result, Stdio, Streams};
use boxlink_protocol::descriptor::set_nonblocking;
use boxlink_protocol::message::exec;
use boxlink_terminal::keys::{Input, Key, Reader};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::sources::{Event, Events};
use self::view::View;
use super::terminal::{self, RawMode};

const DETACH: Key = Key::Ctrl('\\');

/// An agent that suspends itself has no shell to return to, so the key returns to the user's.
const SUSPEND: Key = Key::Ctrl('z');

/// How long the rest of a key's escape sequence is waited for.
const SEQUENCE_PATIENCE: Duration = Duration::from_millis(25);

/// How long the daemon gets to stop before it is started again, and how often that is tried in a row.
const REJOIN_PAUSE: Duration = Duration::from_millis(300);
const MAX_REJOINS: usize = 10;

/// The most input that is held for a program that does not read it.
const MAX_UNSENT: usize = 16 << 20;

/// The command whose terminal is shown.
pub struct Guest {
    pub sandbox: boxlink::Sandbox,
    pub name: BoxName,
    pub id: ProcessId,
    pub is_agent: bool,
    /// What the user has not yet been told.
    pub notes: Vec<String>,
}

/// How one attachment ended.
enum Ended {
    /// The user left, or joined from another window.
    Left,
    Exited(Exit),
    FellBehind,
    Failed(Error),
}

struct Window {
    view: View,
    events: Events,
    keys: Reader,
    is_agent: bool,
    unsent: Vec<u8>,
}

/// Returns how the command ended, or `None` if the user left it running.
pub fn show(client: &Client, guest: Guest) -> Result<Option<Exit>> {
    let _raw = RawMode::enter().map_err(Error::cannot("set up the terminal"))?;
    let events = Events::start(client).map_err(Error::cannot("take signals"))?;
    let (sandbox, id) = (guest.sandbox, guest.id);
    let view = View::new(client.clone(), guest.name, guest.notes, terminal::size().unwrap_or_default());
    let mut window =
        Window { view, events, keys: Reader::default(), is_agent: guest.is_agent, unsent: Vec::new() };
    let (mut history, mut keeps_screens, mut failures) = (true, true, 0);
    let outcome = loop {
        let how = if keeps_screens {
            Attach::Screen { size: window.view.size(), history }
        } else {
            Attach::Interact
        };
        let streams = Streams { stdin: Stdio::Piped, stdout: Stdio::Piped, stderr: Stdio::Null };
        let joined = Instant::now();
        let ended = sandbox
            .attach(id, how, streams)
            .and_then(|child| window.follow(child).map_err(Error::cannot("use the terminal")));
        failures = if joined.elapsed() > 10 * REJOIN_PAUSE { 0 } else { failures };
        match ended.unwrap_or_else(Ended::Failed) {
            Ended::Left => break Ok(None),
            Ended::Exited(exit) => break Ok(Some(exit)),
            Ended::FellBehind => {}
            // A guest of an earlier release can only replay its scrollback.
            Ended::Failed(error) if error.kind() == ErrorKind::Unsupported && keeps_screens => {
                keeps_screens = false
            }
            Ended::Failed(error)
                if failures < MAX_REJOINS && (failures > 0 || error.kind() == ErrorKind::OutcomeUnknown) =>
            {
                failures += 1;
                std::thread::sleep(REJOIN_PAUSE);
                // `down` ends the link too, and must not be undone.
                if sandbox.info().is_err_and(|error| error.kind() == ErrorKind::NoSuchBox)
                    || is_stopped(client, &sandbox)
                {
                    break Err(error);
                }
            }
            Ended::Failed(error) => break Err(error),
        }
        history = false;
        window.view.start_again();
    };
    // It fails only if the terminal is gone.
    let _ = window.view.leave();
    outcome
}

/// A list waits until the daemon knows, where one box's info does not.
fn is_stopped(client: &Client, sandbox: &boxlink::Sandbox) -> bool {
    client.list().and_then(|_| sandbox.info()).is_ok_and(|info| info.state == boxlink::BoxState::Stopped)
}

impl Window {
    fn follow(&mut self, mut child: Child) -> io::Result<Ended> {
        let (Some(mut to_box), Some(mut from_box)) = (child.stdin.take(), child.stdout.take()) else {
            return Ok(Ended::Left);
        };
        set_nonblocking(&to_box)?;
        let (controller, stdin, mut buffer) = (child.controller(), io::stdin(), vec![0; 64 << 10]);
        controller.resize(self.view.size());
        loop {
            self.view.flush()?;
            // While a request is being read, the program's output waits in the box.
            let wanted = [
                (stdin.as_fd(), true),
                (self.events.as_fd(), true),
                (from_box.as_fd(), !self.view.shows_page()),
            ];
            let mut watched: Vec<_> = wanted
                .iter()
                .filter(|(_, is)| *is)
                .map(|(fd, _)| PollFd::new(*fd, PollFlags::POLLIN))
                .collect();
            let readers = watched.len();
            watched
                .extend((!self.unsent.is_empty()).then(|| PollFd::new(to_box.as_fd(), PollFlags::POLLOUT)));
            let patience =
                if self.keys.awaits_more() { Some(SEQUENCE_PATIENCE) } else { self.view.next_change() };
            let count = match poll(&mut watched, patience.and_then(|time| PollTimeout::try_from(time).ok())) {
                Err(Errno::EINTR) => continue,
                other => other?,
            };
            let is_ready = |index: usize| index < readers && watched[index].any() == Some(true);
            let (has_keys, has_events, has_output) = (is_ready(0), is_ready(1), is_ready(2));

            if has_output {
                match from_box.read(&mut buffer)? {
                    0 => {
                        return Ok(match child.last_event(drop) {
                            Ok(exec::Event::Exited(exit)) => Ended::Exited(exit),
                            Ok(exec::Event::Detached(_)) => Ended::Left,
                            Ok(_) => Ended::FellBehind,
                            Err(error) => Ended::Failed(error),
                        });
                    }
                    count => self.view.show_output(&buffer[..count]),
                }
            }
            let mut input = Vec::new();
            if has_keys {
                let count @ 1.. = nix::unistd::read(&stdin, &mut buffer).unwrap_or(0) else {
                    return Ok(Ended::Left);
                };
                input = self.keys.read(&buffer[..count]);
            }
            input.extend((count == 0 || !self.keys.awaits_more()).then(|| self.keys.flush()).flatten());
            if !self.take_input(input) {
                let _ = to_box.write(&self.unsent);
                return Ok(Ended::Left);
            }
            if !self.unsent.is_empty() {
                match to_box.write(&self.unsent) {
                    Ok(count) => drop(self.unsent.drain(..count)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => self.unsent.clear(),
                }
            }
            for event in has_events.then(|| self.events.take()).into_iter().flatten() {
                match event {
                    Event::Queue(queue) => self.view.show_queue(queue),
                    Event::Resized => {
                        self.view.resize(terminal::size().unwrap_or_default());
                        controller.resize(self.view.size());
                    }
                    Event::Signalled => return Ok(Ended::Left),
                }
            }
        }
    }

    /// Returns false if the user leaves.
    fn take_input(&mut self, input: Vec<Input>) -> bool {
        let is_alone = input.len() == 1;
        for Input { bytes, key } in input {
            if key == Some(DETACH) || (key == Some(SUSPEND) && self.is_agent) {
                return false;
            }
            if !self.view.take_key(key, is_alone) && self.unsent.len() < MAX_UNSENT {
                self.unsent.extend(bytes);
            }
        }
        true
    }
}
