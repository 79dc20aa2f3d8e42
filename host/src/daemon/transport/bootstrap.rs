//! Gets a guest running in a box where all that can be done is to run a command.
//!
//! Only plain words go on a command line, so it makes no difference whether a shell parses it again.

use std::io;
use std::time::Duration;

use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::handshake::BRIDGE_READY;
use boxlink_protocol::session::Connection;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Dial, Piped, Unreached, within_step};
use crate::daemon::guest_binary;

/// Where an image, or a pod's init container, can put the guest so that no shell is needed.
pub const PLACED_GUEST: &str = "/.boxlink/boxlink-guest";

const INSTALL: &str = include_str!("install.sh");
const SYSTEM: &str = "boxlink system ";
const SEND: &str = "boxlink send";

/// How much a login script may print before it is given up on.
const MAX_CHATTER: u64 = 1 << 20;

/// How long the last of an upload may take to leave the buffers on its way.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// How many folders `install.sh` tries.
const MAX_UPLOADS: usize = 3;

/// `prefix` runs its further arguments in the box.
pub async fn through_command(dial: &Dial<'_>, prefix: &[&str]) -> Result<Connection, Unreached> {
    match placed(dial, prefix).await {
        Ok(link) => Ok(link),
        Err(_) => {
            through_shell(dial, Box::new(Piped::start(dial.surroundings, &[prefix, &["sh"]].concat())?)).await
        }
    }
}

/// Runs a guest that is in the box already.
pub async fn placed(dial: &Dial<'_>, prefix: &[&str]) -> Result<Connection, Unreached> {
    let id = dial.id.to_string();
    let bridge =
        [prefix, &[PLACED_GUEST, "bridge", &id], if dial.owned { &["--existing"] } else { &[] }].concat();
    let mut talk = Talk::new(Box::new(Piped::start(dial.surroundings, &bridge)?));
    within_step(talk.until(&[BRIDGE_READY])).await?;
    Ok(talk.0.into_inner())
}

/// `shell` is the stdin and stdout of a `sh` in the box.
pub async fn through_shell(dial: &Dial<'_>, shell: Connection) -> Result<Connection, Unreached> {
    let mut talk = Talk::new(shell);
    talk.say(format!("printf '\\n%s\\n' \"{SYSTEM}$(uname -sm)\"\n").as_bytes()).await?;
    let system = within_step(talk.until(&[SYSTEM])).await?;
    let arch = system[SYSTEM.len()..]
        .strip_prefix("Linux ")
        .filter(|arch| arch.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let arch = arch.ok_or_else(|| {
        Unreached::Refused(format!("a box must run Linux, not {:.40}", &system[SYSTEM.len()..]))
    })?;
    let guest = std::fs::read(
        guest_binary::find(dial.settings, arch).map_err(|error| Unreached::Refused(error.to_string()))?,
    )?;
    let (id, size, digest) = (dial.id, guest.len(), copy_hashed(guest.as_slice(), io::sink())?);
    talk.say(format!("id={id} size={size} digest={digest} send='{SEND}'\n{INSTALL}").as_bytes()).await?;

    let mut heard = within_step(talk.until(&[BRIDGE_READY, SEND])).await?;
    for _ in 0..MAX_UPLOADS {
        if heard == SEND {
            for piece in guest.chunks(64 << 10) {
                talk.say(piece).await?;
            }
            let answer = tokio::time::timeout(UPLOAD_TIMEOUT, talk.until(&[BRIDGE_READY, SEND])).await;
            heard = answer.map_err(io::Error::from)??;
        }
    }
    if heard == BRIDGE_READY {
        Ok(talk.0.into_inner())
    } else {
        Err(Unreached::Failed("it keeps asking for the guest".into()))
    }
}

/// Nothing follows the bridge's last line until the host speaks, so the buffer is empty by then.
struct Talk(BufReader<Connection>);

impl Talk {
    fn new(connection: Connection) -> Self {
        Self(BufReader::new(connection))
    }

    async fn say(&mut self, bytes: &[u8]) -> Result<(), Unreached> {
        within_step(async {
            // If the other end has gone, reading tells why.
            match self.0.write_all(bytes).await.and(self.0.flush().await) {
                Ok(()) => Ok(()),
                Err(error) => self.until(&[]).await.and(Err(error)),
            }
        })
        .await
    }

    /// The first line that starts with one of `starts`. Whatever a login script prints is passed over.
    async fn until(&mut self, starts: &[&str]) -> io::Result<String> {
        let (mut chatter, mut line) = ((&mut self.0).take(MAX_CHATTER), Vec::new());
        let mut last = String::new();
        while chatter.read_until(b'\n', &mut line).await? > 0 {
            let text = String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end_matches('\n').to_owned();
            if starts.iter().any(|start| text.starts_with(start)) {
                return match text.ends_with('\r') {
                    true => Err(io::Error::other(
                        "the command runs on a terminal, which changes bytes; leave out -t",
                    )),
                    false => Ok(text),
                };
            }
            last = if text.trim().is_empty() { last } else { text };
        }
        let said = if last.is_empty() {
            "; does it pass stdin on (-i)?".into()
        } else {
            format!(", saying {:.200}", last.trim())
        };
        Err(io::Error::other(format!("the command ended before a guest answered{said}")))
    }
}
