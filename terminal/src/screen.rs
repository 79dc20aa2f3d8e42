//! One program's screen, and the ways to draw it.

use std::fmt::Write as _;
use std::time::Duration;

use alacritty_terminal::Term;
use alacritty_terminal::event::VoidListener;
use alacritty_terminal::grid::{Dimensions, Grid};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::Config;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::{Processor, Timeout};
use boxlink_protocol::message::exec::Size;

use crate::filter::Filter;
use crate::modes::{Modes, ORIGIN};
use crate::paint::{PLAIN, Painter};

/// No screen is kept with more rows or columns.
const MAX_SIDE: u16 = 1000;

/// How many combining characters a cell keeps, and how many may arrive before cells are cut down to that.
const MAX_COMBINING: usize = 16;
const COMBINING_PER_SWEEP: usize = 16 << 10;

const CLEAR: &str = "\x1b[H\x1b[J";

struct Area(Size);

impl Dimensions for Area {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.0.rows.clamp(1, MAX_SIDE).into()
    }

    fn columns(&self) -> usize {
        self.0.columns.clamp(2, MAX_SIDE).into()
    }
}

/// Makes the emulator apply a synchronized update at once. Holding it back is for the terminal that shows it.
#[derive(Default)]
struct NoDelay;

impl Timeout for NoDelay {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

/// What a terminal would show for a program's output.
///
/// The methods that return escape sequences expect a terminal that has had all that [`Self::feed`] returned.
pub struct Screen {
    filter: Filter,
    processor: Processor<NoDelay>,
    term: Term<VoidListener>,
}

impl std::fmt::Debug for Screen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text())
    }
}

fn rows_of(grid: &Grid<Cell>) -> i32 {
    grid.bottommost_line().0 + 1
}

impl Screen {
    /// A blank screen that keeps `history` rows of what scrolls off it.
    pub fn new(size: Size, history: usize) -> Self {
        let config = Config { scrolling_history: history, ..Config::default() };
        let term = Term::new(config, &Area(size), VoidListener);
        Self { filter: Filter::default(), processor: Processor::new(), term }
    }

    fn modes(&self) -> &Modes {
        &self.filter.passed.modes
    }

    /// Takes a program's output, and returns the part of it that is safe to send to the user's terminal.
    pub fn feed(&mut self, output: &[u8]) -> &str {
        self.filter.pass(output);
        self.processor.advance(&mut self.term, self.filter.passed.text.as_bytes());
        if self.filter.passed.combining > COMBINING_PER_SWEEP {
            self.filter.passed.combining = 0;
            self.trim_combining();
        }
        &self.filter.passed.text
    }

    fn trim_combining(&mut self) {
        let grid = self.term.grid_mut();
        for line in 0..rows_of(grid) {
            for cell in &mut grid[Line(line)][..] {
                if cell.zerowidth().is_some_and(|marks| marks.len() > MAX_COMBINING) {
                    cell.extra = None;
                }
            }
        }
    }

    /// Follows the window.
    pub fn resize(&mut self, size: Size) {
        let (area, grid) = (Area(size), self.term.grid());
        if (area.screen_lines(), area.columns()) != (grid.screen_lines(), grid.columns()) {
            self.term.resize(area);
            self.filter.passed.modes.scroll_region = [0, 0];
        }
    }

    /// The visible rows, without styles.
    pub fn text(&self) -> String {
        let grid = self.term.grid();
        let row = |line| {
            let cells =
                grid[Line(line)][..].iter().filter(|cell| !cell.flags.contains(Flags::WIDE_CHAR_SPACER));
            cells.map(|cell| cell.c).collect::<String>().trim_end().to_owned() + "\n"
        };
        (0..rows_of(grid)).map(row).collect()
    }

    /// Makes a blank terminal of the same size, with its cursor at the top, show all of this screen.
    pub fn snapshot(&mut self, with_history: bool) -> String {
        let mut out = String::new();
        let paint_primary = |grid: &Grid<Cell>, out: &mut String| {
            Painter::new(out).rows(grid, if with_history { grid.topmost_line().0 } else { 0 }..rows_of(grid));
        };
        if self.modes().alternate {
            // The emulator shows only the active grid, and clears the alternate one on the way back to it.
            let alternate = self.term.grid().clone();
            self.term.swap_alt();
            let primary = self.term.grid();
            paint_primary(primary, &mut out);
            Painter::new(&mut out).cursor(primary, &primary.cursor, 0);
            self.modes().keyboards[0].set(&mut out);
            self.term.swap_alt();
            *self.term.grid_mut() = alternate;
            out.extend(["\x1b[?1049h", PLAIN]);
            self.paint_visible(&mut out);
        } else {
            paint_primary(self.term.grid(), &mut out);
        }
        out.extend(self.modes().title.iter().flat_map(|title| ["\x1b]2;", title, "\x07"]));
        self.resume_input(&mut out);
        self.resume_saved_cursor(&mut out);
        self.resume_drawing(&mut out);
        out
    }

