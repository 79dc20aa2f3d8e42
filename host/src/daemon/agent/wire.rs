//! The parts of the ssh-agent protocol that the filter has to understand. Parsing is strict.

use bytes::BufMut;

/// OpenSSH's own limit on a message.
pub const MAX_MESSAGE: usize = 256 << 10;

pub const FAILURE: u8 = 5;
pub const LIST: u8 = 11;
const IDENTITIES: u8 = 12;
const SIGN: u8 = 13;
pub const SIGNATURE: u8 = 14;
const EXTENSION: u8 = 27;

const USER_AUTH_REQUEST: u8 = 50;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length)
    }

    fn expect(&mut self, string: &[u8]) -> Option<()> {
        (self.string()? == string).then_some(())
    }

    fn end<T>(self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}

/// A server's proof that a session is with it.
#[derive(Debug, Clone, Copy)]
pub struct Bind<'a> {
    pub host_key: &'a [u8],
    pub session_id: &'a [u8],
    pub signature: &'a [u8],
    /// Whether the session forwards the agent, as opposed to logging in with it.
    pub forwarding: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    List,
    Sign {
        key: &'a [u8],
        data: &'a [u8],
    },
    Bind(Bind<'a>),
    /// Anything else, by name.
    Other(&'static str),
}

impl<'a> Request<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(message);
        let request = match reader.byte()? {
            LIST => Self::List,
            SIGN => {
                let (key, data, _flags) = (reader.string()?, reader.string()?, reader.number()?);
                Self::Sign { key, data }
            }
            EXTENSION if reader.expect(b"session-bind@openssh.com").is_some() => {
                let (host_key, session_id, signature) =
                    (reader.string()?, reader.string()?, reader.string()?);
                Self::Bind(Bind { host_key, session_id, signature, forwarding: reader.byte()? != 0 })
            }
            EXTENSION => return Some(Self::Other("use an extension")),
            17 | 25 => return Some(Self::Other("add a key")),
            9 | 18 | 19 => return Some(Self::Other("remove keys")),
            20 | 21 | 26 => return Some(Self::Other("load or unload a key provider")),
            22 | 23 => return Some(Self::Other("lock or unlock the agent")),
            _ => return Some(Self::Other("make an unknown request")),
        };
        reader.end(request)
    }
}

/// What a signature is for, judged from the bytes to be signed.
#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    Login {
        session_id: &'a [u8],
        user: &'a [u8],
        key: &'a [u8],
        host_key: Option<&'a [u8]>,
    },
    /// An `SSHSIG`, as `ssh-keygen -Y sign` makes.
    File {
        namespace: &'a [u8],
    },
}

impl<'a> Purpose<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        if let Some(rest) = data.strip_prefix(b"SSHSIG") {
            let mut reader = Reader(rest);
            let (namespace, _reserved) = (reader.string()?, reader.expect(b"")?);
            let hashed =
                matches!((reader.string()?, reader.string()?.len()), (b"sha256", 32) | (b"sha512", 64));
            return reader.end(Self::File { namespace }).filter(|_| hashed);
        }
        let mut reader = Reader(data);
        let (session_id, kind, user) = (reader.string()?, reader.byte()?, reader.string()?);
        reader.expect(b"ssh-connection")?;
        let (method, has_signature, _algorithm, key) =
            (reader.string()?, reader.byte()?, reader.string()?, reader.string()?);
        let host_key = match method {
            b"publickey" => None,
            b"publickey-hostbound-v00@openssh.com" => Some(reader.string()?),
            _ => return None,
        };
        reader
            .end(Self::Login { session_id, user, key, host_key })
            .filter(|_| (kind, has_signature) == (USER_AUTH_REQUEST, 1))
    }
}

/// An agent's list of keys, with only those that `keep` picks.
pub fn filter_identities(answer: &[u8], keep: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let mut reader = Reader(answer.strip_prefix(&[IDENTITIES])?);
    let (mut kept, mut count) = (Vec::new(), 0);
    for _ in 0..reader.number()? {
        let entry = reader.0;
        let (key, _comment) = (reader.string()?, reader.string()?);
        if keep(key) {
            kept.extend_from_slice(&entry[..entry.len() - reader.0.len()]);
            count += 1;
        }
    }
    let mut filtered = vec![IDENTITIES];
    filtered.put_u32(count);
    filtered.extend(kept);
    Some(filtered)
}

pub fn no_identities() -> Vec<u8> {
    vec![IDENTITIES, 0, 0, 0, 0]
}
