//! SFTP version 3 with OpenSSH's extensions, on stdin and stdout.
//!
//! It is a process of its own, so that the kernel checks each request against the user's rights.
//! The russh-sftp crate holds paths as UTF-8 text, which cannot name every file.

mod attributes;
mod extensions;
mod requests;
mod wire;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;

use bytes::BufMut;

use self::requests::Server;
use self::wire::{Fields, MAX_PACKET, Reply, kind};

const VERSION: u32 = 3;

/// Answers requests in order until stdin ends.
pub fn serve() -> io::Result<()> {
    // The standard library's own stdout would look for line ends in the data.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let (mut server, mut buffer, mut reply) = (Server::default(), vec![0; MAX_PACKET], Reply::default());
    while !input.fill_buf()?.is_empty() {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let too_long = || io::Error::other(format!("an SFTP packet is longer than {MAX_PACKET} bytes"));
        let packet = buffer.get_mut(..u32::from_be_bytes(length) as usize).ok_or_else(too_long)?;
        input.read_exact(packet)?;
        let mut fields = Fields(packet);
        let (request, id) = (fields.u8()?, fields.u32()?);
        if request == kind::INIT {
            reply.begin(VERSION);
            for (name, version) in extensions::OFFERED {
                reply.string(name.as_bytes());
                reply.string(version.as_bytes());
            }
            output.write_all(reply.finish(kind::VERSION))?;
            continue;
        }
        reply.begin(id);
        let outcome = server.answer(request, &mut fields, &mut reply);
        let answer = outcome.as_ref().copied().unwrap_or(kind::STATUS);
        if answer == kind::STATUS {
            let (code, message) = wire::status(outcome.err());
            reply.begin(id);
            reply.0.put_u32(code);
            reply.string(message.as_bytes());
            reply.string(b"en");
        }
        output.write_all(reply.finish(answer))?;
    }
    Ok(())
}
