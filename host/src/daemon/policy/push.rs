//! Reads the commands of a push, strictly, and writes the answer that refuses it.

use crate::daemon::pkt_line::{self, Line};

/// The most that the commands of one push may take.
const MAX_COMMANDS_SIZE: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update {
    /// `None` for a ref that is being made.
    pub old: Option<String>,
    /// `None` for one that is being deleted.
    pub new: Option<String>,
    pub name: String,
}

/// Everything of a push that comes before its pack.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Commands {
    pub updates: Vec<Update>,
    /// What `git push -o` passes, on which some forges act.
    pub options: Vec<String>,
    capabilities: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the push ends before its commands do")]
    Short,
    #[error("the push is not one that git would send")]
    Malformed,
    #[error("signed pushes cannot be judged")]
    Certificate,
}

impl From<pkt_line::Error> for Error {
    fn from(error: pkt_line::Error) -> Self {
        if error == pkt_line::Error::Short { Self::Short } else { Self::Malformed }
    }
}

fn object_id(text: &str) -> Result<Option<String>, Error> {
    let valid =
        matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    valid.then(|| text.contains(|digit| digit != '0').then(|| text.into())).ok_or(Error::Malformed)
}

/// git's own rules, so that no server can read a name as another.
fn is_ref_name(name: &str) -> bool {
    let plain = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    name.starts_with("refs/")
        && name.split('/').all(plain)
        && !name.contains(forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}

/// The next line as text, or `None` at a flush.
fn line<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a str>, Error> {
    match pkt_line::take(bytes)? {
        Line::Flush => Ok(None),
        Line::Data(data) => {
            str::from_utf8(data.strip_suffix(b"\n").unwrap_or(data)).map(Some).map_err(|_| Error::Malformed)
        }
        Line::Delimiter => Err(Error::Malformed),
    }
}

/// The start of a push, as it arrives in pieces of any size.
#[derive(Default)]
pub struct Arriving {
    pub bytes: bytes::BytesMut,
    scanned: usize,
}

impl Arriving {
    /// What has come after the commands.
    pub fn take_pack(&mut self) -> bytes::BytesMut {
        self.bytes.split_off(self.scanned)
    }

    /// Returns the commands once they are complete.
    pub fn add(&mut self, piece: &[u8]) -> Result<Option<Commands>, Error> {
        self.bytes.extend_from_slice(piece);
        let mut rest = &self.bytes[self.scanned..];
        loop {
            let line = match pkt_line::take(&mut rest) {
                Err(pkt_line::Error::Short) if self.bytes.len() <= MAX_COMMANDS_SIZE => return Ok(None),
                line => line?,
            };
            self.scanned = self.bytes.len() - rest.len();
            let parsed = match line {
                Line::Flush => Commands::parse(&self.bytes[..self.scanned]),
                _ => Err(Error::Short),
            };
            if parsed != Err(Error::Short) {
                return parsed.map(Some);
            }
        }
    }
}

impl Commands {
    fn parse(all: &[u8]) -> Result<Self, Error> {
        let (mut bytes, mut commands) = (all, Self::default());
        while let Some(line) = line(&mut bytes)? {
            let (command, capabilities) = line.split_once('\0').unzip();
            match (command.unwrap_or(line).split(' ').collect::<Vec<_>>().as_slice(), capabilities) {
                (["push-cert"], _) => return Err(Error::Certificate),
                (["shallow", id], None) if commands.updates.is_empty() => _ = object_id(id)?,
                (&[old, new, name], _)
                    if is_ref_name(name)
                        && old.len() == new.len()
                        && (capabilities.is_none() || commands.updates.is_empty()) =>
                {
                    commands
                        .capabilities
                        .extend(capabilities.unwrap_or_default().split_whitespace().map(Into::into));
                    commands.updates.push(Update {
                        old: object_id(old)?,
                        new: object_id(new)?,
                        name: name.into(),
                    });
                }
                _ => return Err(Error::Malformed),
            }
        }
        while commands.has("push-options")
            && let Some(option) = line(&mut bytes)?
        {
            commands.options.push(option.into());
        }
        // A server looks for a capability anywhere in the line, so one that hides in another's name would be missed here.
        let hidden =
            commands.capabilities.iter().any(|word| word != "push-options" && word.contains("push-options"));
        if hidden { Err(Error::Malformed) } else { Ok(commands) }
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|word| word == capability)
    }

    /// Whether a pack follows.
    pub fn has_pack(&self) -> bool {
        self.updates.iter().any(|update| update.new.is_some())
    }

    /// The report that git prints as `[remote rejected]` for every ref, with `why` in full above it.
    pub fn refusal(&self, why: &str) -> Vec<u8> {
        let banded = self.has("side-band-64k");
        let brief = if banded { "refused by boxlink".into() } else { format!("{why:.500}") };
        let mut report = pkt_line::encode(b"", b"unpack ok\n");
        report.extend(
            self.updates
                .iter()
                .flat_map(|update| pkt_line::encode(b"", format!("ng {} {brief}\n", update.name).as_bytes())),
        );
        report.extend(pkt_line::FLUSH);
        if !banded {
            return report;
        }
        [
            pkt_line::encode(&[2], format!("boxlink: {why}\n").as_bytes()),
            pkt_line::encode(&[1], &report),
            pkt_line::FLUSH.into(),
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &[&str]) -> Result<Commands, Error> {
        let expand = |line: &&str| line.replace("OLD", &"0".repeat(40)).replace("NEW", &"a".repeat(40));
        let frame = |line: String| {
            if line.starts_with('=') {
                line.as_bytes()[1..].into()
            } else {
                pkt_line::encode(b"", line.as_bytes())
            }
        };
        Commands::parse(&lines.iter().map(expand).flat_map(frame).collect::<Vec<_>>())
    }

    #[test]
    fn what_git_sends_is_read_up_to_the_pack() {
        let lines = [
            "shallow NEW",
            "OLD NEW refs/heads/a\0 report-status push-options",
            "NEW OLD refs/tags/b\n",
            "=0000",
            "ci.skip",
            "=0000PACK",
        ];
        let commands = parse(&lines).unwrap();
        assert_eq!(
            commands.updates.iter().map(|update| (update.old.is_some(), &*update.name)).collect::<Vec<_>>(),
            [(false, "refs/heads/a"), (true, "refs/tags/b")]
        );
        assert_eq!(commands.options, ["ci.skip"]);
        assert_eq!(parse(&lines[..4]), Err(Error::Short));
    }

    #[test]
    fn anything_that_a_server_might_read_differently_is_refused() {
        let odd = [
            "OLD NEW refs/heads/boxlink/b.x/../../main",
            "OLD NEW refs/heads/boxlink/b.x refs/heads/main",
            "OLD NEW refs/heads/boxlink/b.x\nOLD NEW refs/heads/main",
            "OLD  NEW refs/heads/main",
            "OLD NEW HEAD",
            "OLD NEW refs//heads/main",
            "OLD abc refs/heads/main",
            "OLD NEW refs/heads/a\0x=push-options",
            "=0001",
            "=0004",
            "=+03f",
            "=ffff",
        ];
        for line in odd {
            assert_eq!(parse(&[line, "=0000"]), Err(Error::Malformed), "{line:?}");
        }
        assert_eq!(
            parse(&["OLD NEW refs/heads/a", "OLD NEW refs/heads/b\0push-options", "=0000"]),
            Err(Error::Malformed)
        );
        assert_eq!(parse(&["push-cert\0report-status", "=0000"]), Err(Error::Certificate));
    }

    #[test]
    fn what_has_arrived_beyond_a_flush_waits_for_the_next() {
        let command = format!("{} {} refs/heads/a\0push-options", "0".repeat(40), "a".repeat(40));
        let start = [&pkt_line::encode(b"", command.as_bytes())[..], b"00000001"].concat();
        assert_eq!(Arriving::default().add(&start), Ok(None));
    }
}
