"""Runs the probe in each service under one provider, and prints all that it said as JSON.

usage: python -m tests.vm.oracle.record docker|PROVIDER IMAGE HOST_ADDRESS
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import yaml

import dash_sandboxes

PROJECT = Path(__file__).with_name("compose.yaml")


@contextlib.contextmanager
def under_docker():
    def docker(*args):
        return subprocess.check_output(["docker", *args], text=True)

    def run(service, user, argv):
        return docker("exec", *([f"--user={user}"] if user else []), f"oracle-{service}-1", *argv)

    compose = ("compose", "--progress=quiet", f"--file={PROJECT}", "--project-name=oracle")
    try:
        docker(*compose, "up", "--detach")
        yield run
    finally:
        docker(*compose, "down", "--volumes", "--timeout=0")


@contextlib.contextmanager
def under_us(provider):
    def run(service, user, argv):
        done = box.service(service).exec(argv, user=user)
        assert done.returncode == 0, done
        return done.stdout

    config = getattr(dash_sandboxes, f"{provider.title()}Config")(file=PROJECT)
    with dash_sandboxes.SyncSandbox(config) as box:
        yield run


def record(provider):
    """Three views of each service: its main process, a command, and one as another user."""
    said = {}
    with under_docker() if provider == "docker" else under_us(provider) as run:
        for name, service in yaml.safe_load(PROJECT.read_text())["services"].items():
            both = run(name, None, ["/probe", "both"])
            said[f"{name}.main"], said[f"{name}.exec"] = both.split("\f")
            said[f"{name}.other"] = run(name, "root" if "user" in service else "agent", ["/probe"])
    return said


if __name__ == "__main__":
    provider, image, address = sys.argv[1:]
    with socket.create_server(("", 0)) as listener:
        port = str(listener.getsockname()[1])
        os.environ |= {"PROBE_IMAGE": image, "HOST_ADDRESS": address, "HOST_PORT": port}
        json.dump(record(provider), sys.stdout)
