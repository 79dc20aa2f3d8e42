//! The modes that a program has changed: how to set them again, and how to undo them.

use std::collections::BTreeSet;
use std::fmt::Write as _;

pub const INSERT: u16 = 4;

pub const ALTERNATE_SCREEN: u16 = 1049;
pub const ORIGIN: u16 = 6;
const SYNCHRONIZED: u16 = 2026;

/// Private modes that are on at first: wrapping, and the cursor.
const ON_AT_FIRST: [u16; 2] = [7, 25];

/// Which mouse events are reported. Setting one replaces the others.
const MOUSE: [u16; 4] = [9, 1000, 1002, 1003];

/// The other private modes that change what the terminal sends.
const INPUT: [u16; 9] = [1, 1004, 1006, 1007, 1015, 1016, 2004, 2031, 2048];

/// How deep kitty's stack of keyboard flags is kept.
const MAX_KEYBOARD_STACK: usize = 16;

pub fn is_known(mode: u16) -> bool {
    [&[ORIGIN, 12, 47, 1047, ALTERNATE_SCREEN, SYNCHRONIZED, 2027][..], &ON_AT_FIRST, &MOUSE, &INPUT]
        .iter()
        .any(|modes| modes.contains(&mode))
}

/// The kitty keyboard protocol's flags, which each screen has its own of.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Keyboard {
    base: u16,
    pushed: Vec<u16>,
}

impl Keyboard {
    pub fn set(&self, out: &mut String) {
        if self.base != 0 {
            let _ = write!(out, "\x1b[={};1u", self.base);
        }
        self.pushed.iter().for_each(|flags| _ = write!(out, "\x1b[>{flags}u"));
    }

    pub fn undo(&self, out: &mut String) {
        if !self.pushed.is_empty() {
            let _ = write!(out, "\x1b[<{}u", self.pushed.len());
        }
        if self.base != 0 {
            *out += "\x1b[=0;1u";
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Modes {
    /// The private modes that are not as they are at first.
    changed: BTreeSet<u16>,
    pub alternate: bool,
    /// The primary screen's, and the alternate one's.
    pub keyboards: [Keyboard; 2],
    /// The first and last row, from 1. 0 stands for the screen's own.
    pub scroll_region: [u16; 2],
    pub shifted_out: bool,
    pub title: Option<String>,
    insert: bool,
    keypad: bool,
    modify_other_keys: u16,
    cursor_style: u16,
    cursor_colour: Option<String>,
}

impl Modes {
    pub fn has_changed(&self, mode: u16) -> bool {
        self.changed.contains(&mode)
    }

    pub fn keyboard(&self) -> &Keyboard {
        &self.keyboards[usize::from(self.alternate)]
    }

    pub fn set_private(&mut self, mode: u16, on: bool) {
        if MOUSE.contains(&mode) {
            self.changed.retain(|other| !MOUSE.contains(other));
        }
        match mode {
            ALTERNATE_SCREEN => self.alternate = on,
            SYNCHRONIZED => {}
            _ if on == ON_AT_FIRST.contains(&mode) => _ = self.changed.remove(&mode),
            _ => _ = self.changed.insert(mode),
        }
    }

    pub fn control(&mut self, byte: u8) {
        if let 0x0e | 0x0f = byte {
            self.shifted_out = byte == 0x0e;
        }
    }

    pub fn escape(&mut self, action: u8) {
        match action {
            b'=' | b'>' => self.keypad = action == b'=',
            b'c' => *self = Self::default(),
            _ => {}
        }
    }

    pub fn csi(&mut self, marks: &[u8], [first, second]: [u16; 2], action: char) {
        let Keyboard { base, pushed } = &mut self.keyboards[usize::from(self.alternate)];
        match (marks, action) {
            (b"", 'h' | 'l') => self.insert = action == 'h',
            (b"", 'r') if second == 0 || first < second => self.scroll_region = [first, second],
            (b" ", 'q') => self.cursor_style = first,
            (b">", 'm') => self.modify_other_keys = second,
            (b">", 'u') => {
                pushed.drain(..pushed.len().saturating_sub(MAX_KEYBOARD_STACK - 1));
                pushed.push(first);
            }
            (b"<", 'u') => pushed.truncate(pushed.len().saturating_sub(first.max(1).into())),
            (b"=", 'u') => {
                let flags = pushed.last_mut().unwrap_or(base);
                *flags = match second {
                    2 => *flags | first,
                    3 => *flags & !first,
                    _ => first,
                };
            }
            _ => {}
        }
    }

    pub fn osc(&mut self, content: &str) {
        match content.split_once(';').unwrap_or((content, "")) {
            ("0" | "2", title) => self.title = Some(title.into()),
            ("12", colour) if colour != "?" => self.cursor_colour = Some(colour.into()),
            ("112", _) => self.cursor_colour = None,
            _ => {}
        }
    }

    /// Sets the modes that bear on drawing, or with `on` false puts them as they are at first. It moves the cursor.
    pub fn write_drawing(&self, on: bool, out: &mut String) {
        self.write_private(on, |mode| [ORIGIN, 7].contains(mode), out);
        let [top, bottom] = self.scroll_region;
        let region = if on { format!("\x1b[{top};{bottom}r") } else { "\x1b[r".into() };
        out.extend((self.scroll_region != [0, 0]).then_some(region));
        out.extend(self.insert.then_some(if on { "\x1b[4h" } else { "\x1b[4l" }));
        out.extend(self.shifted_out.then_some(if on { "\x0e" } else { "\x0f" }));
    }

    /// The same for the modes that bear on keys, the mouse and the cursor's looks, but for kitty's flags.
    pub fn write_input(&self, on: bool, out: &mut String) {
        self.write_private(on, |mode| ![ORIGIN, 7].contains(mode), out);
        let or_none = |value: u16| if on { value } else { 0 };
        out.extend(self.keypad.then_some(if on { "\x1b=" } else { "\x1b>" }));
        if self.modify_other_keys != 0 {
            let _ = write!(out, "\x1b[>4;{}m", or_none(self.modify_other_keys));
        }
        if self.cursor_style != 0 {
            let _ = write!(out, "\x1b[{} q", or_none(self.cursor_style));
        }
        if let Some(colour) = &self.cursor_colour {
            *out += &if on { format!("\x1b]12;{colour}\x07") } else { "\x1b]112\x07".into() };
        }
    }

    fn write_private(&self, on: bool, wanted: impl Fn(&u16) -> bool, out: &mut String) {
        for mode in self.changed.iter().filter(|mode| wanted(mode)) {
            let _ = write!(out, "\x1b[?{mode}{}", if on == ON_AT_FIRST.contains(mode) { 'l' } else { 'h' });
        }
    }
}
