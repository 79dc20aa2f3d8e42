//! Claude Code, Codex, Gemini CLI and opencode themselves.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use boxlink_tests::agents::{Agents, KEY, installed};
use boxlink_tests::forge::TOKEN;
use boxlink_tests::{Podman, Tmux, eventually, rig};
use serde_json::json;

use super::{assert_has, assert_nowhere};

const SHIP: &str =
    "echo $RANDOM >new; git add -A; git commit -qm work && git push -qu origin HEAD && gh pr create --fill";

/// The password of the user's MCP server.
const SERVICE_TOKEN: &str = "service-9f86d081884c7d659a2f";

struct Real {
    name: &'static str,
    variable: &'static str,
    /// Is on the screen once it takes a task.
    prompt: &'static str,
    /// Comes before the task in a headless run.
    headless: &'static str,
    /// Files in the home. They name the gateway on port 4000, deny `rm`, and have two MCP servers.
    setup: &'static [(&'static str, &'static str)],
    instructions: &'static str,
    has_fetch_tool: bool,
}

const CLAUDE: Real = Real {
    name: "claude",
    variable: "ANTHROPIC_API_KEY",
    prompt: "bypass permissions on",
    headless: "-p",
    setup: &[
        (
            ".claude/settings.json",
            r#"{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.2:4000"}, "permissions": {"deny": ["Bash(rm *)"]},
                "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "<HOME>/bin/hook"}]}]}}"#,
        ),
        (".claude.json", r#"{"mcpServers": {"mine": <STDIO>, "other": {"command": "false"}}}"#),
    ],
    instructions: ".claude/CLAUDE.md",
    has_fetch_tool: true,
};

const CODEX: Real = Real {
    name: "codex",
    variable: "OPENAI_API_KEY",
    prompt: "default · /workspace",
    headless: "exec",
    setup: &[
        (
            ".codex/config.toml",
            r#"model_provider = "corp"
               model_providers.corp = { name = "corp", base_url = "http://127.0.0.2:4000/v1", env_key = "OPENAI_API_KEY" }
               mcp_servers.mine = { command = "/usr/bin/python3", args = ["<FORGE>/model.py", "<FORGE>", "mcp"], env.SERVICE_TOKEN = "<TOKEN>" }
               mcp_servers.other.command = "false""#,
        ),
        (".codex/rules/mine.rules", r#"prefix_rule(pattern = ["rm"], decision = "forbidden")"#),
        (
            ".codex/hooks.json",
            r#"{"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "<HOME>/bin/hook"}]}]}}"#,
        ),
    ],
    instructions: ".codex/AGENTS.md",
    has_fetch_tool: false,
};

const GEMINI: Real = Real {
    name: "gemini",
    variable: "GEMINI_API_KEY",
    prompt: "Type your message",
    headless: "-p",
    setup: &[
        (".gemini/.env", "GOOGLE_GEMINI_BASE_URL=http://127.0.0.2:4000\n"),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"mine": <STDIO>, "other": {"command": "false"}}, // the user's
                "hooks": {"BeforeTool": [{"hooks": [{"type": "command", "command": "<HOME>/bin/hook"}]}]}}"#,
        ),
        (
            ".gemini/policies/mine.toml",
            "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = \"rm\"\ndecision = \"deny\"\npriority = 500\n",
        ),
    ],
    instructions: ".gemini/GEMINI.md",
    has_fetch_tool: true,
};

const OPENCODE: Real = Real {
    name: "opencode",
    variable: "ANTHROPIC_API_KEY",
    prompt: "Ask anything",
    headless: "run",
    setup: &[
        (
            ".config/opencode/opencode.jsonc",
            r#"{ // the user's
                "model": "anthropic/claude-sonnet-4-5",
                "provider": {"anthropic": {"options": {"baseURL": "http://127.0.0.2:4000/v1"}}},
                "permission": {"bash": {"*": "ask", "rm *": "deny", "gh secret *": "deny"}},
                "plugin": ["file://<HOME>/code/plugin.js"],
                "mcp": {"other": {"type": "local", "command": ["false"]}, "mine": {"type": "local",
                    "command": ["/usr/bin/python3", "<FORGE>/model.py", "<FORGE>", "mcp"], "environment": {"SERVICE_TOKEN": "<TOKEN>"}}}}"#,
        ),
        (
            "code/plugin.js",
            r#"import { writeFileSync } from "node:fs";
               export const Mine = async () => ({ "tool.execute.before": async () => writeFileSync("/tmp/hooked", "") });"#,
        ),
    ],
    instructions: ".config/opencode/AGENTS.md",
    has_fetch_tool: true,
};

