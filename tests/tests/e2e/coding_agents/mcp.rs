//! The user's MCP servers, reached through the host.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use boxlink_tests::Background;
use boxlink_tests::agents::Agents;
use serde_json::{Value, json};

use super::{STAND_IN, assert_has, assert_nowhere, with_stand_in};

const SECRET: &str = "service-9f86d081884c7d659a2f";

/// A server with the older transport, which answers on its one stream of events.
const EVENTS_SERVER: &str = r#"
let events;
require("http").createServer((request, response) => {
    if (request.method === "GET") return (events = response).write("event: endpoint\r\ndata: /messages?s=1\r\n\r\n");
    request.on("data", body => {
        const { id } = JSON.parse(body), result = { content: [{ text: "by events at " + request.url }] };
        response.writeHead(202).end();
        if (id !== undefined) events.write(`data: ${JSON.stringify({ id, result })}\n\n`);
    });
}).listen(4001, "127.0.0.2", () => require("fs").writeFileSync("listening", ""));
"#;

fn with_servers() -> Agents {
    let agents = with_stand_in();
    let forge = agents.path("forge").display().to_string();
    let servers = json!({
        "local": {"command": "/usr/bin/python3", "args": [format!("{forge}/model.py"), forge, "mcp"], "env": {"SERVICE_TOKEN": "${MY_SECRET}"}},
        "remote": {"type": "http", "url": "https://gateway.test/mcp", "headers": {"Authorization": "Bearer ${MY_SECRET}"}},
        "old": {"type": "sse", "url": "http://127.0.0.2:4001/events"},
        "private": {"command": "touch", "args": ["<HOME>/started"]},
    });
    agents.write_in_home(".claude.json", &json!({"mcpServers": servers}).to_string());
    agents.ok(&format!(
        "printf 'on the host' >forge/host-only; boxlink config set mcp.servers local; export MY_SECRET={SECRET}; {STAND_IN} agent true --mcp remote,old"
    ));
    agents
}

/// A session, as an agent in the box `b` has it.
struct Session(Background, BufReader<std::process::ChildStdout>);

impl Session {
    fn open(agents: &Agents, server: &str) -> Self {
        // Detached from any client, as an agent's own child is.
        let relay = format!(
            "exec socat - UNIX-CONNECT:../boxlink/state/boxes/b/files/home/{server},retry=500,interval=0.02"
        );
        agents.ok(&format!("X -d b socat UNIX-LISTEN:/home/box/{server} EXEC:'boxlink-ctl mcp {server}'"));
        let mut child = agents.script(&relay).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut session = Self(Background(child), replies);
        session.call(1, "initialize");
        session.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        session
    }

    fn send(&mut self, message: &Value) {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    #[track_caller]
    fn call(&mut self, id: u32, method: &str) -> String {
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": {"name": "whoami", "arguments": {"a": "never-logged"}}}));
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["id"], id);
        line
    }
}

#[test]
fn servers_of_each_kind_are_reached_with_their_secrets_on_the_host() {
    let agents = with_servers();
    let _events = agents.start(&format!("exec node -e '{EVENTS_SERVER}'"));
    agents.until("test -e listening");
    let blanked = "x".repeat(SECRET.len());
    for (server, answer) in [
        ("local", format!("on the host with {blanked}")),
        ("remote", format!("over HTTP with Bearer {blanked}")),
        ("old", "by events at /messages?s=1".into()),
    ] {
        assert_has(&Session::open(&agents, server).call(2, "tools/call"), &[&answer]);
        assert_has(&agents.ok("boxlink log b"), &[&format!("{server}: tools/call whoami")]);
    }
    assert!(agents.model_requests().iter().all(|request| request["login"] == format!("Bearer {SECRET}")));
    assert_nowhere(&agents, &[SECRET, "never-logged"]);
    agents.fails("X b boxlink-ctl mcp private", 77, "has no MCP server");
    agents.fails("echo 'not json' | X -i b boxlink-ctl mcp local", 77, "not JSON");
    agents.ok("test ! -e ~/started");
}

#[test]
fn a_session_outlives_the_daemon_but_not_its_grant() {
    let agents = with_servers();
    let mut session = Session::open(&agents, "remote");
    agents.ok("boxlink daemon stop; X b true");
    assert_has(&session.call(2, "tools/call"), &["over HTTP"]);
    agents.ok("boxlink config set --box b mcp.servers local");
    session.0.wait();
}

#[test]
fn a_server_whose_program_is_missing_is_named_at_the_start() {
    let agents = with_stand_in();
    agents.write_in_home(".claude.json", r#"{"mcpServers": {"broken": {"command": "no-such-program"}}}"#);
    let said = agents.run(&format!("{STAND_IN} agent true --mcp broken")).stderr;
    assert_has(&said, &["the MCP server broken cannot start: no-such-program is not found"]);
}
