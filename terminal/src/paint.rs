//! Turns the emulator's cells back into text and escape sequences.

use std::fmt::Write as _;
use std::ops::Range;

use alacritty_terminal::grid::{Cursor, Dimensions, Grid};
use alacritty_terminal::index::{Column, Line};
use alacritty_terminal::term::cell::{Cell, Flags, Hyperlink};
use alacritty_terminal::vte::ansi::{CharsetIndex, Color, StandardCharset};

/// Puts the pen and the character sets as they are at first.
pub const PLAIN: &str = "\x1b[m\x1b]8;;\x1b\\\x1b(B\x1b)B";

const ATTRIBUTES: [(Flags, &str); 11] = [
    (Flags::BOLD, "1"),
    (Flags::DIM, "2"),
    (Flags::ITALIC, "3"),
    (Flags::UNDERLINE, "4"),
    (Flags::DOUBLE_UNDERLINE, "4:2"),
    (Flags::UNDERCURL, "4:3"),
    (Flags::DOTTED_UNDERLINE, "4:4"),
    (Flags::DASHED_UNDERLINE, "4:5"),
    (Flags::INVERSE, "7"),
    (Flags::HIDDEN, "8"),
    (Flags::STRIKEOUT, "9"),
];

/// Flags that say how a cell is laid out, and not how it looks.
const LAYOUT: Flags = Flags::WRAPLINE
    .union(Flags::WIDE_CHAR)
    .union(Flags::WIDE_CHAR_SPACER)
    .union(Flags::LEADING_WIDE_CHAR_SPACER);

#[derive(PartialEq)]
struct Style {
    flags: Flags,
    /// Of the text, the background and the underline.
    colours: [Option<Color>; 3],
}

impl Style {
    fn of(cell: &Cell) -> Self {
        Self { flags: cell.flags - LAYOUT, colours: [Some(cell.fg), Some(cell.bg), cell.underline_color()] }
    }

    fn write(&self, out: &mut String) {
        *out += "\x1b[0";
        for (_, code) in ATTRIBUTES.iter().filter(|(flag, _)| self.flags.contains(*flag)) {
            let _ = write!(out, ";{code}");
        }
        for (colour, base) in self.colours.iter().zip([30, 40, 50]) {
            let _ = match *colour {
                Some(Color::Spec(rgb)) => write!(out, ";{};2;{};{};{}", base + 8, rgb.r, rgb.g, rgb.b),
                Some(Color::Indexed(index)) => write!(out, ";{};5;{index}", base + 8),
                Some(Color::Named(name)) => match name as usize {
                    index @ 0..8 => write!(out, ";{}", base + index),
                    index @ 8..16 => write!(out, ";{}", base + 52 + index),
                    _ => Ok(()),
                },
                None => Ok(()),
            };
        }
        out.push('m');
    }
}

/// Writes to a terminal whose pen is plain, and changes the pen only where it must.
pub struct Painter<'a> {
    out: &'a mut String,
    style: Style,
    link: Option<Hyperlink>,
}

impl<'a> Painter<'a> {
    pub fn new(out: &'a mut String) -> Self {
        Self { out, style: Style::of(&Cell::default()), link: None }
    }

    fn take_pen(&mut self, cell: &Cell) {
        let (style, link) = (Style::of(cell), cell.hyperlink());
        if style != self.style {
            style.write(self.out);
        }
        if link != self.link {
            let _ = write!(self.out, "\x1b]8;;{}\x1b\\", link.as_ref().map_or("", Hyperlink::uri));
        }
        (self.style, self.link) = (style, link);
    }

    fn cell(&mut self, cell: &Cell) {
        self.take_pen(cell);
        self.out.push(if cell.c == '\t' { ' ' } else { cell.c });
        self.out.extend(cell.zerowidth().unwrap_or_default());
    }

    /// Draws `lines` from the cursor, which is at the start of a blank row. It leaves the pen plain.
    pub fn rows(mut self, grid: &Grid<Cell>, lines: Range<i32>) {
        let (blank, last, mut continues) = (Cell::default(), lines.end - 1, false);
        for line in lines {
            let cells = &grid[Line(line)][..];
            let wraps = line != last && cells.last().is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE));
            let used = cells.iter().rposition(|cell| wraps || *cell != blank).map_or(0, |index| index + 1);
            // Only a character makes the terminal go on from the row that wrapped.
            let cells = &cells[..used.max(continues.into())];
            for (index, cell) in cells.iter().enumerate() {
                if index == 0 || !cells[index - 1].flags.contains(Flags::WIDE_CHAR) {
                    self.cell(cell);
                }
            }
            // A row that scrolls in is filled with the pen's background, as one that was wrapped into has been.
            self.take_pen(&blank);
            self.out.extend((continues && cells.len() < grid.columns()).then_some("\x1b[K"));
            self.out.extend((line != last && !wraps).then_some("\r\n"));
            continues = wraps;
        }
    }

    /// Puts the cursor and its pen back. `top` is the row, from 0, at which the terminal starts to count.
    pub fn cursor(mut self, grid: &Grid<Cell>, cursor: &Cursor<Cell>, top: i32) {
        let (line, mut column) = (cursor.point.line, cursor.point.column);
        let past_the_end = cursor.input_needs_wrap && column == grid.last_column();
        if past_the_end && column > Column(0) && grid[line][column].flags.contains(Flags::WIDE_CHAR_SPACER) {
            column -= 1;
        }
        let _ = write!(self.out, "\x1b[{};{}H", (line.0 - top).max(0) + 1, column.0 + 1);
        // The only way there is to write the last cell.
        if past_the_end {
            self.cell(&grid[line][column]);
        }
        self.take_pen(&cursor.template);
        for (index, select) in [(CharsetIndex::G0, "\x1b(0"), (CharsetIndex::G1, "\x1b)0")] {
            self.out.extend((cursor.charsets[index] != StandardCharset::Ascii).then_some(select));
        }
    }
}
