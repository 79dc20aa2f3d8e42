//! One terminal is enough: requests, detaching and rejoining.

use boxlink_tests::agents::Agents;
use boxlink_tests::{Terminal, Tmux, eventually};

use super::{STAND_IN, assert_has, with_stand_in};

/// Draws a screen with styles, a scroll region and the mouse on, and saves all that it is sent.
const DRAW: &str = r"stty raw -echo; printf '\033[?1002h\033[?1006h\033[?2004h\033[?1h\033=\033[H\033[1;38;2;1;2;3mtop 界 row\033[m\r\n\033[4;44minput\033[m box\033[3;20r\033[5;7H\033[31m'; exec cat >/tmp/typed";

const PUSH: &str = "exec boxlink exec b git push -q origin HEAD:main 2>pushed";

fn rejoin() -> String {
    "clear; PATH=~/.nvm/v1/bin:$PATH boxlink run --agent claude --name b --github push".into()
}

fn start<'a>(agents: &'a Agents, script: &str) -> Tmux<'a> {
    agents.write_in_home("script", script);
    Tmux::start(agents, &format!("{} -- \"$(cat ~/script)\"", rejoin()))
}

fn commit(agents: &Agents) {
    agents.ok("X b git commit -qm work --allow-empty");
}

#[test]
fn a_request_is_shown_and_answered_and_the_screen_is_put_back_exactly() {
    let agents = with_stand_in();
    for enter in ["", r"printf '\033[?1049h';"] {
        agents.ok("boxlink rm -f b; git -C p pull -q");
        let tmux = start(&agents, &format!("{enter} {DRAW}"));
        tmux.expect("input box");
        commit(&agents);
        let before = tmux.state();
        let mut push = agents.start(PUSH);
        tmux.expect("Ctrl-] answers: push main");
        tmux.press("C-]");
        tmux.expect("no commit would be lost");
        tmux.press("Escape");
        tmux.expect("input box");
        tmux.answer("push main", "y");
        assert_eq!(push.wait(), Some(0));
        tmux.expect_state(&before);
        // With nothing waiting, the key is the program's.
        tmux.press("C-]");
        agents.until(r#"test "$(X b cat /tmp/typed)" = $'\x1d'"#);
    }
}

#[test]
fn a_request_is_allowed_only_once_all_of_it_has_been_shown() {
    let agents = with_stand_in();
    let tmux = start(&agents, DRAW);
    tmux.expect("input box");
    agents.ok("X b sh -c 'for n in $(seq 18); do git commit -qm $n --allow-empty; done'");
    tmux.resize(12, 60);
    let mut push = agents.start(PUSH);
    tmux.expect("Ctrl-] answers");
    tmux.press("C-]");
    tmux.expect("[Space] read on");
    std::thread::sleep(std::time::Duration::from_millis(600));
    tmux.press("y");
    assert!(!tmux.text().contains("[y]") && agents.ok("boxlink approvals").contains("wants to push"));
    tmux.press_until("Space", |screen| screen.contains("[y] once"));
    tmux.press_until("y", |screen| !screen.contains("[y] once"));
    assert_eq!(push.wait(), Some(0));
}

#[test]
fn nothing_that_the_box_prints_or_makes_the_terminal_send_can_answer() {
    let agents = with_stand_in();
    let tricks = r"\035y\005\033]0;\035y\007\033[21t\033]52;c;?\007\033P$qy\033\\\033]10;#000\007\033[?1$p";
    agents
        .write_in_home("script", &format!("stty raw -echo; printf 'begin{tricks}end'; exec cat >/tmp/typed"));
    let mut terminal =
        Terminal::start(&agents, &format!("{STAND_IN} agent \"$(cat ~/script)\" --github push"));
    terminal.expect("beginy\x1b]0;y\x07\x1b[?1$pend");
    commit(&agents);
    let mut push = agents.start(PUSH);
    terminal.expect("Ctrl-] answers");
    terminal.send("\x1d");
    terminal.expect("[y] once");
    // What a slow terminal would send for the queries that were let through, and a paste.
    for reply in ["\x1b[?1;2$y", "\x1b[0n", "\x1b]ly\x1b\\", "\x1b[Myyy", "\x1b[200~y\x1b[201~", "yy"] {
        std::thread::sleep(std::time::Duration::from_millis(450));
        terminal.send(reply);
    }
    std::thread::sleep(std::time::Duration::from_millis(450));
    assert_has(&agents.ok("boxlink approvals"), &["wants to push"]);
    terminal.send("n");
    assert_eq!(push.wait(), Some(1));
    assert_eq!(agents.ok("X b cat /tmp/typed"), "");
}

#[test]
fn rejoining_after_much_output_shows_the_screen_as_it_was() {
    let agents = with_stand_in();
    let (setup, rest) = DRAW.split_once("; exec").unwrap();
    let spin = r"head -c 1200000 /dev/zero | tr '\0' '\r'; printf '\033[9;1Hdone'";
    let tmux = start(&agents, &format!("seq 100; printf '\\033[2J'; {setup}; {spin}; exec{rest}"));
    tmux.expect("done");
    let before = tmux.state();
    drop(tmux);
    agents.kill_daemon();
    let tmux = Tmux::start(&agents, &rejoin());
    tmux.expect_state(&before);
    assert_has(&tmux.history(), &["1\n2\n3\n"]);
    tmux.send("typed");
    agents.until("X b grep typed /tmp/typed");
}

#[test]
fn leaving_puts_every_mode_back_and_says_how_to_return() {
    let agents = with_stand_in();
    let tmux = Tmux::start(&agents, "true");
    let plain = tmux.modes();
    agents.write_in_home("script", &format!(r"printf '\033[?1049h\033[?25l\033[?7l'; {DRAW}"));
    tmux.type_line(&format!("{} -- \"$(cat ~/script)\"", rejoin()));
    // Ctrl-\ as it is, under kitty's protocol and under xterm's; then Ctrl-Z in the first two.
    for key in ["\x1c", "\x1b[92;5u", "\x1b[27;5;92~", "\x1a", "\x1b[122;5u"] {
        tmux.expect("input box");
        tmux.send(key);
        tmux.expect("`boxlink run --agent claude --name b` rejoins it");
        assert_eq!(tmux.modes(), plain);
        tmux.type_line(&rejoin());
    }
    assert_eq!(agents.ok("X b cat /tmp/typed"), "");
}

#[test]
fn kittys_keyboard_flags_are_popped_on_leaving_and_pushed_on_rejoining() {
    let agents = with_stand_in();
    let script = r#"agent "printf '\033[>5uready'; read; exit 3"; boxlink run --agent claude --name b || echo status $?"#;
    let mut terminal = Terminal::start(&agents, &format!("{STAND_IN} {script}"));
    terminal.expect("\x1b[>5uready");
    terminal.send("\x1b[92;5u");
    ["\x1b[<1u", "rejoins it", "ready", "\x1b[>5u"].iter().for_each(|text| terminal.expect(text));
    terminal.send("\n");
    ["\x1b[<1u", "status 3"].iter().for_each(|text| terminal.expect(text));
}

#[test]
fn the_window_outlives_the_daemon_but_does_not_undo_down() {
    let agents = with_stand_in();
    let tmux = start(&agents, DRAW);
    tmux.expect("input box");
    let before = tmux.state();
    agents.ok("boxlink daemon stop");
    eventually("keys arrive again", || {
        tmux.send("x");
        agents.run("X b test -s /tmp/typed").code == Some(0)
    });
    tmux.expect_state(&before);
    commit(&agents);
    let _push = agents.start(PUSH);
    tmux.answer("push main", "n");
    agents.ok("boxlink down b");
    tmux.expect("shell$");
    assert_eq!(agents.json("boxlink ls --json")[0]["state"], "stopped");
}

#[test]
fn what_was_left_out_is_pointed_to_above_a_full_screen_agent() {
    let agents = with_stand_in();
    agents.write_in_home(".claude.json", r#"{"mcpServers": {"notes": {"command": "x"}}}"#);
    let tmux = start(&agents, &format!(r"printf '\033[?1049h'; {DRAW}"));
    tmux.expect("Ctrl-] shows: left out the MCP server notes");
    tmux.press("C-]");
    tmux.expect("[Esc] back");
    tmux.press("Escape");
    tmux.expect("top 界 row");
}

#[test]
fn a_second_window_takes_the_agent_over_and_a_tiny_one_allows_nothing() {
    let agents = with_stand_in();
    let first = start(&agents, DRAW);
    first.expect("input box");
    let second = Tmux::start(&agents, &rejoin());
    second.expect("input box");
    first.expect("rejoins it");

    commit(&agents);
    let _push = agents.start(PUSH);
    second.resize(4, 45);
    second.expect("Ctrl-]");
    second.press("C-]");
    second.expect("too small");
    (0..30).for_each(|_| second.press("Space"));
    std::thread::sleep(std::time::Duration::from_millis(600));
    second.press("y");
    second.resize(30, 100);
    second.expect("no commit would be lost");
    assert_has(&agents.ok("boxlink approvals"), &["wants to push"]);
}
