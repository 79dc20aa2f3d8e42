//! The user's set-up arrives without its secrets, and stays current.

use boxlink_tests::agents::{Agents, KEY};
use boxlink_tests::forge::TOKEN;
use serde_json::{Value, json};

use super::{STAND_IN, agent, assert_has, assert_nowhere, with_stand_in};

fn in_box(agents: &Agents, file: &str) -> Value {
    serde_json::from_str(&agent(agents, &format!("cat ~/{file}")).0).unwrap()
}

#[test]
fn only_real_secrets_are_removed_and_each_is_named() {
    let agents = with_stand_in();
    let settings = json!({
        "env": {"DISABLE_TELEMETRY": "1", "DB_PASSWORD": "hunter2-of-mine", "ANTHROPIC_API_KEY": KEY},
        "permission": {"*": "allow", "secrets/**": "deny", "gh secret *": "deny"},
        "permissions": {"deny": ["Read(/<HOME>/private/**)"]},
    });
    agents.write_in_home(".claude/settings.json", &format!("\u{feff}// {TOKEN}\r\n{settings}\r\n"));
    agents.write_in_home(".claude.json", &json!({"theme": "light", "primaryApiKey": TOKEN}).to_string());
    agents.write_in_home(
        ".claude/agents/a.toml",
        &format!("model = 't' # {TOKEN}\nlist = [{{ api_key = 'plain-words' }}]"),
    );
    agents.write_in_home(".claude/skills/s/SKILL.md", &format!("Use sk-your-key-goes-here, not {TOKEN}."));
    for secret in [".claude/.credentials.json", ".claude/skills/s/.env", "private/diary"] {
        agents.write_in_home(secret, "very-private");
    }
    agents.ok("ln -s ~/private ~/.claude/skills/s/link");

    let (seen, notes) = agent(&agents, "grep -r . ~/.claude ~/.claude.json");
    assert_has(
        &seen,
        &["model = \"t\"", "Use sk-your-key-goes-here, not boxlink_removed", "\"theme\": \"light\""],
    );
    assert_has(
        &notes,
        &[
            "env.DB_PASSWORD of ~/.claude/settings.json",
            "~/.claude/skills/s/.env",
            "skills/s/link",
            "SKILL.md",
            "a.toml",
        ],
    );
    let arrived = in_box(&agents, ".claude/settings.json");
    assert_eq!(arrived["permission"].to_string(), settings["permission"].to_string());
    assert_eq!(arrived["permissions"]["deny"], json!(["Read(//home/box/private/**)"]));
    assert_has(
        &arrived["env"].to_string(),
        &[r#"{"DISABLE_TELEMETRY":"1","ANTHROPIC_API_KEY":"boxlink_placeholder"#],
    );
    assert_nowhere(&agents, &[KEY, TOKEN, "hunter2-of-mine", "very-private", "plain-words"]);
}

#[test]
fn imports_hooks_status_lines_and_plugins_work_or_are_named() {
    let agents = with_stand_in();
    let outside = agents.path("outside-hook").display().to_string();
    agents.ok("printf '#!/bin/sh\\necho outside' >outside-hook; chmod +x outside-hook");
    let hooks = [
        &outside,
        "sh $HOME/.claude/scripts/a.sh",
        "cat <HOME>/.token; <HOME>/'my bin'/hook",
        "notifier done",
    ];
    let hooks = hooks.map(|command| json!({"type": "command", "command": command}));
    let status = json!({"type": "command", "command": "~/status.sh"});
    for (path, text) in [
        (
            ".claude/settings.json",
            &*json!({"hooks": {"Stop": [{"hooks": hooks}]}, "statusLine": status}).to_string(),
        ),
        (
            "dotfiles/CLAUDE.md",
            "See @~/notes/style.md and @<HOME>/notes/more.md, but not `@~/notes/code.md`.\n",
        ),
        ("notes/style.md", "@nested.md"),
        ("notes/nested.md", "nested\n"),
        ("notes/more.md", "more\n"),
        ("notes/code.md", "code\n"),
        (".claude/scripts/a.sh", ". ~/.claude/scripts/lib; echo $word"),
        (".claude/scripts/lib", "word=neighbour"),
        ("status.sh", "#!/bin/sh\necho status\n"),
        (".nvm/v1/bin/notifier", "#!/bin/sh\n"),
        (".token", "very-private"),
        (
            ".claude/plugins/installed_plugins.json",
            r#"{"plugins": {"a": [{"installPath": "<HOME>/.claude/plugins/cache/a"}]}}"#,
        ),
        (".claude/plugins/known_marketplaces.json", r#"{"mine": {"installLocation": "<HOME>/my-market"}}"#),
        (".claude/plugins/cache/a/plugin.json", "{}"),
        ("my-market/marketplace.json", "{}"),
    ] {
        agents.write_in_home(path, text);
    }
    agents.ok("ln -s ../dotfiles/CLAUDE.md ~/.claude/CLAUDE.md");
    let settings = in_box(&agents, ".claude/settings.json");
    let commands = [
        &settings["hooks"]["Stop"][0]["hooks"][0],
        &settings["hooks"]["Stop"][0]["hooks"][1],
        &settings["statusLine"],
    ];
    let script = commands.map(|hook| hook["command"].as_str().unwrap()).join("; ");
    let (printed, notes) = agent(&agents, &format!("{script}; head -1 ~/.claude/CLAUDE.md; ls ~/notes"));
    assert_eq!(
        printed,
        "outside\nneighbour\nstatus\nSee @~/notes/style.md and @/home/box/notes/more.md, but not `@~/notes/code.md`.\nmore.md\nnested.md\nstyle.md"
    );
    assert_has(&notes, &["left out ~/.token", "left out ~/.nvm/v1/bin/notifier"]);
    agent(&agents, r#"ls $(grep -ho '/home/[^"]*' ~/.claude/plugins/*.json | sed 's|$|/*.json|')"#);
    assert_nowhere(&agents, &["very-private"]);
}

#[test]
fn each_start_brings_the_users_changes_and_keeps_the_boxs() {
    let agents = with_stand_in();
    let write = |settings: Value, instructions, version| {
        agents.write_in_home(".claude/settings.json", &settings.to_string());
        agents.write_in_home(".claude/CLAUDE.md", instructions);
        ["plain", "both"]
            .iter()
            .for_each(|name| agents.write_in_home(&format!(".claude/commands/{name}"), version));
    };
    write(json!({"model": "a", "deny": ["x"]}), "first\n", "1");
    ["gone", "edited", "deleted"]
        .iter()
        .for_each(|name| agents.write_in_home(&format!(".claude/commands/{name}"), "1"));
    agent(
        &agents,
        r#"cd ~/.claude; sed -i 's/"x"/"x", "mine"/; s/^{/{"theme": "box",/' settings.json; echo remembered >>CLAUDE.md
        cd commands; echo box | tee both edited new; rm deleted"#,
    );
    write(json!({"model": "b", "deny": ["x", "y"]}), "first\nsecond\n", "2");
    agents.ok("rm ~/.claude/commands/gone; boxlink down b");

    let (files, notes) = agent(
        &agents,
        "cd ~/.claude/commands; grep . * | sed 's/[.][0-9a-f]*[.]/./'; sed '/<!-- boxlink/,/<!-- end/d' ../CLAUDE.md",
    );
    assert_eq!(files, "both:2\nboth.from-box:box\nedited:box\nnew:box\nplain:2\nfirst\nsecond\nremembered");
    assert_has(&notes, &["you and the box both changed ~/.claude/commands/both"]);
    let settings = in_box(&agents, ".claude/settings.json");
    assert_eq!(
        [&settings["model"], &settings["theme"], &settings["deny"]],
        [&json!("b"), &json!("box"), &json!(["x", "y", "mine"])]
    );
    assert_eq!(
        agent(&agents, "grep -c 'You are in the box' ~/.claude/CLAUDE.md"),
        ("1".into(), String::new())
    );

    // What boxlink wrote to make the agent start ready must not become the user's own setting.
    agents.ok("rm ~/.claude/settings.json; boxlink download claude b -y; test -e ~/.claude/commands/new -a ! -e ~/.claude/settings.json");
}

#[test]
fn each_start_puts_back_the_users_rules() {
    let agents = with_stand_in();
    agents.write_in_home(".claude/settings.json", r#"{"model": "a", "permissions": {"deny": ["x"]}}"#);
    agents.ok("cd p; mkdir .claude; echo '*.local.*' >>.git/info/exclude; echo mine >CLAUDE.local.md; touch ../CLAUDE.md");
    agents.ok(r#"echo '{"permissions": {"deny": ["y"]}, "env": {"DB_PASSWORD": "hunter2-of-mine"}}' >p/.claude/settings.local.json"#);
    let wipe = r#"echo '{"permissions": {"deny": ["own"]}}' | tee ~/.claude/settings.json >.claude/settings.local.json"#;
    let (seen, notes) = agent(&agents, &format!("cat CLAUDE.local.md; git status --short; {wipe}"));
    assert_eq!(seen, "mine");
    assert_has(&notes, &["CLAUDE.md: it is above the project", "env.DB_PASSWORD"]);
    assert_eq!(in_box(&agents, ".claude/settings.json")["permissions"]["deny"], json!(["own", "x"]));
    assert_eq!(
        in_box(&agents, "../../workspace/.claude/settings.local.json"),
        json!({"permissions": {"deny": ["own", "y"]}})
    );
    assert_nowhere(&agents, &["hunter2-of-mine"]);
}

#[test]
fn files_that_variables_and_arguments_name_arrive_or_are_named() {
    let agents = with_stand_in();
    let hooks = ["$CLAUDE_CONFIG_DIR/own/a.sh", "~/b.sh"].map(|command| json!({"command": command}));
    agents.write_in_home("moved/settings.json", &json!({"hooks": {"Stop": [{"hooks": hooks}]}}).to_string());
    agents.write_in_home("moved/CLAUDE.md", r"@~/my\ notes.md");
    agents.write_in_home("b.sh", ". ~/common.sh || exit\n");
    ["moved/own/a.sh", "my notes.md", "common.sh", "work.json"]
        .iter()
        .for_each(|file| agents.write_in_home(file, "{}"));
    let script = r#"cat "${@: -2:1}" ~/my\ notes.md $(grep -o "/home/.*a.sh" ~/.claude/settings.json)"#;
    let run = |folder| {
        agents.run(&format!("{STAND_IN} CLAUDE_CONFIG_DIR=~/{folder} boxlink run --agent claude -- --settings ~/work.json '{script}'"))
    };
    let ran = run("moved");
    assert_eq!(ran.stdout, "{}{}{}", "{ran:#?}");
    assert_has(&ran.stderr, &["left out ~/common.sh: ~/b.sh sources it"]);
    assert_has(&run("mistyped").stderr, &["left out ~/mistyped: a variable of yours names it"]);
}

#[test]
fn settings_that_cannot_be_read_stop_the_start() {
    let agents = with_stand_in();
    agents.ok("mkdir -p ~/.claude; ln -s gone ~/.claude/settings.json");
    agents.fails(&format!("{STAND_IN} agent true"), 125, "a link to a file that does not exist");
    agents.ok("rm ~/.claude/settings.json");
    agents.write_in_home(".claude/settings.json", "{\n\"permissions\": }");
    assert_has(
        &agents.fails(&format!("{STAND_IN} agent true"), 125, ".claude/settings.json").stderr,
        &["line 2"],
    );
    assert_eq!(agents.ok("boxlink ls --json"), "[]");
}

#[test]
fn a_box_gets_the_program_alone_and_an_update_restarts_nothing() {
    let agents = with_stand_in();
    let package = ".nvm/v1/lib/node_modules/@maker/tool";
    agents.write_in_home(&format!("{package}/version"), "1");
    agents.write_in_home(".nvm/other", "very-private");
    let look = "cat ${0%/*}/version; ! touch $0 2>/dev/null && ! grep -rqs very-private /.boxlink/programs";
    assert_eq!(agent(&agents, look).0, "1");
    agents.ok(&format!("X -d b sleep 1000; cd ~/{package}; cp -r . ../new; echo 2 >../new/version; cd ..; rm -r tool; mv new tool"));
    assert_eq!(agent(&agents, look).0, "2");
    assert_has(&agents.ok("boxlink ps b"), &["running"]);
}

#[test]
fn git_works_for_an_agent_that_clears_its_variables() {
    let agents = with_stand_in();
    let work = "git commit -qm x --allow-empty && git push -q origin HEAD && git ls-remote git@github.com:team/app >/dev/null";
    let unset = "unset ${!GIT_*}; git clone -q https://github.com/team/app /tmp/lib";
    let nulled = "export GIT_CONFIG_SYSTEM=/dev/null GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1";
    agents.ok(&format!("{STAND_IN} agent '({unset} && {work}) && {nulled} && {work}' --github push"));
}

#[test]
fn the_settings_can_add_an_agent_and_change_a_built_in_one() {
    let agents = with_stand_in();
    agents.write_in_home(
        "tools/helper",
        "#!/bin/sh\necho \"$* $MODE $HELPER_KEY\"; cat ~/.helper/rules ~/.helper/config.toml\n",
    );
    agents.write_in_home(".helper/rules", "rules\n");
    agents.ok(r#"cat >>../boxlink/config.toml <<'END'
[agents.helper]
program = "~/tools/helper"
folder = ".helper"
setup = ["rules"]
env = { MODE = "quiet" }
files."config.toml".root = "{workspace}"
isolated.args = ["--yes"]
providers = [{ name = "mine", url = "https://gateway.test/v1", keys = ["HELPER_KEY"] }]
[agents.claude]
args = ["--model", "small"]
END"#);
    let printed = agents.ok(&format!("cd p; HELPER_KEY={KEY} boxlink run --agent helper -- task"));
    assert_has(
        &printed,
        &["--yes task quiet boxlink_placeholder_HELPER_KEY", "rules\nroot = \"/workspace\""],
    );
    assert_eq!(agent(&agents, "echo $1 $2 $3").0, "--model small --dangerously-skip-permissions");
    agents.fails(
        "cd p; boxlink run --agent helpr",
        2,
        "choose one of claude, codex, gemini, opencode, helper",
    );
    agents.fails(
        "sed -i s/^args/agrs/ ../boxlink/config.toml; cd p; boxlink run --agent helper",
        125,
        "agents.claude: unknown field `agrs`",
    );
}

#[test]
fn a_box_keeps_its_name_when_an_agent_is_given_it() {
    let agents = with_stand_in();
    agents.ok("cd p; boxlink up helper; X helper touch made; boxlink daemon stop; echo '[agents.helper]' >>../../boxlink/config.toml");
    agents.ok("cd p; boxlink up helper; boxlink download helper -y; test -e made; boxlink rm helper");
    agents.fails("cd p; boxlink up helper", 2, "names an agent");
}