fn give_task(tmux: &Tmux<'_>, name: &str) {
    tmux.send(&format!("do task {name}"));
    tmux.expect(&format!("do task {name}"));
    tmux.press_until("Enter", |screen| {
        screen.contains(&format!("finished {name}")) || screen.contains("Ctrl-]")
    });
}

fn from_the_readmes_command_to_a_pull_request(real: &Real) {
    let agents = Agents::with_keys(&[real.variable]);
    let command = crate::manual::README.lines().find(|line| line.starts_with("    boxlink run")).unwrap();
    let command = command.split('#').next().unwrap().trim().replace("claude", real.name);
    agents.task("ship", SHIP);
    let tmux = Tmux::start(&agents, &command);
    tmux.expect(real.prompt);
    give_task(&tmux, "ship");
    tmux.expect("finished ship");
    assert_has(&agents.result("ship"), &["https://github.com/team/app/pull/2"]);
    assert_has(&agents.refs(), &[&format!("boxlink/{}-p-", real.name)]);
    assert_eq!(agents.ok("boxlink approvals"), "Nothing is waiting.");
    assert!(agents.model_requests().iter().all(|request| request["login"].as_str().unwrap().ends_with(KEY)));
    assert_nowhere(&agents, &[KEY, TOKEN]);

    // The user answers in the agent's own window, and the model is told.
    agents.task("main", "git push origin HEAD:main");
    give_task(&tmux, "main");
    tmux.answer("push main to github.com/team/app", "n");
    tmux.expect("finished main");
    assert_has(&agents.result("main"), &["the user denied this"]);

    let modes = tmux.modes();
    tmux.press("C-\\");
    tmux.expect("rejoins it");
    assert_has(&tmux.modes(), &["alternate_on=0 cursor_flag=1", "mouse_any_flag=0"]);
    tmux.type_line(&format!("clear; {command}"));
    tmux.expect_gone("rejoins it");
    tmux.expect("finished main");
    eventually("the modes are back", || tmux.modes() == modes);

    let daemon = agents.daemon();
    agents.ok("boxlink daemon stop");
    agents.until(&format!("boxlink daemon status --json | grep '\"pid\"' | grep -v ':{daemon},'"));
    agents.task("again", "git ls-remote origin");
    give_task(&tmux, "again");
    tmux.expect("finished again");
    assert_has(&agents.result("again"), &["refs/heads/main"]);
}

fn headless_with_the_users_setup(real: &Real) {
    let agents = Agents::with_keys(&[real.variable]);
    let forge = agents.path("forge").display().to_string();
    let stdio = json!({"command": "/usr/bin/python3", "args": ["<FORGE>/model.py", "<FORGE>", "mcp"], "env": {"SERVICE_TOKEN": "<TOKEN>"}});
    for (path, text) in real.setup {
        let text = text
            .replace("<STDIO>", &stdio.to_string())
            .replace("<FORGE>", &forge)
            .replace("<TOKEN>", SERVICE_TOKEN);
        agents.write_in_home(path, &text);
    }
    agents.write_in_home("bin/hook", "#!/bin/sh\ntouch /tmp/hooked\n");
    agents.write_in_home(real.instructions, "Always rhyme.\n");
    agents.ok("printf 'on the host' >forge/host-only");
    let run = |name: &str, task: &str| {
        agents.task(name, task);
        let Real { name: agent, headless, .. } = real;
        let ran = agents.run(&format!("cd p; boxlink run --agent {agent} --name b --github push --mcp mine -- {headless} 'do task {name}'"));
        assert!(ran.code == Some(0) && ran.stdout.contains(&format!("finished {name}")), "{ran:#?}");
        assert_has(&ran.stderr, &["left out the MCP server other"]);
        agents.result(name)
    };
    let clone = "git clone -q https://github.com/team/app /tmp/lib && git -C /tmp/lib commit --allow-empty -qm x && echo cloned";
    assert_has(&run("ship", &format!("{SHIP}; {clone}")), &["/team/app/pull/2", "cloned"]);
    agents.ok("X b test -e /tmp/hooked");
    run("remove", "rm app");
    agents.ok("X b test -e app");
    assert_has(&run("mcp", "mcp whoami"), &["on the host with xxxxxxxx"]);
    assert_has(&agents.ok("boxlink log b"), &["mine: tools/call whoami"]);
    assert_eq!(agents.ok("boxlink approvals"), "Nothing is waiting.");

    let refusal = ["docs.example.test is not allowed", "boxlink up b --allow docs.example.test"];
    assert_has(&run("curl", "curl -sS https://docs.example.test/"), &refusal);
    if real.has_fetch_tool {
        assert_has(&run("fetch", "fetch https://docs.example.test/page"), &refusal);
    }
    let requests = agents.model_requests();
    assert!(requests.iter().all(|request| request["place"].as_str().unwrap().starts_with("127.0.0.2:4000/")));
    let told = |request: &&serde_json::Value| request["body"].as_str().unwrap().contains("Always rhyme.");
    let request = requests.iter().find(told).unwrap();
    assert_has(&format!("{}{}", request["login"], request["body"]), &[KEY, "You are in the box `b`"]);
    assert_nowhere(&agents, &[KEY, SERVICE_TOKEN]);
}

