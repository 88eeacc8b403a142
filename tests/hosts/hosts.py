"""The kinds of Podman that people have, each with a store of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import support

NAMES = ("rootless-4", "rootful-4", "remote-4", "rootless-5", "rootful-5", "remote-5")


@dataclass
class Host:
    name: str
    env: dict
    user: support.UnprivilegedUser | None
    folder: Path
    service: subprocess.Popen | None = None

    def command(self, *argv, env=None):
        env = self.env | {"PYTHONPATH": support.ROOT} | (env or {})
        if self.user:
            return self.user.command(*argv, env=env)
        return ["env", *(f"{name}={value}" for name, value in env.items()), *map(str, argv)]

    def run(self, *argv, env=None, **options):
        return support.run(*self.command(*argv, env=env), **{"cwd": self.folder} | options)

    def podman(self, *args, **options):
        return self.run("podman", *args, **options)

    def leftovers(self):
        return support.leftovers(self.podman)


@contextlib.contextmanager
def open_host(name, *images):
    kind, version = name.split("-")
    if kind != "rootless" and os.geteuid() != 0:
        pytest.skip("only root can stage a rootful Podman")
    user = support.UnprivilegedUser() if kind == "rootless" else None
    scratch = support.require_isolated()
    folder = Path(tempfile.mkdtemp(prefix=name, dir=scratch if os.geteuid() == 0 else None))
    for part in ("bin", "run", "client"):
        (folder / part).mkdir(mode=0o700)
    program = support.conda_tool("podman5", "podman") if version == "5" else shutil.which("podman")
    (folder / "bin/podman").symlink_to(program)
    if user:
        for path in (folder, *folder.iterdir()):
            os.chown(path, user.uid, user.gid)
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    env |= _own_store(folder)
    if user:
        env["XDG_RUNTIME_DIR"] = folder / "run"
    host = Host(name, env, user, folder)
    with _service(host) if kind == "remote" else contextlib.nullcontext(host) as client:
        assert client.podman("--version").stdout.startswith(f"podman version {version}.")
        for image in images:
            client.podman("load", "--input", support.image_archive(image))
        try:
            yield client
        finally:
            host.podman("rm", "--all", "--force", "--time=0", check=False)


def _own_store(folder):
    """Only where things go. The runtime and the ulimits are left for the product to adapt to."""
    storage = support.storage_conf(folder, store=folder / "storage", run=folder / "run/storage")
    (folder / "containers.conf").write_text(
        f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
        f'[engine]\ntmp_dir = "{folder}/run/libpod/tmp"\nlock_type = "file"\n'
    )
    return {"CONTAINERS_STORAGE_CONF": storage, "CONTAINERS_CONF": folder / "containers.conf"}


@contextlib.contextmanager
def _service(server):
    """As under `podman machine`, the service works as it is and cannot see the client's files."""
    folder, client = server.folder, server.folder / "client"
    settings = folder / "containers.conf"
    baseline = Path(support.baseline_env()["CONTAINERS_CONF"]).read_text()
    settings.write_text(settings.read_text().replace("[engine]\n", baseline))
    script = 'mount -t tmpfs tmpfs "$0" && exec podman system service --time=0 "$1"'
    address = f"unix://{folder}/api.sock"
    argv = server.command("unshare", "--mount", "sh", "-c", script, client, address)
    env = {"PATH": server.env["PATH"], "CONTAINER_HOST": address}
    env |= dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME", "XDG_STATE_HOME"), client)
    with subprocess.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL) as service:
        try:
            support.wait_until((folder / "api.sock").exists)
            yield Host(server.name, env, None, client, service)
        finally:
            service.terminate()
