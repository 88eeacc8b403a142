"""The providers that we measure, each in a process of its own, and the bare podman CLI."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import Seconds
from tests import support

OURS, OCI = "Our `podman`", "Our `oci`"
RIVAL, DOCKER = "inspect-podman", "Inspect's Docker provider"
LOCAL, BARE = "Inspect's `local` (no isolation)", "The Podman CLI"

# What Inspect's Docker provider writes for a task that has no compose file.
SERVICE = {
    "image": support.DEBIAN,
    "x-local": True,
    "command": "tail -f /dev/null",
    "init": True,
    "stop_grace_period": "1s",
}


def compose_file(folder, name, **document):
    path = folder / name / "compose.yaml"
    path.parent.mkdir()
    path.write_text(json.dumps(document))
    return str(path)


def one_service(folder):
    return compose_file(folder, "one", services={"default": SERVICE | {"network_mode": "none"}})


@dataclass
class Contender:
    type: str
    python: str = sys.executable
    env: dict = field(default_factory=dict)

    def config(self, file):
        return None if self.type == "local" else file


def contenders():
    python = support.peer_python("inspect-podman")
    settings = {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "INSPECT_PODMAN_COMPOSE": "podman-compose",
    }
    found = {
        OURS: Contender("podman"),
        OCI: Contender("oci"),
        RIVAL: Contender("podman", str(python), settings | support.baseline_env()),
    }
    if os.environ.get("DASH_BENCH_DOCKER"):  # scripts/bench found an engine that answers
        found[DOCKER] = Contender("docker")
    return found | {LOCAL: Contender("local")}


class Worker:
    """The other end of worker.py."""

    def __init__(self, contender):
        self.config = contender.config
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed by close()
        self._process = subprocess.Popen(
            [contender.python, "-P", Path(__file__).with_name("worker.py"), contender.type],
            env=os.environ | contender.env | {"INSPECT_DISPLAY": "plain"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def ask(self, method, *arguments):
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        self._log.seek(0)
        raise RuntimeError(f"{self._process.args[0]} failed in {method}:\n{self._log.read()}")

    def timer(self, method, *arguments):
        """A contender for `Bench.interleave`."""
        return lambda: Seconds(self.ask(method, *arguments))

    def close(self):
        self._process.communicate()
        self._log.close()


@contextmanager
def workers(*, without=()):
    """A worker for each provider. All that they started must be gone at the end."""
    before = support.leftovers()
    with ExitStack() as stack:
        started = {}
        for name, contender in contenders().items():
            if name not in without:
                started[name] = Worker(contender)
                stack.callback(started[name].close)
        yield started
    assert support.leftovers() == before


@contextmanager
def open_sandboxes(providers, file):
    for worker in providers.values():
        worker.ask("open", worker.config(file))
    yield
    for worker in providers.values():
        worker.ask("close")


@contextmanager
def bare_container():
    options = ["--detach", "--init", "--network=none"]
    container = support.podman("run", *options, support.DEBIAN, "sleep", "infinity").stdout.strip()
    try:
        yield container
    finally:
        support.podman("rm", "--force", "--time=0", container)


def bare_run():
    support.podman("run", "--rm", "--network=none", support.DEBIAN, "echo", "hello")
