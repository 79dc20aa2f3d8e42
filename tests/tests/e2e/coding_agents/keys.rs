//! Keys stay on the host, and go only where the user's set-up says.

use std::time::Duration;

use boxlink_tests::agents::{Agents, KEY};

use super::{STAND_IN, agent, assert_has, assert_nowhere, with_stand_in};

/// Calls the model with the key in this variable, wherever the box is told to.
fn call(variable: &str) -> String {
    format!(
        r#"curl -fsS -H "X-Api-Key: {variable}" ${{ANTHROPIC_BASE_URL:-https://api.anthropic.com}}/hello"#
    )
}

fn last_call(agents: &Agents) -> String {
    let last = agents.model_requests().pop().unwrap();
    format!("{} {}", last["place"].as_str().unwrap(), last["login"].as_str().unwrap())
}

#[test]
fn a_missing_agent_or_key_fails_before_a_box_is_made_and_names_the_fix() {
    let agents = Agents::with_keys(&[]);
    agents.fails(
        "cd p; PATH=$(dirname $(which boxlink)):/nowhere boxlink run --agent codex",
        125,
        "npm install -g @openai/codex",
    );
    let said = agents.fails("cd p; boxlink run --agent claude", 125, "claude has no API key").stderr;
    assert_has(&said, &["ANTHROPIC_API_KEY", "claude setup-token", "--sign-in"]);
    agents.fails(
        &format!("cd p; GEMINI_API_KEY={KEY} boxlink run --agent gemini --mcp nothing"),
        2,
        "there is no MCP server",
    );
    assert!(!agents.ok("boxlink log").contains("box.start"));

    let report = agents
        .run(&format!("GEMINI_API_KEY={KEY} GOOGLE_GEMINI_BASE_URL=https://gateway.test boxlink doctor"))
        .stdout;
    assert_has(&report, &["agent:claude", "with no API key", "GEMINI_API_KEY for gateway.test"]);
    assert!(!report.contains(KEY));
}

#[test]
fn a_key_outlives_the_daemon_and_is_never_written_in_plain_text() {
    let agents = with_stand_in();
    agent(&agents, "true");
    let exec = format!("X b sh -c '{}'", call("$ANTHROPIC_API_KEY"));
    for interruption in [
        "boxlink daemon stop",
        "boxlink down b; X b true; boxlink access --box b >/dev/null; boxlink daemon stop",
    ] {
        agents.ok(&format!("unset ANTHROPIC_API_KEY; {interruption}; {exec}"));
        assert_eq!(last_call(&agents), format!("api.anthropic.com/hello {KEY}"));
    }
    agents.kill_daemon();
    agents.ok(&format!("unset ANTHROPIC_API_KEY; {STAND_IN} agent '{}'", call("$ANTHROPIC_API_KEY")));
    assert_nowhere(&agents, &[KEY]);
    // With both gone, nothing on the disk can give it back.
    agents.fails(
        &format!("unset ANTHROPIC_API_KEY; boxlink down b; boxlink daemon stop; {STAND_IN} agent true"),
        125,
        "no API key",
    );
}

#[test]
fn a_gateways_key_goes_to_the_gateway_only() {
    let agents = with_stand_in();
    agent(&agents, "true");
    let direct = r#"curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com/hello"#;
    for (url, place) in
        [("https://gateway.test/v9", "gateway.test/v9"), ("http://127.0.0.2:4000", "127.0.0.2:4000")]
    {
        let run = |script: &str| {
            agents.run(&format!("export ANTHROPIC_BASE_URL={url}; {STAND_IN} agent '{script}'"))
        };
        assert_eq!(run(&call("$ANTHROPIC_API_KEY")).code, Some(0));
        assert_has(&run(direct).stderr, &["api.anthropic.com is not allowed"]);
        // A shell that has neither the key nor the gateway must not send the key that is kept anywhere else.
        agents.ok(&format!("unset ANTHROPIC_API_KEY; {STAND_IN} agent '{}'", call("$ANTHROPIC_API_KEY")));
        assert_eq!(last_call(&agents), format!("{place}/hello {KEY}"));
    }
    assert!(
        agents
            .model_requests()
            .iter()
            .all(|request| !request["place"].as_str().unwrap().contains("anthropic"))
    );
}

