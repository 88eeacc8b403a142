"""Things for real clients to fetch, and the clients that the test image lacks."""

import hashlib
import io
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

from tests import support


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return packed.getvalue()


def write_apt_repository(folder):
    folder.mkdir(exist_ok=True)
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": _tar({"./control": control}),
        "data.tar.gz": _tar({"./etc/greeting": "from apt"}),
    }
    package = b"!<arch>\n" + b"".join(
        f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
        + data.ljust(len(data) + len(data) % 2, b"\n")
        for name, data in members.items()
    )
    (folder / "greeting.deb").write_bytes(package)
    digest = hashlib.sha256(package).hexdigest()
    listing = f"{control}Filename: ./greeting.deb\nSize: {len(package)}\nSHA256: {digest}\n"
    (folder / "Packages").write_text(listing)


def write_python_index(folder):
    (folder / "greeting").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "greeting/greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        info = "greeting-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def write_git_repository(folder):
    if not folder.exists():
        git = ("git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b.test")
        folder.mkdir()
        (folder / "greeting").write_text("from git")
        for step in ("init -q", "add greeting", "commit -qm first", "update-server-info"):
            support.run(*git, *step.split())


def copy_git(folder, inside):
    """This machine's, with its libraries and their loader, for the path `inside` a sandbox."""
    helper = Path(support.run("git", "--exec-path").stdout.strip(), "git-remote-http")
    programs = {"git": shutil.which("git"), "git-remote-http": helper, "git-remote-https": helper}
    (folder / "lib").mkdir(parents=True)
    for name, program in programs.items():
        libraries = re.findall(r"(/\S+) \(0x", support.run("ldd", program).stdout)
        for library in libraries:
            shutil.copy(library, folder / "lib")
        shutil.copy(program, folder / "lib" / name)
        loader = next(Path(each).name for each in libraries if "/ld-" in each)
        run = f"{inside}/lib/{loader} --library-path {inside}/lib {inside}/lib/{name}"
        (folder / name).write_text(f'#!/bin/sh\nGIT_EXEC_PATH={inside} exec {run} "$@"\n')
        (folder / name).chmod(0o755)
    return folder
