//! Checks the ssh-agent that a grant made from here would stand for.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use boxlink_protocol::os;

use super::{Fault, Finding, PATIENCE, count_of_keys};
use crate::rpc::Surroundings;
use crate::settings::Settings;

const LIST_REQUEST: [u8; 5] = [0, 0, 0, 1, 11];
const LIST_ANSWER: u8 = 12;
const MAX_ANSWER: u32 = 256 << 10;

const START: &str = "run `eval \"$(ssh-agent)\" && ssh-add`";

pub fn check(settings: &Settings) -> Finding {
    let chosen = settings.ssh_agent_socket.clone();
    let socket = chosen.clone().or_else(|| Surroundings::here().agent_socket());
    let socket =
        socket.ok_or_else(|| Fault::warning("SSH_AUTH_SOCK is not set, and --ssh-agent needs it", START))?;
    let count = count_keys(&socket).map_err(|error| {
        let detail = format!("cannot use {}: {}", socket.display(), os::reason(&error));
        match chosen {
            Some(_) => Fault::failed(detail, "start it, or run `boxlink config unset ssh.agent_socket`"),
            None => Fault::warning(detail, START),
        }
    })?;
    let detail = format!("{} at {}", count_of_keys(count), socket.display());
    if count == 0 { Err(Fault::warning(detail, "run `ssh-add`")) } else { Ok(detail) }
}

fn count_keys(socket: &Path) -> io::Result<usize> {
    let mut agent = os::at_socket(socket, |path| UnixStream::connect(path))?;
    agent.set_read_timeout(Some(PATIENCE))?;
    agent.write_all(&LIST_REQUEST)?;
    let (mut length, mut answer) = ([0; 4], Vec::new());
    let _ = agent.read_exact(&mut length).and_then(|()| {
        agent.take(u32::from_be_bytes(length).min(MAX_ANSWER).into()).read_to_end(&mut answer)
    });
    match answer.first_chunk::<5>() {
        Some(&[LIST_ANSWER, ref count @ ..]) => Ok(u32::from_be_bytes(*count) as usize),
        _ => Err(io::Error::other("it gave no list of keys")),
    }
}
