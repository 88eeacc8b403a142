"""Processes that own things, for tests to kill."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import psutil

from tests import support

PRELUDE = "import os, sys\nfrom pathlib import Path\nfrom dash_sandboxes._runtime import reaper\n"
EPILOGUE = "\nprint('ready', reaper.run_id(), flush=True)\nsys.stdin.read()\n"


class Owner(subprocess.Popen):
    """Runs `program` in a process group of its own, then waits for its stdin to close."""

    def __init__(self, program, *, env=None, wrap=lambda *argv: argv, cwd=None, wait=True):
        super().__init__(
            wrap(sys.executable, "-c", PRELUDE + textwrap.dedent(program) + EPILOGUE),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            start_new_session=True,
        )
        self.printed = []
        self._seen = set()
        while wait and not (line := self.stdout.readline()).startswith("ready "):
            assert line, f"the owner exited with {self.wait()}"
            self.printed.append(line.strip())
        if wait:
            self.run_id = line.split()[1]
            self.reapers()

    def kill_group(self, number=signal.SIGKILL):
        os.killpg(self.pid, number)
        self.wait(60)

    def reapers(self):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            argv = process.info["cmdline"] or []
            if any(word.endswith(f"/runs/{self.run_id}") for word in argv):
                found.append(process)
        self._seen.update(process.pid for process in found)
        return found

    def kill_reaper(self):
        (reaper,) = self.reapers()
        reaper.kill()
        support.wait_until(lambda: not self.reapers())

    def wait_for_reaper(self):
        # While the shell turns into Python it has no command line to be found by.
        support.wait_until(lambda: not self.reapers() and not any(map(is_running, self._seen)))

    def __exit__(self, *error):
        if self.poll() is None:
            self.kill_group()
        super().__exit__(*error)
        if hasattr(self, "run_id"):
            self.wait_for_reaper()


def signal_all(processes, number=signal.SIGKILL):
    """In order. One that has ended meanwhile, perhaps along with an earlier one, is skipped."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
