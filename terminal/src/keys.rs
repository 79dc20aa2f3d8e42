//! Tells the keys that a user presses from everything else that a terminal sends: replies, reports and pastes.

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

/// A longer sequence is handed over in parts.
const MAX_HELD: usize = 4 << 10;

/// A key that boxlink may act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Key {
    /// A printable ASCII character.
    Char(char),
    /// Ctrl with this lower-case letter or sign, in any of the ways that terminals spell it.
    Ctrl(char),
    Escape,
    Up,
    Down,
    PageUp,
    PageDown,
}

/// A piece of the terminal's input.
#[derive(Debug, PartialEq, Eq)]
pub struct Input {
    /// As it arrived.
    pub bytes: Vec<u8>,
    /// `None` for all that is not one of [`Key`].
    pub key: Option<Key>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Ground,
    Escape,
    Csi,
    /// This many more bytes of any value belong to the sequence.
    Counted(u8),
    /// Until a bell or a string terminator.
    String,
}

/// Splits input. It knows where it is in a sequence however the reads cut it.
#[derive(Debug, Default)]
pub struct Reader {
    state: State,
    sequence: Vec<u8>,
    /// How much of `sequence` has been handed over by [`Self::flush`].
    flushed: usize,
    pasting: bool,
}

impl Reader {
    /// The pieces that `bytes` completes.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Input> {
        let mut pieces = Vec::new();
        for &byte in bytes {
            // No reply has a control character in it, so this is a key that cuts the sequence short.
            let interrupts = match self.state {
                State::Ground => false,
                State::String => byte < b' ' && ![0x07, ESC].contains(&byte),
                State::Escape if self.flushed == 0 => byte == ESC,
                _ => byte < b' ',
            };
            if interrupts {
                pieces.extend(self.flush());
                self.end_sequence();
            }
            self.state = match (self.state, byte) {
                (State::Ground, ESC) => State::Escape,
                (State::Escape, b'[') => State::Csi,
                (State::Escape, b'O') => State::Counted(1),
                (State::Escape, b']' | b'P' | b'_' | b'^' | b'X') => State::String,
                // The oldest kind of mouse report.
                (State::Csi, b'M') if self.sequence == b"\x1b[" => State::Counted(3),
                (State::Csi, ..0x40) => State::Csi,
                (State::Counted(left @ 2..), _) => State::Counted(left - 1),
                (State::String, b'\\') if self.sequence.last() == Some(&ESC) => State::Ground,
                (State::String, 0x08..) => State::String,
                _ => State::Ground,
            };
            self.sequence.push(byte);
            if self.state == State::Ground {
                self.pasting = (self.pasting || self.sequence == PASTE_START) && self.sequence != PASTE_END;
                let key = key_of(&self.sequence).filter(|_| !self.pasting && self.flushed == 0);
                pieces.push(Input { bytes: self.sequence.split_off(self.flushed), key });
                self.end_sequence();
            } else if self.sequence.len() > MAX_HELD {
                pieces.extend(self.flush());
                (self.sequence, self.flushed) = (vec![byte], 1);
            }
        }
        pieces
    }

    fn end_sequence(&mut self) {
        (self.state, self.flushed) = (State::Ground, 0);
        self.sequence.clear();
    }

    /// Whether what is held could be the start of a key, and is no key by itself.
    pub fn awaits_more(&self) -> bool {
        self.state == State::Csi && self.flushed == 0
    }

    /// Hands over an unfinished sequence. Whatever finishes it is still no key.
    pub fn flush(&mut self) -> Option<Input> {
        let bytes = self.sequence[std::mem::replace(&mut self.flushed, self.sequence.len())..].to_vec();
        let key = (self.sequence == [ESC] && !self.pasting).then_some(Key::Escape);
        (!bytes.is_empty()).then_some(Input { bytes, key })
    }
}

fn key_of(sequence: &[u8]) -> Option<Key> {
    Some(match sequence {
        [byte @ b' '..=b'~'] => Key::Char((*byte).into()),
        [byte @ ..b' '] => Key::Ctrl(char::from(byte | 0x40).to_ascii_lowercase()),
        b"\x1b[A" | b"\x1bOA" => Key::Up,
        b"\x1b[B" | b"\x1bOB" => Key::Down,
        b"\x1b[5~" => Key::PageUp,
        b"\x1b[6~" => Key::PageDown,
        _ => return with_ctrl(str::from_utf8(sequence).ok()?.strip_prefix("\x1b[")?),
    })
}

/// Reads kitty's `CODE[:SHIFTED:BASE];MODIFIERS[:EVENT]u`, and xterm's `27;MODIFIERS;CODE~`.
fn with_ctrl(sequence: &str) -> Option<Key> {
    const CTRL: u32 = 4;
    const LOCKS: u32 = 64 | 128;
    const RELEASE: &str = "3";
    let (codes, modifiers) = match sequence.strip_suffix('u') {
        Some(fields) => fields.split_once(';')?,
        None => sequence
            .strip_suffix('~')?
            .strip_prefix("27;")?
            .split_once(';')
            .map(|(one, other)| (other, one))?,
    };
    let modifiers = modifiers.split(';').next()?;
    let (modifiers, event) = modifiers.split_once(':').unwrap_or((modifiers, ""));
    let held = modifiers.parse::<u32>().ok()?.checked_sub(1)? & !LOCKS;
    // On another layout, the last code is the key in the same place on an American one.
    let codes: Vec<_> = codes.split(':').collect();
    let key =
        [codes.first(), codes.get(2)].into_iter().find_map(|code| code?.parse().ok().filter(u8::is_ascii))?;
    (held == CTRL && event != RELEASE).then_some(Key::Ctrl(key.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys in `input`, if it arrives in reads of `size` bytes and each is flushed.
    fn keys(input: &str, size: usize) -> Vec<Key> {
        let mut reader = Reader::default();
        let read = |bytes| reader.read(bytes).into_iter().chain(reader.flush()).collect::<Vec<_>>();
        let pieces: Vec<_> = input.as_bytes().chunks(size).flat_map(read).collect();
        assert_eq!(pieces.iter().flat_map(|piece| piece.bytes.clone()).collect::<Vec<_>>(), input.as_bytes());
        pieces.iter().filter_map(|piece| piece.key).collect()
    }

    #[test]
    fn ctrl_backslash_is_known_in_every_protocol() {
        for spelling in [
            "\x1c",
            "\x1b[92;5u",
            "\x1b[92;133u",
            "\x1b[92;5:1u",
            "\x1b[1101::92;5u",
            "\x1b[27;5;92~",
            "\x1b]x\x1c",
        ] {
            assert_eq!(keys(spelling, 100), [Key::Ctrl('\\')], "{spelling:?}");
        }
        assert_eq!(keys("\x1b[92;5:3u\x1b[92;7u\x1b[92u", 100), []);
    }

    #[test]
    fn replies_reports_and_pastes_hold_no_key_however_they_are_cut() {
        let long = format!("\x1b]l{}\x1b\\", "y".repeat(3 * MAX_HELD));
        for sent in [
            "\x1b[?1;2$y",
            "\x1b[0n",
            "\x1b]ly\x1b\\",
            "\x1bP1$ry\x1b\\",
            "\x1b[Myyy",
            "\x1b[200~y\x1d\x1b[201~",
            &long,
        ] {
            for size in 1..20 {
                let mut found = keys(&format!("{sent}q"), size);
                found.retain(|key| *key != Key::Escape);
                assert_eq!(found, [Key::Char('q')], "{sent:.20?} in reads of {size}");
            }
        }
    }
}
