"""The package as users get it: built, installed outside the checkout, and run."""

import platform
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests import support

pytestmark = pytest.mark.online

UV = Path(sys.executable).with_name("uv")
GUESTS = "dash_sandboxes/_guest/bin/"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# A guest that lacks it came from the fetched compiler, which links musl.
GLIBC_MARK = b"GLIBC_TUNABLES"


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    support.run(UV, "build", "--sdist", "--out-dir", folder, support.ROOT)
    (path,) = folder.glob("*.tar.gz")
    return path


def build_wheel(sdist, folder, **env):
    support.run(UV, "build", "--wheel", "--out-dir", folder, sdist, env=env, timeout=590)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return build_wheel(sdist, tmp_path_factory.mktemp("wheel"))


def guests_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith(GUESTS)]
        return {name.removeprefix(GUESTS + "guest-"): archive.read(name) for name in names}


def runnable_guest(wheel, folder):
    (guest,) = guests_in(wheel).values()
    (folder / "guest").write_bytes(guest)
    (folder / "guest").chmod(0o755)
    assert support.run(folder / "guest", "init", "--", "echo", "ran").stdout == "ran\n"
    return guest


def install_and_score(requirement, folder):
    """The accuracy of the first example, in a new environment that cannot see the checkout."""
    python = folder / "venv" / "bin" / "python"
    support.run(UV, "venv", "--python", sys.executable, folder / "venv")
    support.run(UV, "pip", "install", "--python", python, requirement, cwd=folder)
    for name in ("first_task.py", "scripted.py"):
        shutil.copy(support.ROOT / "examples" / "tasks" / name, folder)
    env = {"PYTHONPATH": "", "DASH_SANDBOXES_IMAGE": support.DEBIAN}

    where = "import dash_sandboxes; print(dash_sandboxes.__file__)"
    assert support.run(python, "-c", where, env=env, cwd=folder).stdout.startswith(str(folder))
    assert "doctor" in support.run(python.with_name("dash-sandboxes"), "--help", env=env).stdout

    argv = support.eval_command("first_task.py", log_dir=folder / "logs", python=python)
    done = support.run(support.ROOT / "scripts" / "isolated", *argv, env=env, cwd=folder)
    log = support.read_log(folder / "logs")
    assert log.status == "success", done.stdout + done.stderr
    return log.results.scores[0].metrics["accuracy"].value


def test_the_sdist_holds_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        files = [member for member in archive if member.isfile()]
        assert [f.name for f in files if archive.extractfile(f).read(4) == b"\x7fELF"] == []


def test_the_wheel_is_for_this_platform_and_any_python(wheel):
    assert wheel.name.endswith(f"-py3-none-linux_{platform.machine()}.whl")
    assert list(guests_in(wheel)) == [platform.machine()]
    with zipfile.ZipFile(wheel) as archive:
        assert "dash_sandboxes/py.typed" in archive.namelist()


def test_a_wheel_built_from_the_sdist_runs_an_eval(wheel, tmp_path):
    assert install_and_score(wheel, tmp_path) == 1.0


def test_an_install_from_git_runs_an_eval(sdist, tmp_path):
    # A repository of its own, so that this tests the working tree and not the last commit.
    support.run(
        "tar", "-xf", sdist, "-C", tmp_path, "--one-top-level=clone", "--strip-components=1"
    )
    git = ["git", "-C", tmp_path / "clone", "-c", "user.name=Test", "-c", "user.email=test@test"]
    support.run(*git, "init")
    support.run(*git, "add", ".")
    support.run(*git, "commit", "--no-gpg-sign", "-m", "All")

    assert install_and_score(f"git+file://{tmp_path}/clone", tmp_path) == 1.0


def test_the_guest_compiles_where_the_compiler_fortifies_by_default(sdist, tmp_path):
    # Ubuntu's does, and then warns of more.
    wheel = build_wheel(sdist, tmp_path, CC="cc -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")

    assert GLIBC_MARK in runnable_guest(wheel, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the old C library is for x86_64")
def test_the_guest_compiles_with_a_glibc_before_2_34(sdist, tmp_path):
    compiler = support.conda_tool("old-glibc", "x86_64-conda-linux-gnu-gcc")

    assert GLIBC_MARK in runnable_guest(build_wheel(sdist, tmp_path, CC=compiler), tmp_path)


@pytest.mark.slow
def test_a_compiler_that_fails_only_on_the_guest_gives_way_to_a_fetched_one(sdist, tmp_path):
    wheel = build_wheel(sdist, tmp_path, CC="cc -Dtimer_create=not_in_this_libc")

    assert GLIBC_MARK not in runnable_guest(wheel, tmp_path)


@pytest.mark.slow
def test_with_no_compiler_the_build_fetches_one(sdist, tmp_path):
    wheel = build_wheel(sdist, tmp_path, CC="no-such-compiler")

    assert install_and_score(wheel, tmp_path) == 1.0


@pytest.mark.slow
def test_a_release_wheel_carries_both_guests(sdist, tmp_path):
    wheel = build_wheel(sdist, tmp_path, DASH_SANDBOXES_WHEEL_ARCH=platform.machine())

    machines = {
        name: int.from_bytes(elf[18:20], "little") for name, elf in guests_in(wheel).items()
    }
    assert machines == ELF_MACHINES
    assert f"-py3-none-manylinux_2_17_{platform.machine()}." in wheel.name
    assert install_and_score(wheel, tmp_path) == 1.0
