"""A stand-in for github.com and GitHub Enterprise: `git http-backend`, LFS, and enough of the API for gh.

Usage: forge.py FOLDER TOKEN [SCHEMA]. Each request is added to FOLDER/requests as one line.
With GitHub's GraphQL schema, any query is checked against that and answered.
FOLDER/answers.json may give the answers of REST paths, where a text is a place to redirect to.
"""

import base64
import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

ROOT, TOKEN, *SCHEMA = sys.argv[1:]
LFS_LOGIN = "RemoteAuth lfs-" + TOKEN[::-1]
PROJECT = {"nameWithOwner": "team/app"}


def pull(number: int, head: str, server: str = "github.test") -> Json:
    return {
        "id": f"PR_{number}",
        "__typename": "PullRequest",
        "number": number,
        "title": "a title",
        "body": "",
        "state": "OPEN",
        "url": f"https://{server}/team/app/pull/{number}",
        "headRefName": head,
        "baseRefName": "main",
        "repository": PROJECT,
        "headRepository": PROJECT,
        "isCrossRepository": False,
        "headRepositoryOwner": {"login": "team"},
    }


PULLS = [pull(1, "somebody-else")]

if SCHEMA:
    from github_graphql import Server

    GRAPHQL = Server(*SCHEMA)


def given_answers() -> Json:
    with open(f"{ROOT}/answers.json") as file:
        return dict(json.load(file))


def graphql(query: str, variables: Json, server: str) -> Json:
    given = variables.get("input", {})
    if "nodes(ids" in query:
        known = [*PULLS, {"id": "R_app", **PROJECT}, {"id": "R_lib", "nameWithOwner": "team/lib"}]
        return {"nodes": [next((node for node in known if node["id"] == id), None) for id in variables["ids"]]}
    if "createPullRequest" in query:
        PULLS.append({**pull(len(PULLS) + 1, given["headRefName"], server), "title": given["title"]})
        return {"createPullRequest": {"pullRequest": {name: PULLS[-1][name] for name in ("id", "url")}}}
    if "updatePullRequest" in query:
        next(found for found in PULLS if found["id"] == given["pullRequestId"])["body"] = given.get("body")
    if "pullRequests(" in query:
        pulls = [found for found in PULLS if found["headRefName"] == variables.get("headRefName")]
        return {"repository": {"pullRequests": {"nodes": pulls}, "defaultBranchRef": {"name": "main"}}}
    if "pullRequest(number" in query:
        return {"repository": {"pullRequest": PULLS[variables["pr_number"] - 1] if "pr_number" in variables else {}}}
    if "repository(" in query:
        found = {
            "id": "R_app",
            "name": "app",
            "owner": {"login": "team"},
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
        }
        return {"repository": found, "repo_000": found, "viewer": {"login": "tester"}}
    return {}


def decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


def is_app(login: str) -> bool:
    """Whether this is a current JWT of App 42, signed with the key whose public half is FOLDER/app.pub."""
    signed, _, signature = login.removeprefix("Bearer ").rpartition(".")
    header, claims = (json.loads(decode(part)) for part in signed.split("."))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(decode(signature))
        verify = ["openssl", "dgst", "-sha256", "-verify", f"{ROOT}/app.pub", "-signature", file.name]
        genuine = subprocess.run(verify, input=signed.encode(), capture_output=True, check=False).returncode == 0
    current = claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600
    return bool(genuine and current and header["alg"] == "RS256" and claims["iss"] == "42")


