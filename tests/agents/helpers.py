"""The engines, mounts and evals of these tests."""

import os
import subprocess
from pathlib import Path

import pytest

from tests import support
from tests.contract.engines import ENGINES, slow_except
from tests.support.host import made_by_setup

TASKS = Path(__file__).with_name("tasks.py")


def on_every_engine(in_ci=None):
    cases = [each for each in ENGINES if not each.id.startswith("slurm-")]
    return pytest.mark.parametrize("engine", slow_except(in_ci, cases))


def installed(name):
    return made_by_setup(support.dev_cache() / "agents" / name)


def python_packages():
    """The mount that gives the image's Python `openai` and `mcp`."""
    return installed("packages"), "/usr/local/lib/python3.11/dist-packages"


def run_task(name, *options, **more):
    return support.run_eval(f"{TASKS}@{name}", *options, model=None, **more)


def assert_correct(sample):
    assert sample.error is None, sample.error.traceback
    assert sample.scores["includes"].value == "C"


class RunningEval(subprocess.Popen):
    """An `inspect eval` that writes its log and its output into a folder."""

    def __init__(self, name, options, folder, **variables):
        self._output = folder / "output"
        argv = support.eval_command(f"{TASKS.name}@{name}", *options, log_dir=folder)
        env = os.environ | {"PYTHONPATH": str(support.ROOT), "PYTHONUNBUFFERED": "1"} | variables
        with self._output.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            super().__init__(argv, cwd=TASKS.parent, env=env, **streams)

    @property
    def output(self):
        return self._output.read_text()

    def run_until(self, condition):
        found = support.wait_until(lambda: self.poll() is not None or condition(), 300, 0.2)
        assert self.returncode is None, "The eval ended too soon."
        return found

    def __exit__(self, *error):
        self.kill()
        print(self.output)
        super().__exit__(*error)
