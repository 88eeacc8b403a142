"""A bridge server that follows the wire description, faults included. It shares no code with ours.

It runs inside the container that it serves, so no command can reach the host:

    reference_server.py FOLDER HOST_FOLDER NAME=OPTIONS_AS_JSON...

Options: revision, merge (stderr into stdout, as on Harbor's Docker backend), user, budget.
Each call adds a line to FOLDER/NAME.ledger.jsonl.
"""

import base64
import json
import os
import pwd
import re
import secrets
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

MAX_FILE = 32 << 20
MAX_REQUEST = 33 << 20


class Refused(Exception):
    def __init__(self, code, error, **more):
        self.reply = {"ok": False, "code": code, "error": error, **more}


class Bridge:
    def __init__(self, revision="080494d", merge=False, user="root", budget=None):
        self.revision, self.merge, self.budget = revision, merge, budget
        self.account = pwd.getpwnam(user)
        self.nonce = secrets.token_hex(16)
        self.temp_dir = f"/tmp/stella-eval-{self.nonce[:8]}"
        self.workdir = self.account.pw_dir
        self.shell('mkdir -p "$1"', self.temp_dir)

    def run(self, argv, **options):
        identity = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        options = {"stderr": subprocess.PIPE, "input": b""} | options
        return subprocess.run(
            argv, stdout=subprocess.PIPE, start_new_session=True, **identity, **options
        )

    def shell(self, script, *args, limit=30, **options):
        done = self.run(["timeout", str(limit), "bash", "-c", script, "-", *args], **options)
        if done.returncode == 44:
            raise Refused("not_found", f"{args[0]}: no such file or directory")
        if done.returncode:
            raise Refused("internal", done.stderr.decode(errors="replace"))
        return done.stdout

    def answer(self, body):
        if len(body) > MAX_REQUEST:
            raise Refused("too_large", "request too large")
        try:
            request = json.loads(body)
        except ValueError:
            raise Refused("bad_request", "not JSON") from None
        if request.get("nonce") != self.nonce:
            raise Refused("bad_nonce", "nonce mismatch")
        operation = getattr(self, f"op_{request.get('op')}", None)
        if not operation:
            raise Refused("bad_op", "unknown op")
        if self.revision == "430a429" and request["op"] != "ping" and (self.budget or 2) < 2:
            raise Refused("deadline_exceeded", "the trial is out of time")
        return {"ok": True, **operation(request)}

    def op_ping(self, request):
        return {}

    def op_exec(self, request):
        limit = min(filter(None, (request.get("timeout_sec"), self.budget)))
        done = self.run(
            ["timeout", "-k", "5", str(limit), "bash", "-c", request["command"]],
            cwd=request.get("cwd") or self.workdir,
            env=os.environ | (request.get("env") or {}),
            stderr=subprocess.STDOUT if self.merge else subprocess.PIPE,
        )
        code = done.returncode if done.returncode >= 0 else 128 - done.returncode
        reply = {
            "stdout": done.stdout.decode(errors="ignore"),
            "stderr": (done.stderr or b"").decode(errors="ignore"),
            "return_code": code,
        }
        if code in (124, 137):
            reply |= {"return_code": -1, "stderr": f"command timed out after {limit} seconds"}
            if self.revision == "080494d":
                reply["timed_out"] = True
        return reply

    def op_stat(self, request):
        path = Path(request["path"])
        special = path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir()))
        if self.revision == "430a429" and special:
            raise Refused("non_regular", f"{path}: not a regular file")
        script = '[ -e "$1" ] || exit 44; [ -d "$1" ] || wc -c <"$1"'
        # The description allows a FIFO 30 s; the outcome is the same sooner.
        size = self.shell(script, path, limit=1 if path.is_fifo() else 30)
        return {"is_dir": not size, "size": int(size or 0)}

    def op_read_file(self, request):
        info = self.op_stat(request)
        if info["is_dir"]:
            raise Refused("is_dir", "is a directory")
        if info["size"] > MAX_FILE:
            raise Refused("too_large", "too large", size=info["size"], limit=MAX_FILE)
        return {"data": base64.b64encode(Path(request["path"]).read_bytes()).decode()}

    def op_write_file(self, request):
        path = request["path"]
        draft = f"{path}.tmp"
        self.shell('mkdir -p "${1%/*}/"', path)
        # As `docker cp` does, this makes a file of root's, whose mode only root can then set.
        try:
            Path(draft).write_bytes(base64.b64decode(request.get("data") or ""))
        except OSError as error:
            why = f"cp failed: write {draft}: {error.strerror.lower()}. Return code: 1."
            raise Refused("internal", why) from None
        script = 'chmod "$3" "$2" && mv -f "$2" "$1" || { rm -f "$2"; exit 1; }'
        self.shell(script, path, draft, f"{request.get('mode') or 0o644:o}")
        return {}


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        body = self.rfile.read(MAX_REQUEST + 1)
        try:
            reply = self.server.bridge.answer(body)
        except Refused as refused:
            reply = refused.reply
        except Exception as error:
            reply = Refused("internal", repr(error)).reply
        op = re.search(rb'"op": ?"(\w+)"', body)
        line = {"op": op and op[1].decode(), "code": reply.get("code")}
        with self.server.ledger.open("a") as ledger:
            ledger.write(json.dumps(line) + "\n")
        self.wfile.write(json.dumps(reply).encode())


def main(folder, host_folder, *bridges):
    assert Path("/run/.containerenv").exists(), "this runs only in a container"
    for name, _, options in (bridge.partition("=") for bridge in bridges):
        server = Server(f"{folder}/{name}.sock", Handler)
        server.ledger = Path(folder, f"{name}.ledger.jsonl")
        server.bridge = bridge = Bridge(**json.loads(options))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        binding = {
            "socket": f"{host_folder}/{name}.sock",
            "nonce": bridge.nonce,
            "workdir": bridge.workdir,
            "temp_dir": bridge.temp_dir,
        }
        partial = Path(folder, f"{name}.partial")
        partial.write_text(json.dumps(binding))
        partial.rename(partial.with_suffix(".json"))
    time.sleep(24 * 3600)


if __name__ == "__main__":
    main(*sys.argv[1:])
