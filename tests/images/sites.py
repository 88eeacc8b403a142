"""A machine of a test's own: an empty store and cache, and the commands that a user runs there."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from dash_sandboxes._engines.apptainer.shelf import size_in
from tests import support
from tests.hosts.hosts import open_host

TASKS = Path(__file__).with_name("tasks.py")
BUDGET = "DASH_SANDBOXES_IMAGE_BUDGET"
KIND = "rootful-4" if os.geteuid() == 0 else "rootless-4"


class Site:
    def __init__(self, host, provider, registry):
        self.host, self.provider, self.folder = host, provider, host.folder
        self.env = {"XDG_CACHE_HOME": self.folder / "cache"}
        self.env |= {name: os.environ[name] for name in ("SLURM_CONF",) if name in os.environ}
        self.env |= registry.settings_in(self.folder) if registry else {}

    def podman(self, *args, **options):
        return self.host.podman(*args, env=self.env, **options)

    def start(self, *argv, env=None):
        argv = self.host.command(*argv, env=self.env | (env or {}))
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, cwd=self.folder, text=True, **streams)

    def command(self, *args):
        return [sys.executable, "-m", "dash_sandboxes._cli", "images", *args]

    def images(self, *args, env=None, **options):
        """`dash-sandboxes images ...`, for this site's provider."""
        argv = self.command(*args, "--provider", self.provider)
        return self.host.run(*argv, env=self.env | (env or {}), **options)

    def listed(self):
        return json.loads(self.images("list", "--json").stdout)["images"]

    def names(self):
        return {each["name"] for each in self.listed()}

    def task(self, pairs, **arguments):
        """The words that name a task with these [mark, image] pairs."""
        file = Path(tempfile.mkdtemp(dir=self.folder), "samples.json")
        file.parent.chmod(0o755)
        file.write_text(json.dumps(pairs))
        given = {"file": file, "provider": self.provider, **arguments}
        words = (word for name, value in given.items() for word in ("-T", f"{name}={value}"))
        return [os.path.relpath(TASKS, self.folder), *words]

    def start_eval(self, task, *args, env=None):
        logs = Path(tempfile.mkdtemp(dir=self.folder))
        logs.chmod(0o777)
        run = self.start(*support.eval_command(*task, *args, log_dir=logs), env=env)
        run.logs = logs
        return run

    def finish(self, run):
        """Its log, if it wrote one, and what it printed."""
        output = run.communicate()[0]
        print(output)
        return (support.read_log(run.logs) if any(run.logs.iterdir()) else None), output

    def eval(self, task, *args, env=None):
        return self.finish(self.start_eval(task, *args, env=env))

    def bytes_stored(self):
        """As the engines' own files tell it, and not our notes."""
        cache, total = self.folder / "cache" / "dash-sandboxes", 0
        with contextlib.suppress(FileNotFoundError):
            layers = (self.folder / "storage/overlay-layers/layers.json").read_bytes()
            total += sum(layer.get("diff-size", 0) for layer in json.loads(layers))
        for path in (*cache.glob("apptainer/[0-9a-f]*-*"), *cache.glob("archives/*.tar")):
            with contextlib.suppress(FileNotFoundError):
                total += size_in(path) if path.is_dir() else path.stat().st_size
        return total

    @contextlib.contextmanager
    def watching(self):
        """Gives a list that fills with readings of `bytes_stored`."""
        readings, ended = [], threading.Event()

        def watch():
            while not ended.wait(0.05):
                readings.append(self.bytes_stored())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield readings
        finally:
            ended.set()
            watcher.join()


@contextlib.contextmanager
def open_site(provider="podman", registry=None, kind=KIND):
    with open_host(kind) as host:
        yield Site(host, provider, registry)


def scores(log):
    """Each sample's, or its error."""
    assert log and log.samples, log and log.error
    ordered = sorted(log.samples, key=lambda each: (each.epoch, each.id))
    return [each.error.message if each.error else each.scores["exact"].value for each in ordered]


def first_start(log):
    return min(each.metadata["started"] for each in log.samples)


def published(registry, count, size=1000, prefix="image"):
    """[mark, image] pairs."""
    marks = [f"{prefix}{number}" for number in range(count)]
    return [[mark, registry.publish(mark, size)[0]] for mark in marks]
