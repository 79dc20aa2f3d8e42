//! A shell in tmux: a real terminal, which answers queries and says what it shows.

use crate::{Background, Host, in_time};

/// One window of 32 rows and 110 columns, with a server of its own.
#[derive(Debug)]
pub struct Tmux<'a> {
    host: &'a Host,
    socket: String,
    _server: Background,
}

impl<'a> Tmux<'a> {
    /// Starts bash in the project `p/`, and types `command`.
    pub fn start(host: &'a Host, command: &str) -> Self {
        let socket = format!("tmux-{}", fastrand::u32(..));
        let server = host.start(&format!("exec tmux -D -f /dev/null -S {socket}"));
        host.until(&format!("test -S {socket}"));
        let tmux = Self { host, socket, _server: server };
        let project = host.path("p").display().to_string();
        tmux.run(&["new-session", "-d", "-x110", "-y32", "-c", &project, "env PS1='shell$ ' bash --norc"]);
        tmux.expect("shell$");
        tmux.type_line(command);
        tmux
    }

    fn run(&self, words: &[&str]) -> String {
        let output = self.host.command("tmux").args(["-S", &self.socket]).args(words).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// The visible text.
    pub fn text(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    /// The same with the history above it, and wrapped rows joined.
    pub fn history(&self) -> String {
        self.run(&["capture-pane", "-pJS-"])
    }

    /// The terminal's modes.
    pub fn modes(&self) -> String {
        let flags = "alternate_on cursor_flag keypad_cursor_flag keypad_flag mouse_any_flag mouse_sgr_flag wrap_flag scroll_region_upper scroll_region_lower";
        self.run(&[
            "display",
            "-p",
            &flags.split(' ').map(|flag| format!("{flag}=#{{{flag}}} ")).collect::<String>(),
        ])
    }

    /// The text with its styles, the cursor and the modes.
    pub fn state(&self) -> String {
        [
            self.run(&["capture-pane", "-pe"]),
            self.run(&["display", "-p", "#{cursor_x},#{cursor_y}"]),
            self.modes(),
        ]
        .concat()
    }

    /// Waits until `text` is on the screen.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        assert!(in_time(|| self.text().contains(text)), "no {text:?} on\n{}", self.history());
    }

    /// Waits until `text` is not.
    #[track_caller]
    pub fn expect_gone(&self, text: &str) {
        assert!(in_time(|| !self.text().contains(text)), "{text:?} stays on\n{}", self.text());
    }

    /// Waits until [`Self::state`] is `state`.
    #[track_caller]
    pub fn expect_state(&self, state: &str) {
        in_time(|| self.state() == state);
        assert_eq!(self.state(), state);
    }

    /// Presses a key, as tmux names it.
    pub fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    /// Types text, or sends the bytes of a key.
    pub fn send(&self, text: &str) {
        self.run(&["send-keys", "-l", "--", text]);
    }

    /// Types a line, and Enter.
    pub fn type_line(&self, line: &str) {
        self.send(line);
        self.press("Enter");
    }

    /// Presses `key` at a reader's pace until the screen is as wanted. Agents and boxlink both ignore a key that comes in a rush.
    #[track_caller]
    pub fn press_until(&self, key: &str, done: impl Fn(&str) -> bool) {
        let pressed = in_time(|| {
            std::thread::sleep(std::time::Duration::from_millis(500));
            done(&self.text()) || {
                self.press(key);
                false
            }
        });
        assert!(pressed, "{key} did not help on\n{}", self.text());
    }

    /// Opens the request that the top row names, and gives this answer.
    #[track_caller]
    pub fn answer(&self, action: &str, key: &str) {
        self.expect(&format!("Ctrl-] answers: {action}"));
        self.press("C-]");
        self.expect("[y] once");
        self.press_until(key, |screen| !screen.contains("[y] once"));
    }

    /// Changes the window's size.
    pub fn resize(&self, rows: u16, columns: u16) {
        self.run(&["resize-window", "-y", &rows.to_string(), "-x", &columns.to_string()]);
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.host.command("tmux").args(["-S", &self.socket, "kill-server"]).status();
    }
}
