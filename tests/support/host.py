"""The machine that runs the tests, and what `scripts/setup` put on it."""

import os
import shlex
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHOW_NAMESPACES = "readlink /proc/self/ns/pid; readlink /proc/self/ns/mnt"


def dev_cache():
    if named := os.environ.get("DASH_DEV_CACHE"):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dash-sandboxes-dev"


def require_isolated():
    """Return the run's scratch folder, or fail before anything touches the user's own Podman."""
    if os.environ.get("DASH_SANDBOXES_TEST_ISOLATED") != "1":
        raise RuntimeError("This needs a private Podman: run it through scripts/isolated.")
    return Path(os.environ["DASH_TEST_SCRATCH"])


def require_not_our_namespaces(shown):
    """`shown` is what `SHOW_NAMESPACES` printed where the damage is about to be done."""
    for kind, inside in zip(("pid", "mnt"), shown.split(), strict=True):
        assert inside.startswith(f"{kind}:[")
        assert inside != str(Path("/proc/self/ns", kind).readlink())


def require_own_namespaces(box):
    """Call it before a test kills every process of a `SyncSandbox` or edits its system files."""
    require_not_our_namespaces(box.exec(["sh", "-c", SHOW_NAMESPACES]).stdout)


def made_by_setup(path):
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run scripts/setup --all.")
    return path


def conda_tool(environment, program=None):
    """A program that a set-up step installed with `conda_env ENVIRONMENT ...`."""
    return made_by_setup(dev_cache() / "conda" / environment / "bin" / (program or environment))


def peer_python(name):
    """The Python of a virtualenv that a set-up step made with `peer_venv NAME ...`."""
    return made_by_setup(dev_cache() / "venvs" / name / "bin" / "python")


def run(*argv, check=True, env=None, text=True, timeout=300, **options):
    """Run a command and capture its output. `env` adds to ours; a failure shows the output."""
    argv = [str(word) for word in argv]
    if options.get("input") is None:
        options.setdefault("stdin", subprocess.DEVNULL)
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(
        argv, env=environment, capture_output=True, text=text, timeout=timeout, **options
    )
    if check and done.returncode:
        raise AssertionError(
            f"{shlex.join(argv)} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
    return done


def wait_until(condition, timeout=60, interval=0.05):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} stayed false for {timeout} s"
        time.sleep(interval)
    return value
