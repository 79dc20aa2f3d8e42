//! `run --agent`, with the real agents and with a stand-in that runs what it is told.

mod choices;
mod keys;
mod mcp;
mod real_agents;
mod setup;
mod tasks;
mod window;

use boxlink_tests::agents::Agents;

/// A host with a key, and with a `claude` of which `agent` runs a script in the box `b`.
///
/// It is installed as npm under nvm would, with bash standing in for node.
fn with_stand_in() -> Agents {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY"]);
    agents.write_in_home(
        ".nvm/v1/lib/node_modules/@maker/tool/cli.js",
        "#!/usr/bin/env stand-in-node\neval \"${@: -1}\"\n",
    );
    agents.ok("cd ~/.nvm/v1; mkdir bin; cp /bin/bash bin/stand-in-node; ln -s ../lib/node_modules/@maker/tool/cli.js bin/claude");
    agents
}

/// The start of a script that runs in the project, with that stand-in first on `PATH`.
const STAND_IN: &str =
    r#"PATH=~/.nvm/v1/bin:$PATH; cd p; agent() { boxlink run --agent claude --name b "${@:2}" -- "$1"; }; "#;

/// Runs `script` as the agent, and returns its stdout and what boxlink said.
#[track_caller]
fn agent(agents: &Agents, script: &str) -> (String, String) {
    let ran = agents.run(&format!("{STAND_IN} agent '{}'", script.replace('\'', r"'\''")));
    assert_eq!(ran.code, Some(0), "{script}\n{ran:#?}");
    (ran.stdout, ran.stderr)
}

#[track_caller]
fn assert_has(text: &str, wanted: &[&str]) {
    let missing: Vec<_> = wanted.iter().filter(|part| !text.contains(**part)).collect();
    assert!(missing.is_empty(), "no {missing:?} in\n{text:.6000}");
}

/// Fails if any box's files or processes, or the daemon's files, hold one of these.
#[track_caller]
fn assert_nowhere(agents: &Agents, secrets: &[&str]) {
    let patterns: String = secrets.iter().map(|secret| format!("-e {secret} ")).collect();
    let each = "for box in $(boxlink ls | awk 'NR > 1 { print $1 }'); do X $box sh -c 'cat /proc/[0-9]*/environ; :'; done";
    agents.ok(&format!("{each} >environments; grep -aq BOXLINK_GUEST environments"));
    let found =
        agents.run(&format!("grep -rals -D skip --exclude-dir=programs {patterns} environments ../boxlink"));
    assert_eq!(found.stdout, "");
}
