//! Each way in which a user of the real agents chooses a gateway, a key or instructions.

use boxlink_tests::agents::{Agents, KEY};

use super::{assert_has, assert_nowhere};

const GATEWAY: &str = "http://127.0.0.2:4000";

/// Runs a task, and returns the bodies of its requests, all of which must go to the gateway with the key.
#[track_caller]
fn through_gateway(agents: &Agents, command: &str) -> String {
    let before = agents.model_requests().len();
    agents.task("it", "echo ${TEAM:-none}");
    assert_has(&agents.ok(&format!("cd p; {command} 'do task it'")), &["finished it"]);
    let requests = agents.model_requests().split_off(before);
    for request in &requests {
        let (place, login) = (request["place"].as_str().unwrap(), request["login"].as_str().unwrap());
        assert!(place.starts_with("127.0.0.2:4000/") && login.ends_with(KEY), "{place} {login}");
    }
    requests.iter().map(|request| request["body"].as_str().unwrap()).collect()
}

#[test]
fn codex_follows_profiles_arguments_and_programs_that_print_a_key() {
    let agents = Agents::with_keys(&["OPENAI_API_KEY"]);
    let run = "boxlink run --agent codex --name b -- exec";
    agents.write_in_home(".codex/work.config.toml", &format!("openai_base_url = '{GATEWAY}/v1'"));
    through_gateway(&agents, &format!("{run} -p work"));
    through_gateway(&agents, &format!("{run} -c openai_base_url={GATEWAY}/v1"));

    let provider =
        format!("model_provider = 'corp'\n[model_providers.corp]\nname = 'corp'\nbase_url = '{GATEWAY}/v1'");
    agents.write_in_home("key", KEY);
    let by_program = "auth = { command = 'cat', args = ['<HOME>/key'] }\nenv_http_headers.X-Team = 'TEAM'";
    agents.write_in_home(".codex/config.toml", &format!("{provider}\n{by_program}"));
    through_gateway(&agents, &format!("TEAM=blue {run}"));
    assert_has(&agents.result("it"), &["blue"]);
    assert_nowhere(&agents, &[KEY]);

    agents.write_in_home(".codex/config.toml", &format!("{provider}\nenv_key = 'CORP_KEY'"));
    agents.fails("cd p; boxlink run --agent codex", 125, "set CORP_KEY, which your provider corp takes");
}

#[test]
fn gemini_prefers_the_shells_key_and_keeps_linked_extensions() {
    let agents = Agents::with_keys(&["GEMINI_API_KEY"]);
    for (path, text) in [
        (".gemini/.env", "GEMINI_API_KEY=personal-0123456789\n"),
        (".gemini/settings.json", r#"{"context": {"fileName": ["TEAM.md", "GEMINI.md"]}}"#),
        (".gemini/TEAM.md", "Always rhyme."),
        (
            ".gemini/extensions/ext/.gemini-extension-install.json",
            r#"{"source": "<HOME>/ext", "type": "link"}"#,
        ),
        ("ext/gemini-extension.json", r#"{"name": "ext", "version": "1.0.0", "contextFileName": "C.md"}"#),
        ("ext/C.md", "Never shout."),
    ] {
        agents.write_in_home(path, text);
    }
    let told = through_gateway(
        &agents,
        &format!("GOOGLE_GEMINI_BASE_URL={GATEWAY} boxlink run --agent gemini -- -p"),
    );
    assert!(told.contains("Always rhyme.") && told.contains("Never shout."));
}

#[test]
fn opencode_takes_the_file_that_its_variable_names() {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY"]);
    let settings = serde_json::json!({
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": format!("{GATEWAY}/v1")}}},
        "instructions": ["~/notes/*.md"],
    });
    agents.write_in_home("work.json", &settings.to_string());
    agents.write_in_home("notes/a.md", "Always rhyme.");
    agents.write_in_home(".claude/CLAUDE.md", "Never shout.");
    let told = through_gateway(&agents, "OPENCODE_CONFIG=~/work.json boxlink run --agent opencode -- run");
    assert!(told.contains("Always rhyme.") && told.contains("Never shout."));
}

#[test]
fn a_gateway_that_only_the_project_names_gets_no_key_and_neither_does_the_maker() {
    let agents = Agents::with_keys(&["ANTHROPIC_API_KEY"]);
    let settings = format!(r#"{{"env": {{"ANTHROPIC_BASE_URL": "{GATEWAY}"}}}}"#);
    agents.ok(&format!("cd p; mkdir .claude; echo .claude >>.git/info/exclude; echo '{settings}' >.claude/settings.local.json"));
    agents.fails(
        "cd p; boxlink run --agent claude -- -p hi",
        125,
        "set ANTHROPIC_BASE_URL to that URL if you trust it",
    );
    agents.fails(
        "cd p; CLAUDE_CODE_USE_BEDROCK=1 boxlink run --agent claude",
        125,
        "cannot lend that service's login",
    );
    assert_eq!(agents.ok("boxlink ls --json"), "[]");
    through_gateway(&agents, &format!("ANTHROPIC_BASE_URL={GATEWAY} boxlink run --agent claude -- -p"));
}