    /// Row by row, since some terminals add a screen that is cleared whole to their history.
    fn erase_visible(&self, out: &mut String) {
        (1..=rows_of(self.term.grid())).for_each(|row| _ = write!(out, "\x1b[{row}H\x1b[2K"));
        *out += "\x1b[H";
    }

    fn paint_visible(&self, out: &mut String) {
        self.erase_visible(out);
        Painter::new(out).rows(self.term.grid(), 0..rows_of(self.term.grid()));
    }

    fn pause_drawing(&self, out: &mut String) {
        self.modes().write_drawing(false, out);
        *out += PLAIN;
    }

    fn resume_drawing(&self, out: &mut String) {
        let (grid, modes) = (self.term.grid(), self.modes());
        modes.write_drawing(true, out);
        let top = if modes.has_changed(ORIGIN) { modes.scroll_region[0].saturating_sub(1) } else { 0 };
        Painter::new(out).cursor(grid, &grid.cursor, top.into());
    }

    fn resume_saved_cursor(&self, out: &mut String) {
        let grid = self.term.grid();
        Painter::new(out).cursor(grid, &grid.saved_cursor, 0);
        out.extend(["\x1b7", PLAIN]);
    }

    fn pause_input(&self, out: &mut String) {
        self.modes().write_input(false, out);
        self.modes().keyboard().undo(out);
    }

    fn resume_input(&self, out: &mut String) {
        self.modes().write_input(true, out);
        self.modes().keyboard().set(out);
    }

    fn draw(&self, draw: impl FnOnce(&mut String)) -> String {
        let mut out = String::new();
        self.pause_drawing(&mut out);
        draw(&mut out);
        self.resume_drawing(&mut out);
        out
    }

    /// Draws the visible rows again, in case the terminal has laid them out differently.
    pub fn repaint(&self) -> String {
        self.draw(|out| self.paint_visible(out))
    }

    /// Draws `line` over the top row. It must fit, and leave the pen plain.
    pub fn cover_top_row(&self, line: &str) -> String {
        self.draw(|out| out.extend(["\x1b[H\x1b[2K", line]))
    }

    /// Undoes [`Self::cover_top_row`].
    pub fn uncover_top_row(&self) -> String {
        self.draw(|out| {
            *out += "\x1b[H\x1b[2K";
            let grid = self.term.grid();
            // With the next row, so that the terminal knows if one wraps into the other.
            Painter::new(out).rows(grid, 0..rows_of(grid).min(2));
        })
    }

    /// Gives the caller a blank screen on a terminal with no modes set.
    pub fn suspend(&self) -> String {
        let mut out = String::from("\x1b[?2026l");
        self.pause_input(&mut out);
        self.pause_drawing(&mut out);
        out.extend((!self.modes().alternate).then_some("\x1b[?1049h"));
        out + CLEAR
    }

    /// Undoes [`Self::suspend`], and whatever was drawn since.
    pub fn resume(&self) -> String {
        let mut out = String::from(PLAIN);
        out.extend((!self.modes().alternate).then_some("\x1b[?1049l"));
        self.paint_visible(&mut out);
        self.resume_input(&mut out);
        self.resume_saved_cursor(&mut out);
        self.resume_drawing(&mut out);
        out
    }

    /// Puts every mode back, and the cursor on a new row below what the program has left on the primary screen.
    pub fn leave(mut self) -> String {
        let out = self.undo_modes();
        let grid = self.term.grid();
        let last_used = (0..rows_of(grid)).rfind(|&line| !grid[Line(line)].is_clear());
        out + &last_used.map_or("\x1b[H".into(), |line| format!("\x1b[{}H\r\n", line + 1))
    }

    /// Puts every mode back, and leaves a blank screen for a snapshot.
    pub fn clear(mut self) -> String {
        let mut out = self.undo_modes();
        self.erase_visible(&mut out);
        out
    }

