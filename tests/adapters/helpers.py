"""What the adapters' tests share, in every environment."""

import ast
import contextlib
import inspect
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests import support

PYTHON_IMAGE = "docker.io/library/python:3.12-slim"


@contextlib.contextmanager
def standing_in(image, *public_names):
    """Give a local image public names, in the test's private store."""
    support.podman("tag", image, *public_names)
    try:
        yield
    finally:
        support.podman("untag", image, *public_names)


@contextlib.contextmanager
def model_server(reply):
    """An OpenAI-style server on loopback. `reply` maps a request's messages to a message."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, request))
            body = json.dumps({"choices": [{"message": reply(request["messages"])}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    support.require_isolated()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", requests
        try:
            yield server
        finally:
            server.shutdown()


def documented(heading, language="python"):
    """The code block under a heading of docs/reference/adapters.md."""
    page = (support.ROOT / "docs/reference/adapters.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    (block,) = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return block


async def run_documented(heading, image=support.DEBIAN):
    code = compile(documented(heading), heading, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with standing_in(image, PYTHON_IMAGE):
        if inspect.iscoroutine(work := eval(code, {"__name__": "example"})):
            await work


def assert_follows(ours, protocol):
    """Each member of a Protocol is there, with the same parameters and async-ness."""

    def shape(member):
        if isinstance(member, property):
            return "property"
        parameters = inspect.signature(member).parameters.values()
        return inspect.iscoroutinefunction(member), [
            (p.name, p.kind, p.default) for p in parameters
        ]

    members = {
        name: member
        for name, member in vars(protocol).items()
        if isinstance(member, property) or getattr(member, "__module__", "") == protocol.__module__
    }
    assert {"start", "exec", "is_running"} < set(members)
    for name, member in members.items():
        assert shape(getattr(ours, name)) == shape(member), name
