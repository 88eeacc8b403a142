"""Looking at the cluster from outside the product."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import psutil

from dash_sandboxes._runtime.loop import call_sync
from tests import support

TASKS = Path(__file__).with_name("tasks.py")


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
    folders = Path(tempfile.gettempdir()).glob("dash-sandboxes-*/layer")
    instances = [f"instance {each.pid}" for each in processes("Apptainer instance: ")]
    return {*squeue("job %i"), *instances, *map(str, folders)}


def compose(image="localhost/image", **service):
    defaults = {"image": image, "command": "sleep 1d", "network_mode": "none"}
    return {"services": {"default": {k: v for k, v in (defaults | service).items() if v}}}


def path_without(folder, *programs):
    """A PATH that has all but these programs."""
    folder.mkdir()
    for directory in map(Path, os.environ["PATH"].split(os.pathsep)):
        with contextlib.suppress(OSError):
            for program in directory.iterdir():
                if program.name not in programs and not (folder / program.name).is_symlink():
                    (folder / program.name).symlink_to(program)
    return str(folder)


@contextlib.contextmanager
def environment_of(provider, config):
    """A provider's whole lifecycle around one sample, with no eval running."""
    call_sync(provider.task_init("startup", config))
    try:
        made = call_sync(provider.sample_init("test", config, {}))
        yield made["default"]
        call_sync(provider.sample_cleanup("test", config, made, False))
    finally:
        call_sync(provider.task_cleanup("shutdown", config, True))
