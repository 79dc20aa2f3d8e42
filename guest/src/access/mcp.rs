//! Stands in for one of the user's MCP servers, which the host runs or dials.
//!
//! Agents do not start a server again once it has exited. So this outlives the daemon, and opens a new
//! session with the messages that opened the first.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use boxlink_protocol::codec;
use boxlink_protocol::message::control::{Answer, Call};

use crate::ctl;

/// Marks the request that starts a session, and the notification that follows its answer.
const OPENING: [&[u8]; 2] = [b"\"initialize\"", b"notifications/initialized"];

enum Event {
    /// `None` at the end of the input.
    Line(Option<Vec<u8>>),
    /// The host has ended the session with this status.
    Ended(u8),
}

/// Passes the host's answers on, but for the first line if the agent has had it before.
fn pass_answers(host: UnixStream, mut skips_line: bool) -> io::Result<u8> {
    let (mut host, mut stdout, mut line) = (BufReader::new(host), ctl::raw_stdout()?, Vec::new());
    loop {
        match codec::read_blocking(&mut host)? {
            Answer::Stdout(bytes) => {
                // Whole lines only, so that a session that is lost leaves no part of one.
                for piece in bytes.0.split_inclusive(|&byte| byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.ends_with(b"\n") {
                        let whole = std::mem::take(&mut line);
                        if !std::mem::take(&mut skips_line) {
                            stdout.write_all(&whole)?;
                        }
                    }
                }
            }
            Answer::Stderr(bytes) => io::stderr().write_all(&bytes.0)?,
            Answer::Exit(status) => return Ok(status),
            Answer::Piece(_) => {}
        }
    }
}

pub fn serve(server: String) -> io::Result<u8> {
    let (events, inbox) = mpsc::sync_channel(1);
    let (call, lines) = (Call::Mcp { server }, events.clone());
    std::thread::spawn(move || {
        let read = io::stdin()
            .lock()
            .split(b'\n')
            .map_while(Result::ok)
            .map(|line| Some([line, b"\n".into()].concat()));
        read.chain([None]).try_for_each(|line| lines.send(Event::Line(line)).ok())
    });
    let connect = |opening: &[Vec<u8>]| {
        let (mut host, events, skips_line) = (ctl::dial(&call)?, events.clone(), !opening.is_empty());
        let answers = host.try_clone()?;
        let reader = std::thread::spawn(move || {
            pass_answers(answers, skips_line).is_ok_and(|status| events.send(Event::Ended(status)).is_ok())
        });
        host.write_all(&opening.concat()).map(|()| (host, reader))
    };
    let (mut opening, (mut host, mut reader)) = (Vec::new(), connect(&[])?);
    loop {
        match inbox.recv().map_err(io::Error::other)? {
            Event::Ended(status) => return Ok(status),
            Event::Line(None) => {
                let _ = host.shutdown(Shutdown::Write);
                let _ = reader.join();
                return Ok(if let Ok(Event::Ended(status)) = inbox.try_recv() { status } else { 0 });
            }
            Event::Line(Some(line)) => {
                if reader.is_finished() || host.write_all(&line).is_err() {
                    if let Ok(Event::Ended(status)) = inbox.try_recv() {
                        return Ok(status);
                    }
                    (host, reader) = connect(&opening)?;
                    host.write_all(&line)?;
                }
                let opens = OPENING
                    .get(opening.len())
                    .is_some_and(|mark| line.windows(mark.len()).any(|window| window == *mark));
                opening.extend(opens.then_some(line));
            }
        }
    }
}
