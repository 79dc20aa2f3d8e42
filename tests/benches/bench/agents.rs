//! What boxlink adds to a coding agent: to its start, to each key and to each event that the model streams.

use std::time::Duration;

use boxlink_tests::agents::Agents;
use boxlink_tests::{Terminal, rig};

use crate::race::{Race, is_wanted};
use crate::report::figure;

const START: &str = "agent: `claude --version` in a box that exists";
const START_LARGE: &str = "agent: the same, with a real node_modules as a plugin and a 2 MB .claude.json";
const FIRST_START: &str = "agent: the same, in a new box";
const ECHO: &str = "agent: a key's echo";
const EVENT: &str = "agent: time added to a streamed event";

/// Prints how many milliseconds the median event of the model's stream took to arrive.
const LISTEN: &str = r#"
import json, os, statistics, time, urllib.request as http
lines = http.urlopen(http.Request("https://api.anthropic.com/clock", headers={"X-Api-Key": os.environ["ANTHROPIC_API_KEY"]}))
print(statistics.median(time.time_ns() - json.loads(line[5:])["sent"] for line in lines if line.strip()) / 1e6)
"#;

/// This leaves the thread in the forge's network.
pub fn all() {
    if ![START, START_LARGE, FIRST_START, ECHO, EVENT].into_iter().any(is_wanted) {
        return;
    }
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY"]);
    let run = "cd p; boxlink run --agent claude --name b --github push -- --version >/dev/null 2>&1";
    let start = |title, rounds| {
        agents.ok(&format!("sleep 0.1; {run}"));
        Race::new(&agents, title, rounds)
            .script("in a box", run)
            .script("the host", "claude --version >/dev/null")
    };
    start(START, 21).adds_under(Duration::from_millis(100), "the host").run();

    let history = format!(
        r#"{{"history": [{}0]}}"#,
        r#"{"display": "an earlier prompt", "pastedContents": {}},"#.repeat(40_000)
    );
    agents.write_in_home(".claude.json", &history);
    agents.ok(&format!(
        "mkdir -p ~/.claude/plugins; cp -r {}/node_modules ~/.claude/plugins",
        rig("bench").display()
    ));
    start(START_LARGE, 21).adds_under(Duration::from_millis(100), "the host").run();
    start(FIRST_START, 3).before("boxlink rm -f b").run();

    agents.ok(&format!(
        "rm -r ~/.claude; {run}; printf '[agents.echo]\\nprogram = \"sh\"\\n' >>../../boxlink/config.toml"
    ));
    let echo = "-c 'stty raw -echo; printf ready; exec cat'";
    let [mut boxed, mut tmux, mut direct] = [
        format!("cd p; boxlink run --agent echo -- {echo}"),
        format!("tmux -S tmux -f /dev/null new sh {echo} \\; set status off \\; set destroy-unattached"),
        format!("sh {echo}"),
    ]
    .map(|script| Terminal::start(&agents, &script));
    [&mut boxed, &mut tmux, &mut direct].into_iter().for_each(|terminal| terminal.expect("ready"));
    Race::new(&agents, ECHO, 2000)
        .call("in a box", || boxed.round_trip("a"))
        .call("tmux", || tmux.round_trip("a"))
        .call("a bare terminal", || direct.round_trip("a"))
        .adds_under(Duration::from_millis(1), "a bare terminal")
        .run();

    if is_wanted(EVENT) {
        std::fs::write(agents.path("listen.py"), LISTEN).unwrap();
        let delay = |python: &str| agents.ok(&format!("{python} - <listen.py")).parse::<f64>().unwrap();
        figure(EVENT, delay("X -i b /usr/bin/python3") - delay("/usr/bin/python3"), "ms", Some(1.0));
    }
}