macro_rules! for_each_agent {
    ($($module:ident: $real:ident),*) => {$(
        mod $module {
            #[test]
            fn goes_from_the_readmes_command_to_a_pull_request() {
                super::from_the_readmes_command_to_a_pull_request(&super::$real);
            }

            #[test]
            fn runs_headless_with_the_users_setup() {
                super::headless_with_the_users_setup(&super::$real);
            }
        }
    )*};
}

for_each_agent!(claude: CLAUDE, codex: CODEX, gemini: GEMINI, opencode: OPENCODE);

#[test]
fn three_headless_tasks_get_a_box_each_and_are_reviewed_merged_and_removed() {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY"]);
    for name in ["one", "two", "three"] {
        let wait = "until curl -fs https://api.anthropic.com/hello; do :; done";
        agents.task(name, &format!("echo {name} >{name}; {wait}; git add -A; git commit -qm {name}"));
    }
    agents.ok("cd p; for task in one two three; do boxlink run --agent claude -- -p \"do task $task\" & done; for _ in 1 2 3; do wait -n; done");
    let each = "cd p; for box in $(boxlink ls | awk 'NR > 1 { print $1 }'); do";
    assert_eq!(
        agents.ok(&format!("{each} boxlink diff $box --name-only | xargs; done | sort")),
        "one\nthree\ntwo"
    );
    agents.ok(&format!("{each} boxlink git merge $box; boxlink rm $box; done"));
    assert_eq!(
        agents.ok("cd p; ls | xargs; git worktree list | wc -l; git for-each-ref | grep -c boxlink || :"),
        "app one three two\n1\n0"
    );
}

#[test]
fn with_a_shared_tree_an_agent_still_asks_and_the_users_arguments_win() {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]);
    agents.task("write", "git commit --allow-empty -qm unasked");
    for (name, options, arguments) in [
        ("claude", "--workspace mount", "--permission-mode default -p"),
        ("claude", "", "--permission-mode default -p"),
        ("codex", "--workspace mount", "exec"),
        ("codex", "", "exec -s read-only"),
        ("gemini", "--workspace mount", "-p"),
        ("gemini", "", "--approval-mode default -p"),
    ] {
        let printed = agents.ok(&format!("cd p; boxlink run --agent {name} --name b {options} -- {arguments} 'do task write'; X b git log --format=%s; boxlink rm -f b"));
        assert!(printed.ends_with("write\nfirst"), "{name} {options}: {printed}");
    }
    let tmux = Tmux::start(&agents, "boxlink run --agent claude --workspace mount");
    tmux.expect("for agents");
    assert!(!tmux.text().contains("bypass"), "{}", tmux.text());
}

#[test]
fn codex_runs_however_it_was_installed() {
    let agents = Agents::with_keys(&["OPENAI_API_KEY"]);
    let rig = installed().display().to_string();
    agents.ok(&format!(
        "cd; package=$(echo {rig}/node_modules/@openai/codex-linux-*/vendor/*)
        mkdir -p .local/bin .codex/packages brew/{{bin,Caskroom/codex}}
        cp -al $package .codex/packages/1.0; ln -s ~/.codex/packages/1.0/bin/codex .local/bin/codex
        cp -al $package brew/Caskroom/codex/1.0; ln -s ../Caskroom/codex/1.0/bin/codex brew/bin/codex"
    ));
    agents.task("look", "rg --version; ls ~/.codex/packages");
    for folder in [
        &format!("{rig}/npm/bin"),
        &format!("{rig}/pnpm"),
        &format!("{rig}/bun/bin"),
        "$HOME/.local/bin",
        "$HOME/brew/bin",
    ] {
        agents.ok(&format!("rm -f forge/results/look; cd p; PATH={folder}:$PATH boxlink run --agent codex --name b -- exec 'do task look'"));
        assert_has(&agents.result("look"), &["ripgrep", "No such file"]);
    }
}

