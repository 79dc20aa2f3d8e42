//! What is on the terminal: the program, with a line of boxlink's over its top row, or else a page of boxlink's.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use boxlink::approvals::{Approvals, Request};
use boxlink::{BoxName, Client, Size, printable};
use boxlink_terminal::Screen;
use boxlink_terminal::keys::Key;

use super::page::{Outcome, Page};
use crate::cli::approvals::ring;

const SHOW: Key = Key::Ctrl(']');

const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

/// How long notes are pointed to, if the user does not look.
const NOTES_TIME: Duration = Duration::from_secs(20);

/// Enough for a window that grows to be filled as the terminal fills it.
const HISTORY: usize = 200;

pub struct View {
    client: Client,
    name: BoxName,
    size: Size,
    screen: Screen,
    /// The box's requests, with those whose callers wait first.
    requests: Vec<Request>,
    /// With when they stop being pointed to.
    notes: Option<(Vec<String>, Instant)>,
    page: Option<Page>,
    /// The line that is over the top row now.
    banner: Option<String>,
    /// Whether the terminal still shows what a lost attachment left.
    is_stale: bool,
    unwritten: String,
}

impl View {
    pub fn new(client: Client, name: BoxName, notes: Vec<String>, size: Size) -> Self {
        Self {
            client,
            name,
            size,
            screen: Screen::new(size, HISTORY),
            requests: Vec::new(),
            notes: (!notes.is_empty()).then(|| (notes, Instant::now() + NOTES_TIME)),
            page: None,
            banner: None,
            is_stale: false,
            // What the shell has printed goes into the terminal's history, so that rows are where the copy has them.
            unwritten: format!(
                "{SAVE_TITLE}{}\x1b[H\x1b[J",
                "\n".repeat(usize::from(size.rows).saturating_sub(1))
            ),
        }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn shows_page(&self) -> bool {
        self.page.is_some()
    }

    /// How long until what is shown changes by itself.
    pub fn next_change(&self) -> Option<Duration> {
        let (_, until) = self.notes.as_ref()?;
        Some(until.saturating_duration_since(Instant::now()) + Duration::from_millis(1))
    }

    /// The next output is a snapshot, which takes the place of all that is shown.
    pub fn start_again(&mut self) {
        self.is_stale = true;
    }

    pub fn show_output(&mut self, output: &[u8]) {
        self.uncover();
        if std::mem::take(&mut self.is_stale) {
            let old = std::mem::replace(&mut self.screen, Screen::new(self.size, HISTORY));
            self.unwritten += &old.clear();
        }
        self.unwritten += self.screen.feed(output);
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.screen.resize(size);
        match &mut self.page {
            Some(page) => self.unwritten += &page.draw(size),
            None if self.banner.take().is_some() => self.unwritten += &self.screen.repaint(),
            None => {}
        }
    }

    pub fn show_queue(&mut self, queue: Approvals) {
        let mut requests: Vec<_> =
            queue.requests.into_iter().filter(|request| request.box_name == self.name).collect();
        requests.sort_by_key(|request| !request.waiting);
        let new = requests.iter().filter(|request| self.requests.iter().all(|known| known.id != request.id));
        self.unwritten.extend(new.take(1).map(ring));
        self.requests = requests;
        // The page stays, so that a key that was meant for it does not go to the program.
        if let Some(page) = self.page.as_mut().filter(|page| {
            page.request().is_some_and(|id| self.requests.iter().all(|listed| listed.id != id))
        }) {
            *page = Page::of_notes(vec!["That request was answered elsewhere, or it ran out.".into()]);
            self.unwritten += &page.draw(self.size);
        }
    }

    /// Returns whether the input was boxlink's. `is_alone` is whether it arrived by itself, as a key that is pressed does.
    pub fn take_key(&mut self, key: Option<Key>, is_alone: bool) -> bool {
        let Some(page) = &mut self.page else {
            let opens = key == Some(SHOW) && self.wanted_banner().is_some();
            if opens {
                self.uncover();
                self.unwritten += &self.screen.suspend();
                self.turn_to(0);
            }
            return opens;
        };
        let index = page.request().and_then(|id| self.requests.iter().position(|request| request.id == id));
        match page.take_key(key, is_alone) {
            Outcome::Ignored => {}
            Outcome::Moved => self.unwritten += &page.draw(self.size),
            Outcome::Next => self.turn_to(index.map_or(0, |index| index + 1)),
            Outcome::Closed => self.close_page(),
            Outcome::Answered(id, answer) => {
                self.requests.retain(|request| request.id != id);
                match self.client.answer(&id, answer) {
                    Ok(()) => self.close_page(),
                    Err(error) => {
                        self.unwritten +=
                            &self.page.insert(Page::of_notes(vec![error.to_string()])).draw(self.size)
                    }
                }
            }
        }
        true
    }

    /// Shows a request, or else the notes.
    fn turn_to(&mut self, index: usize) {
        let page = match self.requests.get(index).or(self.requests.first()) {
            Some(request) => Page::of_request(request, self.requests.len() - 1),
            None => match self.notes.take() {
                Some((notes, _)) => Page::of_notes(notes),
                None => return self.close_page(),
            },
        };
        self.unwritten += &self.page.insert(page).draw(self.size);
    }

    fn close_page(&mut self) {
        self.page = None;
        self.unwritten += &self.screen.resume();
    }

    fn wanted_banner(&self) -> Option<String> {
        let (first, more) = match (&self.requests[..], &self.notes) {
            ([first, more @ ..], _) => (format!("answers: {}", first.action), more.len()),
            (_, Some((notes, _))) => (format!("shows: {}", printable(notes.first()?)), notes.len() - 1),
            _ => return None,
        };
        let (width, more) = (
            usize::from(self.size.columns).saturating_sub(1),
            if more > 0 { format!(" (+{more})") } else { String::new() },
        );
        let text = format!(" boxlink{more} | Ctrl-] {first}");
        Some(format!(
            "\x1b[1;7;33m{}\x1b[m",
            console::pad_str(&text, width, console::Alignment::Left, Some("..."))
        ))
    }

    fn uncover(&mut self) {
        if self.banner.take().is_some() {
            self.unwritten += &self.screen.uncover_top_row();
        }
    }

    /// Brings the top row up to date, and writes everything in one piece.
    pub fn flush(&mut self) -> io::Result<()> {
        self.notes.take_if(|(_, until)| *until <= Instant::now());
        let wanted = self.wanted_banner().filter(|_| self.page.is_none());
        if wanted != self.banner {
            self.uncover();
            self.unwritten.extend(wanted.as_ref().map(|line| self.screen.cover_top_row(line)));
            self.banner = wanted;
        }
        write(&std::mem::take(&mut self.unwritten))
    }

    /// Gives the terminal back as the shell had it.
    pub fn leave(mut self) -> io::Result<()> {
        self.uncover();
        if self.shows_page() {
            self.close_page();
        }
        write(&(self.unwritten + &self.screen.leave() + RESTORE_TITLE))
    }
}

/// Without stdout's buffer, which would cut it at the last line's end.
fn write(text: &str) -> io::Result<()> {
    struct Unbuffered;
    impl Write for Unbuffered {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(nix::unistd::write(io::stdout(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    Unbuffered.write_all(text.as_bytes())
}
