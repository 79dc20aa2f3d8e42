//! Passes on only whole escape sequences of known kinds.
//!
//! Each is written out again from its parsed form, so the user's terminal cannot read it differently.
//! None of them makes a terminal reply with text that the box chose, or hides what the host draws.

use std::fmt::Write as _;

use alacritty_terminal::vte::{Params, Parser, Perform};
use unicode_width::UnicodeWidthChar;

use crate::modes::{self, Modes};

/// The longest sequence, which is one that sets the clipboard.
const MAX_SEQUENCE: usize = 1 << 20;

/// The longest title, link or notification.
const MAX_STRING: usize = 4 << 10;

/// Input is parsed in pieces of this size, so that an endless sequence is noticed.
const PIECE: usize = 16 << 10;

/// Stands between a box and the user's terminal.
#[derive(Default)]
pub struct Filter {
    parser: Parser,
    /// Bytes that were parsed since anything was last passed on.
    unfinished: usize,
    pub(crate) passed: Passed,
}

#[derive(Default)]
pub struct Passed {
    pub text: String,
    pub modes: Modes,
    /// Combining characters, which pile up in a cell.
    pub combining: usize,
    last_was_combining: bool,
    keeps_off_clipboard: bool,
}

impl Filter {
    /// For output that the user only watches, which may not set the clipboard.
    pub fn for_watching() -> Self {
        Self { passed: Passed { keeps_off_clipboard: true, ..Passed::default() }, ..Self::default() }
    }

    /// What is let through of `bytes`.
    pub fn pass(&mut self, bytes: &[u8]) -> &str {
        self.passed.text.clear();
        for piece in bytes.chunks(PIECE) {
            let before = self.passed.text.len();
            self.parser.advance(&mut self.passed, piece);
            self.unfinished =
                if self.passed.text.len() == before { self.unfinished + piece.len() } else { 0 };
            if self.unfinished > MAX_SEQUENCE {
                (self.parser, self.unfinished) = (Parser::new(), 0);
            }
        }
        &self.passed.text
    }
}

impl std::fmt::Debug for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}

impl Passed {
    fn write_csi<'a>(&mut self, marks: &[u8], params: impl Iterator<Item = &'a [u16]>, action: char) {
        let is_prefix = |mark: &&u8| (b'<'..=b'?').contains(*mark);
        self.text += "\x1b[";
        self.text.extend(marks.iter().filter(is_prefix).map(|&mark| char::from(mark)));
        let start = self.text.len();
        for (index, param) in params.enumerate() {
            for (part, number) in param.iter().enumerate() {
                let separator = match (index, part) {
                    (0, 0) => "",
                    (_, 0) => ";",
                    _ => ":",
                };
                let _ = write!(self.text, "{separator}{number}");
            }
        }
        // The parser reports no parameter as 0, and some sequences must have none.
        if &self.text[start..] == "0" {
            self.text.pop();
        }
        self.text.extend(marks.iter().filter(|mark| !is_prefix(mark)).map(|&mark| char::from(mark)));
        self.text.push(action);
    }
}

impl Perform for Passed {
    fn print(&mut self, c: char) {
        let Some(width) = c.width() else { return };
        self.last_was_combining = width == 0;
        self.combining += usize::from(width == 0);
        self.text.push(c);
    }

