//! SFTP's packets, as in draft-ietf-secsh-filexfer-02.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxlink_protocol::os::reason;
use bytes::BufMut;

/// The most that OpenSSH's client sends or takes.
pub const MAX_PACKET: usize = 256 << 10;

/// Leaves room in a packet for the other fields.
pub const MAX_DATA: usize = MAX_PACKET - 1024;

/// A packet's length and type.
const HEADER: usize = 5;

pub mod kind {
    pub const INIT: u8 = 1;
    pub const VERSION: u8 = 2;
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    pub const READ: u8 = 5;
    pub const WRITE: u8 = 6;
    pub const LSTAT: u8 = 7;
    pub const FSTAT: u8 = 8;
    pub const SETSTAT: u8 = 9;
    pub const FSETSTAT: u8 = 10;
    pub const OPENDIR: u8 = 11;
    pub const READDIR: u8 = 12;
    pub const REMOVE: u8 = 13;
    pub const MKDIR: u8 = 14;
    pub const RMDIR: u8 = 15;
    pub const REALPATH: u8 = 16;
    pub const STAT: u8 = 17;
    pub const RENAME: u8 = 18;
    pub const READLINK: u8 = 19;
    pub const SYMLINK: u8 = 20;
    pub const STATUS: u8 = 101;
    pub const HANDLE: u8 = 102;
    pub const DATA: u8 = 103;
    pub const NAME: u8 = 104;
    pub const ATTRS: u8 = 105;
    pub const EXTENDED: u8 = 200;
    pub const EXTENDED_REPLY: u8 = 201;
}

/// The code and text of a status reply.
pub fn status(error: Option<io::Error>) -> (u32, String) {
    const OK: u32 = 0;
    const EOF: u32 = 1;
    const NO_SUCH_FILE: u32 = 2;
    const PERMISSION_DENIED: u32 = 3;
    const FAILURE: u32 = 4;
    const BAD_MESSAGE: u32 = 5;
    const UNSUPPORTED: u32 = 8;
    let Some(error) = error else { return (OK, "Success".into()) };
    let code = match error.kind() {
        ErrorKind::UnexpectedEof => EOF,
        ErrorKind::NotFound | ErrorKind::NotADirectory => NO_SUCH_FILE,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => PERMISSION_DENIED,
        ErrorKind::InvalidData => BAD_MESSAGE,
        ErrorKind::Unsupported => UNSUPPORTED,
        _ => FAILURE,
    };
    (code, reason(&error))
}

/// The unread part of a request.
pub struct Fields<'a>(pub &'a [u8]);

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "an SFTP packet is cut short")
}

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> io::Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    /// An empty path means the working folder.
    pub fn path(&mut self) -> io::Result<&'a Path> {
        self.string().map(|bytes| OsStr::from_bytes(if bytes.is_empty() { b"." } else { bytes }).as_ref())
    }
}

/// A reply that is being written. Its buffer serves for the next one too.
#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    pub fn begin(&mut self, id: u32) {
        self.0.clear();
        self.0.put_bytes(0, HEADER);
        self.0.put_u32(id);
    }

    pub fn count(&mut self, count: usize) {
        self.0.put_slice(&encode_count(count));
    }

    pub fn string(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.put_slice(bytes);
    }

    /// Adds a string of up to `most` bytes that `fill` writes in place, and returns its length.
    pub fn fill(
        &mut self,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let start = self.0.len() + size_of::<u32>();
        self.0.put_bytes(0, size_of::<u32>() + most);
        let length = fill(&mut self.0[start..])?;
        self.0.truncate(start + length);
        self.0[start - size_of::<u32>()..start].copy_from_slice(&encode_count(length));
        Ok(length)
    }

    /// A list of one name, with no attributes.
    pub fn path(&mut self, path: &Path) -> u8 {
        self.count(1);
        self.string(path.as_os_str().as_bytes());
        self.string(path.as_os_str().as_bytes());
        self.0.put_u32(0);
        kind::NAME
    }

    pub fn finish(&mut self, kind: u8) -> &[u8] {
        let [a, b, c, d] = encode_count(self.0.len() - size_of::<u32>());
        self.0[..HEADER].copy_from_slice(&[a, b, c, d, kind]);
        &self.0
    }
}

fn encode_count(count: usize) -> [u8; 4] {
    u32::try_from(count).expect("a reply is far smaller than 4 GiB").to_be_bytes()
}