#[test]
fn a_key_helper_runs_on_the_host_and_a_short_key_is_lent_too() {
    let agents = with_stand_in();
    agents.write_in_home("key", KEY);
    agents.write_in_home(
        ".claude/settings.json",
        r#"{"apiKeyHelper": "cat ~/key", "env": {"ANTHROPIC_AUTH_TOKEN": "local"}, "model": "local"}"#,
    );
    agent(&agents, &call(r#"$(eval $(grep -o 'echo [^"]*' ~/.claude/settings.json))"#));
    assert_eq!(last_call(&agents), format!("api.anthropic.com/hello {KEY}"));
    agent(
        &agents,
        &format!(
            "grep -q '\"model\": \"local\"' ~/.claude/settings.json && {}",
            call("$ANTHROPIC_AUTH_TOKEN")
        ),
    );
    assert_eq!(last_call(&agents), "api.anthropic.com/hello local");
    assert_nowhere(&agents, &[KEY]);
}

/// Opens a WebSocket through the proxy, sends one message, and prints the answer.
const WEBSOCKET: &str = r#"
import os, socket, ssl, sys
host, (address, port) = sys.argv[1], os.environ["https_proxy"].removeprefix("http://").split(":")
plain = socket.create_connection((address, int(port)))
plain.sendall(f"CONNECT {host}:443 HTTP/1.1\r\n\r\n".encode()); plain.recv(999)
link = ssl.create_default_context().wrap_socket(plain, server_hostname=host).makefile("rwb", 0)
link.write(f"GET /echo HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Key: a\r\n"
    f"Sec-WebSocket-Extensions: permessage-deflate\r\nAuthorization: {os.environ['ANTHROPIC_API_KEY']}\r\n\r\n".encode())
print(link.readline().split()[1].decode(), end=" ")
while link.readline().strip(): pass
link.write(b"\x81\x83\0\0\0\0hi ")
first = 0
while first < 0x80:
    first, length = link.read(1)[0], link.read(1)[0]
    print(b"".join(link.read(1) for _ in range(length)).decode(), end="", flush=True)
link.read(1)
"#;

#[test]
fn a_websocket_gets_the_key_hides_it_and_ends_with_the_rule() {
    let agents = with_stand_in();
    agent(&agents, "true");
    std::fs::write(agents.path("socket.py"), WEBSOCKET).unwrap();
    let mut client = agents
        .start("exec boxlink exec -i b /usr/bin/python3 - api.anthropic.com <socket.py >printed 2>/dev/null");
    agents.until(&format!("grep -x '101 hi x\\{{{}\\}}' printed", KEY.len()));
    let request = agents.model_requests().pop().unwrap();
    assert!(
        request["login"] == KEY && !request["headers"].as_str().unwrap().contains("deflate"),
        "{request}"
    );
    std::thread::sleep(Duration::from_millis(100));
    assert!(client.0.try_wait().unwrap().is_none());
    agents.ok("boxlink config unset --box b keys.ANTHROPIC_API_KEY.hosts");
    client.wait();
}

/// Speaks only HTTP/2, and repeats the login in its body and its trailers.
const HTTP2_SERVER: &str = r#"
const fs = require("fs"), tls = { key: fs.readFileSync("forge/key.pem"), cert: fs.readFileSync("forge/cert.pem") };
require("http2").createSecureServer(tls).on("stream", (stream, headers) => {
    stream.respond({ ":status": 200 }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0", "grpc-message": headers["x-api-key"] }));
    stream.end(`${headers["x-api-key"] === process.argv[1]} ${headers["x-api-key"]}\n`);
}).listen(8443, "127.0.0.2", () => fs.writeFileSync("listening", ""));
"#;

#[test]
fn http2_is_spoken_on_both_sides_under_the_same_rules() {
    let agents = with_stand_in();
    let _server = agents.start(&format!("exec node -e '{HTTP2_SERVER}' {KEY}"));
    agents.until("test -e listening");
    agents.ok(&format!("ANTHROPIC_BASE_URL=https://gateway.test:8443; export ANTHROPIC_BASE_URL; {STAND_IN} agent true --github read"));
    let curl = |rest: &str| agents.ok(&format!("X b sh -c 'curl -si --http2 {rest}'"));
    let blanked = "x".repeat(KEY.len());
    let reply = curl(r#"-H "X-Api-Key: $ANTHROPIC_API_KEY" https://gateway.test:8443/"#);
    assert_has(&reply, &["HTTP/2 200", &format!("true {blanked}"), &format!("grpc-message: {blanked}")]);
    assert_has(&curl(r#"-H "Host: other.test" https://gateway.test:8443/"#), &["HTTP/2 403"]);
    assert_has(&curl(r#"-H "X-Other: $ANTHROPIC_API_KEY" https://gateway.test:8443/"#), &["HTTP/2 403"]);
    // The forge has only HTTP/1.1.
    assert_has(
        &curl(r#"-H "Authorization: token $GH_TOKEN" https://api.github.com/user"#),
        &["HTTP/2 200", "tester"],
    );
    assert_has(&curl("-X DELETE https://api.github.com/repos/team/app"), &["HTTP/2 403"]);
}

#[test]
fn only_a_web_page_is_offered_to_the_browser_and_only_once_it_is_allowed() {
    let agents = with_stand_in();
    agents.write_in_home("browser", "#!/bin/sh\necho \"$@\" >>~/opened\n");
    let open =
        |url: &str| agents.run(&format!("export BROWSER=~/browser; {STAND_IN} agent 'xdg-open \"{url}\"'"));
    for url in
        ["file:///etc/passwd", "javascript:alert(1)", "https://a.test/ --flag", "https://a.test\\\\@b.test/"]
    {
        assert_eq!(open(url).code, Some(77), "{url}");
    }
    for (url, answer) in [("https://other.test/denied", "deny"), ("https://other.test/allowed", "allow")] {
        assert_eq!(open(url).code, Some(0));
        agents.ok(&format!("retry sh -c 'boxlink approvals | grep {url}'; boxlink approvals {answer} $(boxlink approvals | head -1 | cut -d' ' -f1)"));
    }
    agents.until("test \"$(cat ~/opened)\" = https://other.test/allowed");
}
