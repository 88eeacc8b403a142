"""What this host's Podman is and can do."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._errors import EngineError
from ..._runtime.once import Once
from ..._runtime.paths import read_if_there
from ..cgroups import CGROUPS
from . import conf_files, obstacles, saved_info
from .client import DOCTOR, Podman, StoreAddress, failure_or_raise, login
from .client.address import INSTALL

OLDEST = (4, 3)


@dataclass(frozen=True, kw_only=True, eq=False)
class Host:
    """The machine that runs the containers; over a remote connection, the server."""

    version: tuple[int, ...]
    architecture: str
    rootless: bool
    remote: bool
    selinux: bool
    default_runtime: str
    cgroup_version: int
    cgroup_manager: str
    # The cgroup controllers whose limits take effect.
    controllers: frozenset[str]
    network_backend: str
    info: Mapping[str, Any]

    @functools.cached_property
    def runtime(self) -> str:
        """The default runtime, unless it is known not to work here and another does."""
        crun_fails = self.default_runtime == "crun" and not self.remote and cgroups_are_hybrid()
        return (find_program("runc") if crun_fails else None) or self.default_runtime

    def runtime_for(self, asked: str | None) -> str:
        # `runtime: runc` is how a Compose file asks for the ordinary one.
        is_ordinary = asked == "runc" and (self.remote or not find_program("runc"))
        return asked if asked and not is_ordinary else self.runtime

    def id_ranges(self, kind: Literal["uidmap", "gidmap"]) -> Sequence[Mapping[str, int]]:
        """Of a rootless Podman. Each has a `container_id`, a `host_id` and a `size`."""
        return (self.info["host"].get("idMappings") or {}).get(kind) or ()

    def folder_of(
        self,
        kind: Literal["containers", "images"],
        under: Literal["graphRoot", "runRoot"] = "graphRoot",
    ) -> Path:
        """Where the store keeps a folder of records for each of them, named by its id."""
        store = self.info.get("store", {})
        return Path(store.get(under) or "/", f"{store.get('graphDriverName')}-{kind}")

    @property
    def passes_descriptors(self) -> bool:
        """A remote client accepts --preserve-fds and passes nothing."""
        return not self.remote

    @functools.cached_property
    def engine_settings(self) -> Mapping[str, list[str]]:
        """What the user's files list under [engine], by key: names of runtimes, or folders."""
        keys = ("runtimes", "cdi_spec_dirs", "helper_binaries_dir")
        found: dict[str, list[str]] = {key: [] for key in keys}
        for path in conf_files.all_files():
            with contextlib.suppress(EngineError):
                engine = conf_files.load(path).get("engine", {})
                for key, listed in found.items():
                    listed += [each for each in engine.get(key, ()) if isinstance(each, str)]
        return found

    @property
    def configured_userns(self) -> str:
        """The user namespace that the user's settings give a container whose flags name none."""
        if mode := os.environ.get("PODMAN_USERNS", ""):
            return mode
        for path in conf_files.all_files():
            with contextlib.suppress(EngineError):
                mode = conf_files.load(path).get("containers", {}).get("userns", mode)
        return mode

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


_hosts: Once[Host] = Once()


async def probe() -> Host:
    store = StoreAddress.current()
    # The bus stands for the user's systemd manager, on which limits depend, so its coming or going
    # makes a new question. A job's own TMPDIR, and a runtime folder found there, change no answer.
    given = {**store.env, "TMPDIR": None, login.FOLDER: os.environ.get(login.FOLDER)}
    question = (store.argv, *sorted(given.items()))
    return await _hosts.get(question, lambda: _probe(store, question))


async def _probe(store: StoreAddress, question: object) -> Host:
    programs = (*store.argv, *filter(None, map(find_program, ("crun", "runc"))))
    key = saved_info.key_for(question, [*map(Path, programs), *conf_files.all_files()])
    if key:
        with contextlib.suppress(EngineError):
            return describe(saved_info.answers().get(key, {}))
    host = describe(await read_info())
    # A server can change or stop with no sign of it here.
    if key and not host.remote:
        saved_info.save(key, host.info)
    return host


async def read_info() -> Any:
    try:
        return await Podman().info()
    except EngineError as error:
        problem = f"Podman is installed but does not work: {failure_or_raise(error).reason}"
        found, otherwise = obstacles.find()
        remedy = " ".join(f"{each.detail} {each.fix}" for each in found) or otherwise
        raise EngineError(
            problem, remedy=remedy if error.remedy == DOCTOR else error.remedy
        ) from error


def describe(info: Mapping[str, Any]) -> Host:
    try:
        facts, named = info["host"], info["version"]["Version"]
        version = tuple(map(int, re.findall(r"\d+", named)[:3]))
        if version < OLDEST:
            raise EngineError(f"Podman {named} is too old.", remedy=INSTALL)
        return Host(
            version=version,
            architecture=facts["arch"],
            rootless=facts["security"]["rootless"],
            remote=facts["serviceIsRemote"],
            selinux=facts["security"]["selinuxEnabled"],
            default_runtime=Path(facts["ociRuntime"]["name"]).name,
            cgroup_version=2 if facts["cgroupVersion"] == "v2" else 1,
            cgroup_manager=facts["cgroupManager"],
            controllers=_controllers(facts),
            network_backend=facts.get("networkBackend", "cni"),
            info=info,
        )
    except (KeyError, TypeError) as error:
        raise EngineError(
            f"`podman info` gave an answer that we cannot read ({error}).", remedy=INSTALL
        ) from None


def _controllers(facts: Mapping[str, Any]) -> frozenset[str]:
    listed = frozenset(facts.get("cgroupControllers") or ())
    if not facts["security"]["rootless"]:
        return listed
    # Without systemd to give it a cgroup, rootless Podman accepts limits and ignores them.
    if facts["cgroupVersion"] != "v2" or facts["cgroupManager"] != "systemd":
        return frozenset()
    # Podman lists the controllers of the caller's cgroup, but containers go under this one.
    manager = CGROUPS / f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service"
    delegated = "" if facts["serviceIsRemote"] else read_if_there(manager / "cgroup.controllers")
    return frozenset(delegated.split()) or listed


def cgroups_are_hybrid() -> bool:
    """The layout that crun refuses: version 1, with some controllers on version 2."""
    return bool(read_if_there(CGROUPS / "unified/cgroup.controllers").strip())


def find_program(name: str) -> str | None:
    """Runtimes are often in an sbin folder, which an ordinary user's PATH lacks."""
    return shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin:/sbin")
