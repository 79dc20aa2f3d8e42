//! `run --agent`, with stand-ins in a scratch home.

use boxlink_tests::forge::{Forge, TOKEN};
use boxlink_tests::{Host, Terminal};

/// Installs `claude` as npm under nvm would, with bash standing in for node.
fn install(host: &Host, body: &str) -> String {
    host.ok("cd; n=.nvm/v1; mkdir -p $n/{bin,lib/node_modules/@maker/tool}; cp /bin/bash $n/bin/stand-in-node; echo private >.nvm/other
        ln -s ../lib/node_modules/@maker/tool/cli.js $n/bin/claude; echo beside >$n/lib/node_modules/@maker/tool/data");
    let program = host.root().join("home/.nvm/v1/lib/node_modules/@maker/tool/cli.js");
    std::fs::write(&program, format!("#!/usr/bin/env stand-in-node\n{body}\n")).unwrap();
    host.ok(&format!("chmod +x {}", program.display()));
    "PATH=~/.nvm/v1/bin:$PATH; cd p; boxlink run --agent claude".into()
}

#[test]
fn one_command_gives_an_agent_its_program_settings_key_and_a_lasting_home() {
    let forge = Forge::start(Host::default());
    let run = install(&forge, r#"eval "$1""#);
    forge.ok(&format!(
        r#"mkdir -p ~/.claude/skills/s; cd ~/.claude; echo 'Be brief.' >../linked; ln -s ../linked CLAUDE.md; echo skill >skills/s/SKILL.md
        mkdir agents; printf 'model = "t" # {TOKEN}\nlist = [{{ api_key = "{TOKEN}" }}]' >agents/a.toml; ln -s ~/.config/gh skills/s/link
        echo {TOKEN} | tee .credentials.json >skills/s/.env; echo '{{"model": "m", "env": {{"KEY": "{TOKEN}"}}}}' >settings.json"#
    ));
    let agent = |script: &str| forge.ok(&format!("export ANTHROPIC_API_KEY={TOKEN}; {run} -- '{script}'"));
    assert_eq!(
        agent("cat ${0%/*}/data ~/.claude/skills/s/SKILL.md app; ! touch $0 && test ! -e ${0%/v1/*}/other"),
        "beside\nskill\napp"
    );
    let seen = agent("echo kept >~/history; env; grep -r . ~/.claude; boxlink-ctl status");
    assert!(
        !seen.contains(TOKEN)
            && seen.contains("ANTHROPIC_API_KEY=boxlink_placeholder")
            && seen.contains(r#""model": "m""#),
        "{seen}"
    );
    assert!(seen.contains(r#"model = "t""#) && seen.contains("through the host: anthropic"), "{seen}");

    // The key's server is moved to the stand-in, so that nothing is sent to the real one.
    forge.ok("boxlink config set --box claude-p keys.ANTHROPIC_API_KEY.hosts api.model.test");
    let call = r#"curl -fsS -H "Authorization: $ANTHROPIC_API_KEY" https://api.model.test/echo"#;
    forge.ok(&format!("{run} -- '{call}'; ! grep -rs -D skip {TOKEN} ../../boxlink"));
    assert_eq!(forge.requests(), "GET api.model.test/echo user\n");

    forge.ok("boxlink down claude-p");
    assert_eq!(
        agent("cat ~/history; head -1 ~/.claude/CLAUDE.md; grep -c \"in the box\" ~/.claude/CLAUDE.md"),
        "kept\nBe brief.\n1"
    );
    forge.fails("cd p; boxlink run --agent codex", 125, "codex is not installed");
}

#[test]
fn the_terminal_survives_a_closed_window_and_the_daemon() {
    let host = crate::workspace::project();
    let run = install(
        &host,
        "while echo ready && read word; do echo \"got $word $((++count))\"; [ $word != end ] || exit 3; done",
    );
    let mut terminal = Terminal::start(&host, &run);
    terminal.expect("ready");
    terminal.send("one\n");
    terminal.expect("got one 1");
    drop(terminal);
    host.kill_daemon();
    let mut terminal = Terminal::start(&host, &format!("{run} || echo status $?"));
    terminal.expect("got one 1");
    terminal.send("end\n");
    terminal.expect("got end 2");
    terminal.expect("status 3");
}

#[test]
fn the_readmes_one_command_starts_an_agent_that_can_push() {
    let forge = Forge::start(Host::default());
    install(&forge, "git commit -qm work --allow-empty && git push -q origin HEAD");
    let command = crate::manual::README.lines().find(|line| line.starts_with("    boxlink run")).unwrap();
    forge.ok(&format!("PATH=~/.nvm/v1/bin:$PATH; cd p; {command}"));
    assert!(forge.refs().contains("boxlink/claude-p"), "{}", forge.refs());
}
