"""Looking at the cluster from outside the product."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

import psutil

from dash_sandboxes import ApptainerConfig, Sandbox
from dash_sandboxes._loading.resolve import Resolved, resolve, with_overrides
from tests import support

TASKS = Path(__file__).with_name("tasks.py")
STATE = Path.home() / ".local" / "state" / "dash-sandboxes"


def archive_of(image):
    return f"docker-archive:{support.image_archive(image)}"


def squeue(fields="%i", *options):
    return support.run("squeue", "--noheader", f"--format={fields}", *options).stdout.splitlines()


def only_job():
    """Earlier tests' jobs may still be completing."""
    (job,) = squeue("%i", "--states=RUNNING")
    return job


def processes(pattern):
    """Those whose command line matches. The tests have a pid namespace of their own."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if re.search(pattern, " ".join(process.cmdline())):
                found.append(process)
    return found


def sleepers():
    return processes("^sleep 4321")


def leftovers():
    return {*squeue("job %i"), *map(str, STATE.glob("slurm/*")), *support.apptainer_leftovers()}


def compose(image="localhost/image", **service):
    defaults = {"image": image, "command": "sleep 1d", "network_mode": "none"}
    return {"services": {"default": {k: v for k, v in (defaults | service).items() if v}}}


def from_compose(image, top=None, config_type=ApptainerConfig, **service):
    config = config_type(image=image)
    project = resolve(compose(**service) | (top or {}), config_type).project
    return Sandbox(Resolved(config, with_overrides(project, config)))


def cli(*arguments, **options):
    return support.run(sys.executable, "-m", "dash_sandboxes._cli", *arguments, **options)


def doctor(provider, *wrapper, **options):
    """Its exit code, and its checks."""
    argv = (sys.executable, "-m", "dash_sandboxes._cli", "doctor", "--json", "--provider", provider)
    done = support.run(*wrapper, *argv, check=False, **options)
    return done.returncode, json.loads(done.stdout)["checks"]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def listed(*options):
    """What `dash-sandboxes ps` gives, by name. A name that comes twice is a failure."""
    sandboxes = json.loads(cli("ps", "--json", *options).stdout)["sandboxes"]
    by_name = {each["name"]: each for each in sandboxes}
    assert len(by_name) == len(sandboxes), sandboxes
    return by_name


@contextlib.contextmanager
def allocation(monkeypatch, *options):
    """Inside, Slurm sandboxes are steps of this job."""
    granted = support.run("salloc", "--no-shell", *options).stderr
    job = re.search(r"Granted job allocation (\d+)", granted)[1]
    monkeypatch.setenv("SLURM_JOB_ID", job)
    try:
        yield job
    finally:
        support.run("scancel", job)


def path_without(folder, *programs):
    """A PATH that has all but these programs."""
    folder.mkdir()
    for directory in map(Path, os.environ["PATH"].split(os.pathsep)):
        with contextlib.suppress(OSError):
            for program in directory.iterdir():
                if program.name not in programs and not (folder / program.name).is_symlink():
                    (folder / program.name).symlink_to(program)
    return str(folder)