    fn undo_modes(&mut self) -> String {
        let mut out = String::from("\x1b[?2026l");
        self.pause_input(&mut out);
        self.modes().write_drawing(false, &mut out);
        if self.modes().alternate {
            self.term.swap_alt();
            out += "\x1b[?1049l";
            self.modes().keyboards[0].undo(&mut out);
        }
        out + PLAIN
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SIZE: Size = Size { rows: 5, columns: 8 };

    fn output() -> impl Strategy<Value = String> {
        let pieces = [
            "a",
            "bcd",
            "0123456789",
            "e\u{301}",
            "\r\n",
            "\n",
            "\x1b[2;3H",
            "\x1b[5;8H",
            "\x1b[A",
            "\x1b[K",
            "\x1bM",
            "\x1b[1;31m",
            "\x1b[4:3;58;5;9m",
            "\x1b[48;2;1;2;3m",
            "\x1b[9;94m",
            "\x1b[m",
            "\x1b[2;4r",
            "\x1b[r",
            "\x1b7",
            "\x1b8",
            "\x1b[?1049h",
            "\x1b[?1049l",
            "\x1b[?25l",
            "\x1b[?1002h\x1b[?1006h",
            "\x1b[?2004h",
            "\x1b[>5u",
            "\x1b[<u",
            "\x1b[>4;2m",
            "\x1b[3 q",
            "\x1b=",
            "\x1b(0",
            "\x1b(B",
            "\r界",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..30).prop_map(|all| all.concat())
    }

    fn showing(parts: &[&str]) -> Screen {
        let mut screen = Screen::new(SIZE, 100);
        parts.iter().for_each(|part| _ = screen.feed(part.as_bytes()));
        screen
    }

    /// All that a user or a program could notice, read from the emulator and not through the painter.
    fn state(screen: &Screen) -> impl PartialEq + std::fmt::Debug + use<> {
        let grid = screen.term.grid();
        let looks = |cell: &Cell| {
            let layout = Flags::WRAPLINE | Flags::WIDE_CHAR_SPACER;
            let marks = cell.zerowidth().unwrap_or_default().to_vec();
            (cell.c, marks, cell.fg, cell.bg, cell.flags - layout, cell.underline_color())
        };
        let cells: Vec<_> =
            (0..rows_of(grid)).flat_map(|line| grid[Line(line)][..].iter().map(looks)).collect();
        let mut modes = screen.modes().clone();
        // Programs undo their flags before they leave the alternate screen.
        modes.keyboards[1] = modes.keyboard().clone();
        (
            cells,
            grid.cursor.point,
            looks(&grid.cursor.template),
            grid.cursor.charsets,
            grid.saved_cursor.point,
            modes,
        )
    }

    proptest! {
        #[test]
        fn a_snapshot_makes_the_same_screen(output in output()) {
            let mut screen = showing(&[&output]);
            let before = state(&screen);
            prop_assert_eq!(state(&showing(&[&screen.snapshot(true)])), before);
        }

        #[test]
        fn what_is_drawn_over_a_program_leaves_no_trace(output in output()) {
            let screen = showing(&[&output]);
            let banner = showing(&[&output, &screen.cover_top_row("banner")]);
            prop_assert!(banner.text().starts_with("banner"));
            let uncovered = showing(&[&output, &screen.cover_top_row("banner"), &screen.uncover_top_row()]);
            prop_assert_eq!(state(&uncovered), state(&screen));

            let page = showing(&[&output, &screen.suspend(), "page"]);
            prop_assert_eq!(page.text(), "page\n\n\n\n\n");
            prop_assert_eq!(state(&showing(&[&output, &screen.suspend(), "page", &screen.resume()])), state(&screen));
        }

        #[test]
        fn leaving_undoes_every_mode(output in output()) {
            let mut left = showing(&[&output, &showing(&[&output]).leave()]).modes().clone();
            left.keyboards[1] = Default::default();
            prop_assert_eq!(left, Modes::default());
        }
    }

    #[test]
    fn a_snapshot_has_the_history_and_the_primary_screen_under_the_alternate() {
        let mut screen = showing(&["1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n7\x1b[?1049h\x1b[Hfull"]);
        let mut joined = showing(&[&screen.snapshot(true)]);
        assert_eq!((joined.text(), screen.text()), ("full\n\n\n\n\n".into(), "full\n\n\n\n\n".into()));
        joined.feed(b"\x1b[?1049l");
        joined.resize(Size { rows: 7, ..SIZE });
        assert_eq!(joined.text(), "1\n2\n3\n4\n5\n6\n7\n");
    }

    #[test]
    fn combining_characters_cannot_pile_up() {
        let screen = showing(&["a", &"\u{301}".repeat(2 * COMBINING_PER_SWEEP), "\u{301}\x1b[65535b"]);
        assert!(screen.repaint().len() < 1000);
    }
}
