"""A stand-in for the model APIs of Anthropic, OpenAI (with its WebSocket) and Google, on 127.0.0.2.

Usage: model.py FOLDER. FOLDER holds cert.pem and key.pem. HTTPS is on port 443, and plain HTTP on 4000.

A prompt with the words `do task NAME` gets one tool call, as FOLDER/tasks/NAME describes it:
`fetch URL`, `mcp TOOL`, or else a shell script. The tool's result is saved as FOLDER/results/NAME,
and answered with `finished NAME`. Each request is added to FOLDER/model-requests as a line of JSON.

It is also an MCP server: at /mcp, or on stdin and stdout if its last argument is `mcp`.
"""

import base64
import hashlib
import json
import os
import re
import ssl
import struct
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(sys.argv[1])
ADDRESS = "127.0.0.2"
TASK = re.compile(r"do task (\w+)")
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

# Each agent's tool for a kind of task, and the argument that takes the script or the URL.
SHELL_TOOLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "run_shell_command": "command"}
FETCH_TOOLS = {"WebFetch": "url", "webfetch": "url", "web_fetch": "prompt"}


@dataclass
class Call:
    """A tool call."""

    name: str
    # Text is a program for Codex's `exec` tool, through which it reaches all others.
    arguments: Json | str
    namespace: str | None = None


def tools_in(value: Any, namespace: str | None = None) -> Iterator[tuple[Json, str | None]]:
    """The tools in a request's list of them, however the API nests them."""
    for tool in value or []:
        if "functionDeclarations" in tool or "tools" in tool:
            yield from tools_in(tool.get("functionDeclarations") or tool["tools"], tool.get("name"))
        elif "name" in tool:
            yield tool, namespace


def call_for(task: str, tools: Any, history: str) -> Call | None:
    kind, _, rest = task.strip().partition(" ")
    for tool, namespace in tools_in(tools):
        name = tool["name"]
        if name == "exec" and tool.get("type") == "custom":
            shell = f"exec_command({json.dumps({'cmd': task, 'yield_time_ms': 25000})})"
            found = f"[ALL_TOOLS.find(tool => tool.name.endsWith({json.dumps(rest)})).name]({{}})"
            return Call(name, f"text(await tools{found if kind == 'mcp' else '.' + shell})", namespace)
        if kind == "mcp" and name.endswith(rest):
            return Call(name, {}, namespace)
        if kind != "mcp" and (field := (FETCH_TOOLS if kind == "fetch" else SHELL_TOOLS).get(name)):
            schema = tool.get("input_schema") or tool.get("parametersJsonSchema") or tool.get("parameters") or {}
            others = dict.fromkeys(schema.get("required", []), "text")
            return Call(name, {**others, field: rest if kind == "fetch" else task}, namespace)
    # Claude Code only names the tools that are seldom used.
    if kind == "fetch" and "WebFetch" in history:
        return Call("WebFetch", {"url": rest, "prompt": "text"})
    named = re.search(rf"mcp__\w+__{re.escape(rest)}", history) if kind == "mcp" else None
    return Call(named[0], {}) if named else None


def next_turn(history: list[Any], tools: Any) -> Call | str:
    """What the model says next."""
    items = [json.dumps(item) for item in history]
    asked = [(index, name) for index, item in enumerate(items) for name in TASK.findall(item)]
    if not asked or not tools:
        return "hello"
    index, name = asked[-1]
    marks = ('"tool_result"', '_call_output"', '"functionResponse"')
    if results := [item for item in items[index + 1 :] if any(mark in item for mark in marks)]:
        (ROOT / "results" / name).write_text("\n".join(results))
        return f"finished {name}"
    return call_for((ROOT / "tasks" / name).read_text(), tools, "".join(items)) or f"no tool for {name}"


def anthropic(request: Json) -> Iterator[Json]:
    turn = next_turn(request["messages"], request.get("tools"))
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": request["model"], "usage": usage}}
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": turn}
    if isinstance(turn, Call):
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": turn.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    reason = "tool_use" if isinstance(turn, Call) else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


# What led up to each response, for a request that only continues one.
HISTORIES: dict[str, list[Any]] = {}


def openai(request: Json) -> Iterator[Json]:
    history = HISTORIES.get(request.get("previous_response_id", ""), []) + request.get("input", [])
    tools = request.get("tools", []) + [tool for item in history for tool in item.get("tools", [])]
    response = {"id": f"resp_{uuid.uuid4().hex}", "created_at": 1, "model": request["model"]}
    yield {"type": "response.created", "response": response}
    if request.get("generate", True):
        turn, item = next_turn(history, tools), {"id": f"item_{uuid.uuid4().hex}"}
        done: Json
        if isinstance(turn, Call):
            call = {"type": "function_call", "call_id": item["id"], "name": turn.name, "status": "completed"}
            done = {**item, **call, "arguments": json.dumps(turn.arguments)}
            if isinstance(turn.arguments, str):
                done = {**item, **call, "type": "custom_tool_call", "input": turn.arguments}
            done |= {"namespace": turn.namespace} if turn.namespace else {}
        else:
            content = [{"type": "output_text", "text": turn, "annotations": []}]
            done = {**item, "type": "message", "role": "assistant", "content": content}
        yield {"type": "response.output_item.added", "output_index": 0, "item": done}
        yield {"type": "response.output_item.done", "output_index": 0, "item": done}
        history.append(done)
    HISTORIES[response["id"]] = history
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def google(request: Json) -> Json:
    turn = next_turn(request["contents"], request.get("tools"))
    part: Json = {"functionCall": {"name": turn.name, "args": turn.arguments}} if isinstance(turn, Call) else {}
    if request.get("generationConfig", {}).get("responseMimeType") == "application/json":
        # Gemini CLI asks which model should take the task, and who speaks next.
        turn = json.dumps({"complexity_reasoning": "easy", "complexity_score": 1, "next_speaker": "user"})
    candidate = {"content": {"role": "model", "parts": [part or {"text": turn}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1, "totalTokenCount": 2}}


def mcp_answer(request: Json, text: str) -> Json:
    """What an MCP server with one tool, `whoami`, answers."""
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stand-in", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "whoami", "description": "Says where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }
    if request["method"] not in results:
        return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no such method"}}
    return {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}


