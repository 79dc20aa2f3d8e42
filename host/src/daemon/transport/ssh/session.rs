//! An encrypted session with one server whose key has been checked.

use std::io;
use std::sync::{Arc, OnceLock};

use boxlink_protocol::os;
use boxlink_protocol::session::Connection;
use russh::client::{self, DisconnectReason, Handle};
use russh::keys::PublicKeyOrCertificate;
use russh::{Preferred, cipher, kex};
use tokio::io::BufReader;

use super::config::Hop;
use super::host_key::Expected;
use super::wire::{Plug, Wire};
use super::{Unreached, from_files};

/// How much a server may send before it hears from us.
pub const WINDOW: u32 = 8 << 20;

/// The most that russh allows.
const MAX_PACKET: u32 = 65535;

/// russh reads each packet's length and body separately, which unbuffered costs two system calls.
const READ_BUFFER: usize = 256 << 10;

/// Fastest first, on a processor with AES instructions.
const CIPHERS: &[cipher::Name] = &[
    cipher::AES_128_GCM,
    cipher::AES_256_GCM,
    cipher::CHACHA20_POLY1305,
    cipher::AES_128_CTR,
    cipher::AES_256_CTR,
];

/// Beyond russh's own choice, for servers that allow only what FIPS does.
const NIST_EXCHANGES: &[kex::Name] =
    &[kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];

/// Dropping it ends the session and whatever carries it.
pub struct Session {
    pub handle: Handle<Client>,
    ending: Arc<OnceLock<Ending>>,
    _plug: Plug,
}

/// Why a session ended.
#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("the server hung up, saying {0:.200}")]
    Dismissed(String),
    #[error("{0}")]
    Broken(Unreached),
}

impl Session {
    pub async fn start(hop: &Hop, connection: Connection) -> Result<Self, Unreached> {
        let expected = from_files({
            let hop = hop.clone();
            move || Expected::of(&hop)
        })
        .await??;
        let preferred = Preferred {
            kex: [&Preferred::DEFAULT.kex, NIST_EXCHANGES].concat().into(),
            key: expected.key_algorithms().into(),
            host_key_certificates: expected.certificate_algorithms().into(),
            cipher: CIPHERS.into(),
            ..Preferred::DEFAULT
        };
        let mut config = client::Config::default();
        (config.preferred, config.window_size, config.maximum_packet_size) = (preferred, WINDOW, MAX_PACKET);
        let ((wire, plug), ending) = (Wire::new(connection), Arc::default());
        let client = Client { expected, ending: Arc::clone(&ending) };
        let handshake =
            client::connect_stream(config.into(), BufReader::with_capacity(READ_BUFFER, wire), client);
        let silent = |_| Unreached::Failed(format!("no SSH server answered within {:?}", hop.timeout));
        let handle = tokio::time::timeout(hop.timeout, handshake).await.map_err(silent)??;
        Ok(Self { handle, ending, _plug: plug })
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    /// What to report now that the session turns out to be over.
    pub fn lost(&self) -> io::Error {
        io::Error::other(self.ending().map_or_else(|| "the SSH connection closed".into(), Ending::to_string))
    }
}

/// Every channel that the server asks for is refused, the agent's included, since no method here accepts one.
pub struct Client {
    expected: Expected,
    ending: Arc<OnceLock<Ending>>,
}

impl client::Handler for Client {
    type Error = Unreached;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Unreached> {
        self.expected.check(shown).map(|()| true)
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Unreached>) -> Result<(), Unreached> {
        self.ending.get_or_init(|| match reason {
            DisconnectReason::ReceivedDisconnect(farewell) => Ending::Dismissed(farewell.message),
            DisconnectReason::Error(error) => Ending::Broken(error),
        });
        Ok(())
    }
}

impl From<russh::Error> for Unreached {
    fn from(error: russh::Error) -> Self {
        use russh::Error;
        match error {
            Error::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Self::Failed(os::reason(&error))
            }
            Error::IO(_) | Error::Disconnect | Error::HUP | Error::SendError => {
                Self::Failed("the connection closed".into())
            }
            Error::Version => Self::Failed("what answers there is not an SSH server".into()),
            Error::NoCommonAlgo { kind, theirs, .. } => Self::Refused(format!(
                "no {kind:?} algorithm in common; the server offers {:.300}",
                theirs.join(", ")
            )),
            other => Self::Failed(other.to_string()),
        }
    }
}
