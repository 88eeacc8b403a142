"""Compiles the guest into each wheel. `python hatch_build.py` compiles it into the checkout.

A wheel built on Linux carries the guest for its own machine. With DASH_SANDBOXES_WHEEL_ARCH set,
as for a release, it is tagged for that architecture and carries both guests, since the engine may
be on another machine.
"""

import functools
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags

SOURCES = Path(__file__).parent / "src" / "dash_sandboxes" / "_guest"
ARCHITECTURES = ("x86_64", "aarch64")
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-static", "-s"]
LIBRARIES = ["-lrt", "-lpthread"]  # where glibc before 2.34 keeps timer_create, and what that calls
# Bounded, because each release of its compiler may bring new warnings, which are errors here.
ZIG = "ziglang>=0.14,<0.18"


def release_architecture():
    architecture = os.environ.get("DASH_SANDBOXES_WHEEL_ARCH") or None
    if architecture not in (None, *ARCHITECTURES):
        raise ValueError(f"DASH_SANDBOXES_WHEEL_ARCH must be one of {', '.join(ARCHITECTURES)}.")
    return architecture


def compile_guest(compiler):
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "guest")
        sources = sorted(SOURCES.glob("*.c"))
        subprocess.run([*compiler, *FLAGS, *sources, *LIBRARIES, "-o", binary], check=True)
        return binary.read_bytes()


@functools.cache
def native_guest():
    """The guest from this machine's C compiler, if there is one and it can build the guest."""
    if sys.platform != "linux" or release_architecture():
        return None
    try:
        return compile_guest(shlex.split(os.environ.get("CC") or "cc"))
    except (OSError, subprocess.CalledProcessError):
        print("The C compiler cannot build the guest, so Zig's will.", file=sys.stderr)
        return None


def guests():
    """The guest for each architecture we are to carry."""
    if guest := native_guest():
        return {platform.machine(): guest}
    zig = [sys.executable, "-m", "ziglang", "cc", "-target"]
    native = sys.platform == "linux" and not release_architecture()
    wanted = [platform.machine()] if native else ARCHITECTURES
    return {each: compile_guest([*zig, f"{each}-linux-musl"]) for each in wanted}


def compile_guests(folder):
    folder.mkdir(exist_ok=True)
    for architecture, guest in guests().items():
        # Renamed into place, because a running process may be reading the old one.
        with tempfile.TemporaryDirectory(dir=folder) as partial:
            binary = Path(partial, f"guest-{architecture}")
            binary.write_bytes(guest)
            binary.chmod(0o755)
            binary.replace(folder / binary.name)


def platform_tag():
    if architecture := release_architecture():  # static, so any libc will do
        return f"manylinux_2_17_{architecture}.musllinux_1_1_{architecture}"
    return next(tag.platform for tag in sys_tags() if not tag.platform.startswith(("many", "musl")))


class GuestHook(BuildHookInterface):
    def dependencies(self):
        return [] if native_guest() else [ZIG]

    def initialize(self, version, build_data):
        if version == "editable":
            compile_guests(SOURCES / "bin")
            return
        self._built = tempfile.TemporaryDirectory()
        compile_guests(Path(self._built.name))
        build_data["force_include"][self._built.name] = "dash_sandboxes/_guest/bin"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")


if __name__ == "__main__":
    compile_guests(SOURCES / "bin")