def mcp_on_stdio() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            text = f"{(ROOT / 'host-only').read_text()} with {os.environ['SERVICE_TOKEN']}"
            print(json.dumps(mcp_answer(request, text)), flush=True)


def ticks() -> Iterator[Json]:
    """Events that say when they were sent."""
    for _ in range(500):
        time.sleep(0.002)
        yield {"sent": time.time_ns()}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def record(self, body: str) -> None:
        logins = [self.headers[name] for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key")]
        entry = {
            "place": self.headers["Host"] + self.path,
            "login": " ".join(login for login in logins if login),
            "headers": str(self.headers),
            "body": body,
        }
        with (ROOT / "model-requests").open("ab", buffering=0) as log:
            log.write(json.dumps(entry).encode() + b"\n")

    def reply(self, status: int, content: Json, headers: dict[str, str] | None = None) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def stream(self, events: Iterator[Json]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def send_frame(self, first: int, data: bytes) -> None:
        length = bytes([len(data)]) if len(data) < 126 else b"\x7f" + struct.pack(">Q", len(data))
        if 126 <= len(data) < 1 << 16:
            length = b"\x7e" + struct.pack(">H", len(data))
        self.wfile.write(bytes([first]) + length + data)

    def messages(self) -> Iterator[bytes]:
        """Accepts a WebSocket, and gives its text messages."""
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.close_connection = True
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != 8:
            length = head[1] & 127
            length = int.from_bytes(self.rfile.read({126: 2, 127: 8}[length])) if length > 125 else length
            mask = self.rfile.read(4)
            data = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length)))
            if head[0] & 15 == 1:
                yield data

    def websocket(self) -> None:
        for message in self.messages():
            self.record(message.decode())
            if self.path == "/echo":
                # In two frames, cut in the middle of the login.
                answer = message + self.headers["Authorization"].encode()
                self.send_frame(0x01, answer[:-6])
                self.send_frame(0x80, answer[-6:])
            else:
                for event in openai(json.loads(message)):
                    self.send_frame(0x81, json.dumps(event).encode())

    def mcp(self, body: bytes) -> None:
        """An MCP server over HTTP, which insists on its session and answers a call as a stream."""
        request = json.loads(body or "{}")
        if request.get("method") == "initialize":
            self.reply(200, mcp_answer(request, ""), {"Mcp-Session-Id": "the-session"})
        elif self.headers["Mcp-Session-Id"] != "the-session" or self.command != "POST":
            self.reply(405, {})
        elif "id" in request:
            self.stream(iter([mcp_answer(request, f"over HTTP with {self.headers['Authorization']}")]))
        else:
            self.reply(202, {})

    def read_body(self) -> bytes:
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self) -> None:
        if (self.headers["Upgrade"] or "").lower() == "websocket":
            return self.websocket()
        body, path = self.read_body(), self.path.partition("?")[0]
        self.record(body.decode(errors="replace"))
        if path.endswith("/messages"):
            self.stream(anthropic(json.loads(body)))
        elif path.endswith("/responses"):
            self.stream(openai(json.loads(body)))
        elif path.endswith(":streamGenerateContent"):
            self.stream(iter([google(json.loads(body))]))
        elif path.endswith(":generateContent"):
            self.reply(200, google(json.loads(body)))
        elif path.endswith("/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            self.reply(200, {"accounts": [{"id": "account", "plan_type": "pro", **routing}]})
        elif path == "/oauth/token":
            self.reply(200, json.loads((ROOT / "next-login").read_text()))
        elif path == "/mcp":
            self.mcp(body)
        elif path.endswith("/hello"):
            self.reply(200, {})
        elif path == "/clock":
            self.stream(ticks())
        else:
            self.reply(404, {"error": {"type": "not_found_error", "message": "not found"}})

    do_GET = do_HEAD = do_POST = do_DELETE = answer


def main() -> None:
    for folder in ("tasks", "results"):
        (ROOT / folder).mkdir(exist_ok=True)
    (ROOT / "model-requests").touch()
    threading.Thread(target=ThreadingHTTPServer((ADDRESS, 4000), Handler).serve_forever).start()
    tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ThreadingHTTPServer((ADDRESS, 443), Handler)
    tls.load_cert_chain(ROOT / "cert.pem", ROOT / "key.pem")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


mcp_on_stdio() if sys.argv[2:] == ["mcp"] else main()