def lfs_link(oid: str) -> Json:
    return {"href": f"https://objects.test/lfs/{oid}", "header": {"Authorization": LFS_LOGIN}}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def chunks(self) -> Iterator[bytes]:
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        else:
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))

    def reply(self, status: int, body: bytes | Json = b"", **headers: str) -> None:
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content_Type": "application/json", **headers}
        self.send_response(status)
        for name, value in {**headers, "Content_Length": str(len(body))}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def git(self, path: str, query: str) -> None:
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": ROOT,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        with subprocess.Popen(["git", "http-backend"], env=variables, stdin=-1, stdout=-1, bufsize=0) as backend:
            assert backend.stdin and backend.stdout
            backend.stdin.writelines(self.chunks())
            backend.stdin.close()
            self.send_response(200)
            while line := backend.stdout.readline().strip():
                self.send_header(*line.decode().split(": ", 1))
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            while data := os.read(backend.stdout.fileno(), 1 << 16):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    def answer(self) -> None:
        login, (path, _, query) = self.headers["Authorization"] or "", self.path.partition("?")
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        known = login.endswith(TOKEN) or login == LFS_LOGIN
        with open(f"{ROOT}/requests", "a") as log:
            print(self.command, self.headers["Host"] + self.path, "user" if known else login or "nobody", file=log)
        if path.startswith("/team/old.git/"):
            return self.reply(301, Location=self.path.replace("old", "app", 1))
        if (known or path.startswith("/world/")) and re.search("/(info/refs|git-[a-z]+-pack)$", path):
            return self.git(path, query)
        body = b"".join(self.chunks())
        if path == "/echo" or path.endswith("/public"):
            return self.reply(200, str(self.headers).encode(), X_Echo=login)
        if path.endswith(("/team/app/installation", "/installations/7/access_tokens")) and is_app(login):
            with open(f"{ROOT}/minted", "ab") as minted:
                minted.write(body and body + b"\n")
            return self.reply(201, {"token": "ghs_" + TOKEN} if body else {"id": 7})
        if self.headers["Host"].startswith(("raw.", "gist.")):
            return self.reply(200, f"{path} for {'the user' if known else 'anybody'}".encode())
        if not known:
            return self.reply(401, WWW_Authenticate='Basic realm="forge"')
        if path.endswith("/objects/batch"):
            asked = json.loads(body)
            objects = [{**each, "actions": {asked["operation"]: lfs_link(each["oid"])}} for each in asked["objects"]]
            return self.reply(200, {"objects": objects}, Content_Type="application/vnd.git-lfs+json")
        if path.startswith("/lfs/"):
            with open(ROOT + path, "wb" if self.command == "PUT" else "rb") as stored:
                return self.reply(200, stored.write(body) * b"" if self.command == "PUT" else stored.read())
        if path.endswith("/locks/verify"):
            return self.reply(200, {"ours": [], "theirs": []})
        server = self.headers["Host"].removeprefix("api.")
        if self.headers["Host"].startswith("api."):
            path = "/api/graphql" if path == "/graphql" else "/api/v3" + path
        if path == "/api/graphql":
            asked = json.loads(body)
            if SCHEMA:
                return self.reply(200, GRAPHQL.answer(asked))
            return self.reply(200, {"data": graphql(asked["query"], asked.get("variables") or {}, server)})
        if (given := given_answers().get(path.removeprefix("/api/v3"))) is not None:
            if isinstance(given, str):
                return self.reply(302, Location=given)
            return self.reply(200, json.dumps(given).encode(), Content_Type="application/json")
        if path.endswith("/missing"):
            return self.reply(404, {"message": "Not Found"})
        if run := re.fullmatch(r"/api/v3/repos/team/app/actions/runs/(\d+)", path):
            branch = "boxlink/b" if run[1] == "7" else "main"
            found = {"head_branch": branch, "head_repository": {"full_name": "team/app"}, "event": "push"}
            return self.reply(200, found)
        if number := re.fullmatch(r"/api/v3/repos/team/app/pulls/(\d+)", path):
            head = {"ref": PULLS[int(number[1]) - 1]["headRefName"], "repo": {"full_name": "team/app"}}
            return self.reply(200, {"head": head, "base": {"ref": "main"}})
        if path.endswith(("/tarball", "/wiki")):
            return self.reply(302, Location=f"https://{query}/echo")
        if "/contents/" in path:
            return self.reply(200, b'"download_url": "a?b"', Content_Type="application/vnd.github.raw")
        repository = {"login": "tester", "temp_clone_token": "clone-" + TOKEN[::-1], "installed_version": "3.17.0"}
        self.reply(200, repository, X_OAuth_Scopes="repo")

    def do_CONNECT(self) -> None:
        with open(f"{ROOT}/requests", "a") as log:
            print("CONNECT", self.path, file=log)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        subprocess.run(["socat", "-", f"TCP:{self.path}"], stdin=self.connection, stdout=self.connection, check=False)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer


os.makedirs(f"{ROOT}/lfs", exist_ok=True)
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 80), Handler).serve_forever).start()
tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ThreadingHTTPServer(("127.0.0.1", 443), Handler)
tls.load_cert_chain(f"{ROOT}/cert.pem", f"{ROOT}/key.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
