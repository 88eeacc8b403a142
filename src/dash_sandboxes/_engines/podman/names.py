"""What one sample's containers, networks and volumes are called."""

from dataclasses import dataclass

from ..._model.project import Project


@dataclass(frozen=True)
class Names:
    project: Project
    prefix: str

    def container(self, service: str) -> str:
        return f"{self.prefix}-{service}"

    def network(self, key: str) -> str:
        network = self.project.networks.get(key)
        return (network and network.external) or f"{self.prefix}_{key}"

    def volume(self, key: str) -> str:
        return self.project.volumes[key].external or f"{self.prefix}_{key}"

    def namespace(self, mode: str) -> str:
        """Podman's spelling of a Compose namespace mode."""
        kind, _, name = mode.partition(":")
        return f"container:{self.container(name)}" if kind == "service" else mode
