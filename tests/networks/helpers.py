"""Sandboxes on networks of ours, and their processes as the host sees them."""

import json
import os
from pathlib import Path

from dash_sandboxes import SyncSandbox
from tests.clusters.helpers import processes

WORKER = r"-m dash_sandboxes\._engines\.worker\.main$"


def gateways():
    """They have their worker's command line, but hold namespaces."""
    return [each for each in processes(WORKER) if _holds_a_namespace(each.pid)]


def _holds_a_namespace(pid):
    try:
        return any(
            str(fd.readlink()).startswith("net:") for fd in Path(f"/proc/{pid}/fd").iterdir()
        )
    except OSError:
        return False


def other_network_namespaces():
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        for link in (*process.glob("task/*/ns/net"), *process.glob("fd/*")):
            try:
                found.add(str(link.readlink()))
            except OSError:
                continue
    return {each for each in found if each.startswith("net:")} - {os.readlink("/proc/self/ns/net")}  # noqa: PTH115


def serving(text, port=80):
    """A command that answers every request with this text."""
    return [
        "sh",
        "-c",
        f"mkdir -p /tmp/w; echo {text} >/tmp/w/index.html; exec httpd -f -p {port} -h /tmp/w",
    ]


def answers(port=80):
    return {"test": f"wget -qO- 127.0.0.1:{port}", "interval": "100ms", "retries": 200}


def output(box, command, **options):
    done = box.exec(command, timeout=120, **options)
    assert done.success, done.stdout + done.stderr
    return done.stdout.strip()


def rows(box):
    return {(c.service, c.host, c.port, c.allowed) for c in box.record().connections}


class Projects:
    """Writes compose files for one engine. A service is an idle busybox unless it says more."""

    def __init__(self, engine, image, folders):
        self.engine, self.image, self._folders = engine, image, folders

    def config(self, services, top=None, **fields):
        usual = {"image": self.image("busybox"), "command": "sleep 1d", "init": True}
        file = self._folders.mktemp("compose") / "compose.yaml"
        given = {name: usual | keys for name, keys in services.items()}
        file.write_text(json.dumps({"services": given, **(top or {})}).replace("$", "$$"))
        return self.engine.config_type(file=file, **self.engine.fields, **fields)

    def sandbox(self, services, top=None, **fields):
        return SyncSandbox(self.config(services, top, **fields))

    def bare(self, name="busybox", **fields):
        config = self.engine.config_type(image=self.image(name), **self.engine.fields, **fields)
        return SyncSandbox(config)
