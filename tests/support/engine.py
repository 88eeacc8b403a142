"""The bare engines, for arranging a test and for checking the product from outside."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import psutil

from tests.support.host import dev_cache, made_by_setup, require_isolated, run, wait_until

BUSYBOX = "localhost/dash-test-busybox"
DEBIAN = "localhost/dash-test-debian"
SCRATCH = "localhost/dash-test-scratch"


def baseline_env():
    """Settings that make plain Podman work on this host. Never give them to the product."""
    return {"CONTAINERS_CONF": str(require_isolated() / "baseline.conf")}


def podman(*args, env=None, **options):
    # Podman drops a file named `oom` into its working directory.
    options.setdefault("cwd", require_isolated())
    return run("podman", *args, env=baseline_env() | (env or {}), **options)


def storage_conf(folder, *, store, run, driver="overlay", overlay_options=""):
    """Write a file into `folder` for CONTAINERS_STORAGE_CONF to name, and return its path."""
    path = folder / "storage.conf"
    path.write_text(
        f'[storage]\ndriver = "{driver}"\ngraphroot = "{store}"\nrunroot = "{run}"\n'
        f'rootless_storage_path = "{store}"\n'  # a rootless Podman 4 reads only this one
        f"[storage.options.overlay]\n{overlay_options}\n"
    )
    return path


def wrap_podman(folder, script):
    """A PATH on which `podman` runs `script` first."""
    real = shlex.quote(shutil.which("podman"))
    (folder / "podman").write_text(f'#!/bin/sh\n{script}\nexec {real} "$@"\n')
    (folder / "podman").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def image_archive(image):
    """A test image in `podman save` format."""
    return made_by_setup(dev_cache() / "images" / f"{image.removeprefix('localhost/')}.tar")


def _list_containers(cli):
    """Podman fails to list them if another process removes one meanwhile."""
    try:
        return cli("ps", "--all", "--external", "--format", "{{.Names}}")
    except AssertionError as error:
        if "container not known" not in str(error):
            raise
        return None


def leftovers(cli=podman):
    """Every container, network and volume in the store, as a set of "KIND NAME"."""
    listings = {
        "container": wait_until(lambda: _list_containers(cli)),
        "network": cli("network", "ls", "--format", "{{.Name}}"),
        "volume": cli("volume", "ls", "--format", "{{.Name}}"),
    }
    found = {f"{kind} {name}" for kind, done in listings.items() for name in done.stdout.split()}
    return found - {"network podman"} | oci_leftovers()


def oci_leftovers():
    """Every folder, mount and runtime's record of an `oci` sandbox of this user's."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    folders = {str(each) for each in state.glob("dash-sandboxes/oci-*/*/*")}
    run = Path(os.environ.get("XDG_RUNTIME_DIR") or "/run")
    roots = ("containers", "containers/storage", "tmp*")
    records = {str(each) for r in roots for each in run.glob(f"{r}/dash-sandboxes/*/[0-9a-f]*")}
    mounts = {each.mountpoint for each in psutil.disk_partitions(all=True)}
    return folders | records | {each for each in mounts if "/dash-sandboxes/" in each}


def apptainer_leftovers():
    """Every instance, and every folder or record of one. Needs a pid namespace of our own."""
    folders = Path(tempfile.gettempdir()).glob("dash-sandboxes-*/layer")
    records = Path.home().glob(".local/state/dash-sandboxes/apptainer-*/*")
    instances = {
        f"instance {each.pid}"
        for each in psutil.process_iter(["cmdline"])
        if "Apptainer instance: " in " ".join(each.info["cmdline"] or ())
    }
    return instances | set(map(str, (*folders, *records)))