    fn execute(&mut self, byte: u8) {
        // From BEL to SI. ENQ, below them, asks for the terminal's answerback text.
        if (0x07..=0x0f).contains(&byte) {
            self.modes.control(byte);
            self.text.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], overflowed: bool, action: char) {
        let numbers = || params.iter().map(|param| param[0]);
        let first = numbers().next().unwrap_or(0);
        let known = match (marks, action) {
            _ if overflowed => false,
            (b"?", 'h' | 'l') => {
                for mode in numbers().filter(|&mode| modes::is_known(mode)) {
                    // The emulator knows only the newest of the three ways to switch screens.
                    let mode = if matches!(mode, 47 | 1047) { modes::ALTERNATE_SCREEN } else { mode };
                    self.modes.set_private(mode, action == 'h');
                    self.write_csi(marks, [[mode].as_slice()].into_iter(), action);
                }
                false
            }
            (b"", 'h' | 'l') => numbers().eq([modes::INSERT]),
            // Reports of the window's size, and the stack of titles. The others report the title or move the window.
            (b"", 't') => matches!(first, 14 | 16 | 18 | 22 | 23),
            (b"", 'b') => !self.last_was_combining,
            (b"", _) => "@ABCDEFGHIJKLMPSTXZ`acdefgmnrsu".contains(action),
            (b">", 'm') => first == 4,
            (b"?", 'n' | 'u') | (b">", 'c' | 'q' | 'u') | (b"<" | b"=", 'u') => true,
            (b" ", 'q') | (b"$" | b"?$", 'p') => true,
            _ => false,
        };
        if known {
            self.modes.csi(marks, [first, numbers().nth(1).unwrap_or(0)], action);
            self.write_csi(marks, params.iter(), action);
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, action: u8) {
        if let (b"", b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'H' | b'M' | b'c')
        | (b"(" | b")", b'0' | b'B') = (marks, action)
        {
            self.modes.escape(action);
            self.text.extend([0x1b].iter().chain(marks).chain([&action]).map(|&byte| char::from(byte)));
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], ends_with_bell: bool) {
        let limit = match params {
            [b"52", _, content] if !content.contains(&b'?') && !self.keeps_off_clipboard => MAX_SEQUENCE,
            // Colours may be asked for. Changing any but the cursor's could make the host's text invisible.
            [b"10" | b"11" | b"17" | b"19", b"?"] | [b"4", _, b"?"] | [b"12", _] | [b"112", ..] => MAX_STRING,
            // After 9, a number selects one of ConEmu's commands, of which only progress is harmless.
            [b"9", command, ..] if *command != b"4" && command.iter().all(u8::is_ascii_digit) => return,
            [b"0" | b"1" | b"2" | b"8" | b"9" | b"133" | b"777", _, ..] => MAX_STRING,
            _ => return,
        };
        let content = String::from_utf8_lossy(&params.join(&b';')).replace(char::is_control, "");
        if content.len() <= limit {
            self.modes.osc(&content);
            self.text.extend(["\x1b]", &content, if ends_with_bell { "\x07" } else { "\x1b\\" }]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(input: &str) -> String {
        let mut filter = Filter::default();
        input.bytes().map(|byte| filter.pass(&[byte]).to_owned()).collect()
    }

    #[test]
    fn what_full_screen_programs_send_is_passed_unchanged() {
        let sent = "é界\r\n\x1b[1;38:2:0:1:2:3m\x1b[m\x1b[?2026h\x1b[?u\x1b[>1u\x1b[u\x1b[6n\x1b[c\x1b[?2026$p\x1b[5 q\
            \x1b7\x1b(0\x1b]11;?\x1b\\\x1b]8;;https://a.test/;b\x07\x1b]52;c;YQ==\x07\x1b]9;done\x07";
        assert_eq!(passed(sent), sent);
    }

    #[test]
    fn what_could_type_or_hide_the_hosts_text_is_dropped() {
        for sent in [
            "\x05",
            "\x1b[21t",
            "\x1b[5i",
            "\x1b[?2l",
            "\x1b[2h",
            "\x1b G",
            "\x1b[62;0\"p",
            "\x1bZ",
            "\u{9b}",
            "\x1b]52;c;?\x07",
            "\x1b]10;#000000\x07",
            "\x1b]4;1;#000000\x07",
            "\x1b]50;?\x07",
            "\x1b]1337;SetProfile=x\x07",
            "\x1bP$qy\x1b\\",
            "\x1bP+q79\x1b\\",
            "\x1bP1;1|17/79\x1b\\",
            "\x1b_Gi=1,a=q\x1b\\",
            "\x1b]0;never ended",
        ] {
            assert_eq!(passed(sent), "", "{sent:?}");
        }
    }

    #[test]
    fn an_endless_sequence_is_given_up() {
        let mut filter = Filter::default();
        filter.pass(&[b"\x1b]0;".as_slice(), &vec![b'x'; 2 * MAX_SEQUENCE]].concat());
        assert!(filter.passed.text.ends_with("xx") && filter.passed.text.len() < MAX_SEQUENCE);
    }
}