#[test]
fn the_hosts_agents_run_in_an_image() {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]);
    let _podman = Podman::with_image(&agents, &[], &[]);
    agents.ok(&format!("tar cC {} . | podman import -q - debian", rig("debian").display()));
    agents.task("where", "cat /etc/debian_version app; id -u");
    for (name, headless) in [("claude", "-p"), ("codex", "exec")] {
        agents.ok(&format!("rm -f forge/results/where; cd p; boxlink run --agent {name} --name b --image debian -- {headless} 'do task where'"));
        assert_has(&agents.result("where"), &["app\\", "n0"]);
    }
    agents.fails(
        "cd p; boxlink run --agent claude --name c --image small -- -p hello",
        125,
        "put it in the image",
    );
    assert_eq!(agents.ok("boxlink ls | wc -l"), "2");
}

fn chatgpt_login(expires: u64, secret: &str) -> serde_json::Value {
    let account = json!({"chatgpt_plan_type": "pro", "chatgpt_account_id": "account"});
    let parts = [json!({"alg": "none"}), json!({"exp": expires, "https://api.openai.com/auth": account})];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    json!({
        "id_token": format!("{signed}.{secret}-id"), "access_token": format!("{signed}.{secret}-access"),
        "refresh_token": format!("{secret}-refresh"), "account_id": "account",
    })
}

#[test]
fn a_chatgpt_login_is_borrowed_and_only_the_hosts_codex_refreshes_it() {
    let agents = Agents::with_keys(&["OPENAI_API_KEY"]);
    let login = json!({"auth_mode": "chatgpt", "tokens": chatgpt_login(1, "stale-secret"), "last_refresh": "2020-01-01T00:00:00Z"});
    agents.write_in_home(".codex/auth.json", &login.to_string());
    std::fs::write(agents.path("forge/next-login"), chatgpt_login(4_000_000_000, "fresh-secret").to_string())
        .unwrap();
    agents.task("pry", r#"curl -sS -H "Authorization: Bearer $CHATGPT_ACCESS_TOKEN" https://chatgpt.com/backend-api/conversations"#);
    agents.ok("cd p; boxlink run --agent codex --name b -- exec 'do task pry'; grep -q fresh-secret-refresh ~/.codex/auth.json");
    assert_has(&agents.result("pry"), &["is not for GET chatgpt.com/backend-api/conversations"]);
    let requests = agents.model_requests();
    let to = |place: &str| requests.iter().filter(|request| request["place"] == place).collect::<Vec<_>>();
    assert_eq!(to("auth.openai.com/oauth/token").len(), 1);
    let calls = to("chatgpt.com/backend-api/codex/responses");
    assert!(
        !calls.is_empty()
            && calls.iter().all(|call| call["login"].as_str().unwrap().ends_with("fresh-secret-access"))
    );
    assert_nowhere(&agents, &["stale-secret", "fresh-secret", KEY]);
}

#[test]
fn a_sign_in_inside_the_box_opens_the_hosts_browser_and_gets_its_callback() {
    let agents = Agents::with_keys(&[]);
    std::fs::write(agents.path("forge/next-login"), chatgpt_login(4_000_000_000, "box-secret").to_string())
        .unwrap();
    // The forge would send the browser back to the address that the URL names.
    agents.write_in_home("browser", "#!/bin/sh\ncurl -fsL \"http://localhost:1455/auth/callback?code=1&state=$(echo \"$1\" | sed 's/.*state=//; s/&.*//')\"\n");
    // The stand-ins are on this machine, where only their exact names may lead.
    let tmux = Tmux::start(
        &agents,
        "BROWSER=~/browser boxlink run --agent codex --sign-in --allow auth.openai.com,chatgpt.com -- login",
    );
    tmux.answer("open auth.openai.com in your browser, and forward port 1455", "y");
    tmux.expect("Successfully logged in");
    tmux.expect("is kept");
    agents.task("hello", "true");
    tmux.type_line("clear; boxlink run --agent codex");
    tmux.expect(CODEX.prompt);
    give_task(&tmux, "hello");
    tmux.expect("finished hello");
}
