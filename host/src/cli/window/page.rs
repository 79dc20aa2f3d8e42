//! A whole screen of boxlink's own: a request to answer, or notes to read.

use std::time::Instant;

use boxlink::approvals::{Answer, Request};
use boxlink::{Size, printable};
use boxlink_terminal::keys::Key;
use console::{measure_text_width, strip_ansi_codes};

use crate::cli::approvals::{ANSWERS, READING_TIME, describe};

const NARROWEST: usize = 30;

pub struct Page {
    /// The id of the request, and how many others there are.
    request: Option<(String, usize)>,
    text: String,
    /// The first row that is shown, and how many fit.
    top: usize,
    height: usize,
    /// Nothing is allowed until all of it has been on the screen.
    was_seen_whole: bool,
    /// When it appeared, or last got input that it had no use for.
    quiet_since: Instant,
}

pub enum Outcome {
    Ignored,
    Moved,
    Next,
    Closed,
    Answered(String, Answer),
}

/// Breaks at a space where that wastes little. Nothing is dropped.
fn wrapped(text: &str, width: usize) -> Vec<&str> {
    let mut rows = Vec::new();
    for mut line in text.lines() {
        loop {
            let mut used = 0;
            let overflows = |(_, c): &(usize, char)| {
                used += measure_text_width(c.encode_utf8(&mut [0; 4]));
                used > width
            };
            let Some((end, _)) = line.char_indices().find(overflows).filter(|(end, _)| *end > 0) else {
                break;
            };
            let (row, rest) = line.split_at(
                line[..end].rfind(' ').filter(|space| *space > end / 2).map_or(end, |space| space + 1),
            );
            rows.push(row);
            line = rest;
        }
        rows.push(line);
    }
    rows
}

impl Page {
    fn new(request: Option<(String, usize)>, text: String) -> Self {
        Self { request, text, top: 0, height: 1, was_seen_whole: false, quiet_since: Instant::now() }
    }

    pub fn of_request(request: &Request, others: usize) -> Self {
        let text = format!(
            "{}  h, b and p allow it to: {}.",
            strip_ansi_codes(&describe(request)),
            request.covers.join("; ")
        );
        Self::new(Some((request.id.clone(), others)), text)
    }

    pub fn of_notes(notes: Vec<String>) -> Self {
        Self::new(None, notes.iter().map(|note| format!("{}\n", printable(note))).collect())
    }

    pub fn request(&self) -> Option<&str> {
        self.request.as_ref().map(|(id, _)| id.as_str())
    }

    fn keys(&self, has_more: bool) -> String {
        let offered = |(_, answer): &&(char, Answer)| {
            self.request.is_some() && (self.was_seen_whole || *answer == Answer::Deny)
        };
        let answers = ANSWERS.iter().filter(offered).map(|(letter, answer)| format!("[{letter}] {answer}"));
        let next = self
            .request
            .as_ref()
            .filter(|(_, others)| *others > 0)
            .map(|(_, others)| format!("[Tab] next of {others} more"));
        let keys = has_more.then(|| "[Space] read on".to_owned()).into_iter().chain(answers).chain(next);
        keys.chain(["[Esc] back".into()])
            .map(|key| key.replace(' ', "\u{a0}"))
            .collect::<Vec<_>>()
            .join("   ")
    }

    pub fn draw(&mut self, size: Size) -> String {
        let (width, screen_rows) = (usize::from(size.columns).saturating_sub(1), usize::from(size.rows));
        let was_seen_whole = std::mem::replace(&mut self.was_seen_whole, true);
        // Room for the title, a blank row and the longest list of keys.
        self.height = screen_rows.saturating_sub(2 + wrapped(&self.keys(true), width).len());
        if self.height == 0 || width < NARROWEST {
            self.was_seen_whole = false;
            return "\x1b[H\x1b[JThe window is too small. Esc goes back.".into();
        }
        let rows = wrapped(&self.text, width);
        self.top = self.top.min(rows.len().saturating_sub(self.height));
        let has_more = self.top + self.height < rows.len();
        self.was_seen_whole = was_seen_whole || !has_more;
        let keys = self.keys(has_more);
        let shown = rows[self.top..].iter().take(self.height).copied().collect::<Vec<_>>().join("\r\n");
        let keys = wrapped(&keys, width).join("\r\n").replace('\u{a0}', " ");
        format!("\x1b[H\x1b[J\x1b[1;7;33m boxlink \x1b[m\r\n{shown}\r\n\r\n\x1b[1m{keys}\x1b[m")
    }

    pub fn take_key(&mut self, key: Option<Key>, is_alone: bool) -> Outcome {
        let chosen =
            ANSWERS.iter().find(|(letter, _)| key == Some(Key::Char(*letter))).map(|(_, answer)| *answer);
        let is_meant = is_alone && self.quiet_since.elapsed() > READING_TIME;
        if let (Some(answer), Some(id)) = (chosen, self.request())
            && is_meant
            && (self.was_seen_whole || answer == Answer::Deny)
        {
            return Outcome::Answered(id.into(), answer);
        }
        self.top = match key {
            Some(Key::Escape | Key::Char('q') | Key::Ctrl('c')) => return Outcome::Closed,
            Some(Key::Ctrl('m')) if self.request.is_none() => return Outcome::Closed,
            Some(Key::Ctrl('i')) => return Outcome::Next,
            Some(Key::Char(' ') | Key::PageDown) => self.top + self.height,
            Some(Key::Down | Key::Char('j')) => self.top + 1,
            Some(Key::PageUp) => self.top.saturating_sub(self.height),
            Some(Key::Up | Key::Char('k')) => self.top.saturating_sub(1),
            _ => {
                // Text that is being typed or sent is no answer, whichever letters it has.
                self.quiet_since = Instant::now();
                return Outcome::Ignored;
            }
        };
        Outcome::Moved
    }
}
