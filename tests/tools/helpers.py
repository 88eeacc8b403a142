import hashlib
import json

from dash_sandboxes.tools import read_ledger
from tests import support


def digest(value):
    """The documented hash, worked out without the product's code."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def images():
    return set(support.podman("images", "--all", "--quiet", "--no-trunc").stdout.split())


class Audited:
    """A core whose every call is checked to add exactly one line, which matches the reply."""

    def __init__(self, core):
        self.core = core

    @property
    def root(self):
        return self.core.root

    def lines(self):
        return list(read_ledger(self.core.ledger_path))

    def call(self, tool, args):
        before = self.core.ledger_path.read_bytes()
        reply = self.core.call(tool, args)
        (added,) = self.core.ledger_path.read_bytes().removeprefix(before).splitlines()
        line = json.loads(added)
        assert (line["ok"], line["error"]) == (reply["ok"], reply.get("error"))
        assert line["output_sha256"] == digest(reply)
        return reply

    def ok(self, tool, /, **args):
        reply = self.call(tool, args)
        assert reply["ok"] is True, reply
        return reply

    def refused(self, code, tool, /, **args):
        reply = self.call(tool, args)
        assert (reply["ok"], reply.get("error")) == (False, code), reply
        return reply

    def sh(self, script, name=None):
        """For cores whose policy allows `sh`."""
        if name:
            return self.ok("sandbox.env.run", name=name, argv=["sh", "-c", script])["stdout"]
        return self.ok("cmd.run", argv=["sh", "-c", script])["stdout"]
