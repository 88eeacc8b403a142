"""Which runtime starts a container, and how it is told to treat cgroups."""

from dataclasses import dataclass
from pathlib import Path

from ..._errors import UnsupportedError
from ..._model.reach import is_native
from ..podman.host import Host, find_program


@dataclass(frozen=True)
class Runtime:
    # The command before its subcommand.
    argv: tuple[str, ...]
    # The folder of its state. crun keeps the filters that it has compiled there too.
    root: Path
    # A cgroup's path but for the container's id, if containers are to have one.
    cgroup_prefix: str | None

    @property
    def name(self) -> str:
        return Path(self.argv[0]).name

    def cgroup_of(self, container_id: str) -> dict[str, str]:
        return {"cgroupsPath": self.cgroup_prefix + container_id} if self.cgroup_prefix else {}


def choose(asked: str | None, host: Host) -> Runtime:
    name, podmans = host.runtime_for(asked), host.info["host"]["ociRuntime"].get("path")
    program = podmans if name == host.default_runtime and podmans else find_program(name)
    if not (program and is_native(program)):
        raise UnsupportedError(
            f"The oci provider cannot run on {name}." if program else f"{name} is not installed.",
            remedy="Set `runtime` to crun or runc, or use the podman provider.",
        )
    kind = Path(program).name
    flags, prefix = [], None
    if not host.controllers and host.rootless:
        flags = ["--cgroup-manager=disabled"] * kind.startswith("crun")
    elif host.cgroup_manager == "systemd":
        flags = ["--systemd-cgroup"]
        prefix = f"{'user' if host.rootless else 'machine'}.slice:dash-sandboxes:"
    else:
        prefix = "/dash-sandboxes-"
    root = Path(host.info["store"]["runRoot"], "dash-sandboxes", kind)
    return Runtime((str(Path(program).absolute()), *flags), root, prefix)
