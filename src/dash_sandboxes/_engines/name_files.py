"""A container's /etc/hosts, for the engines that leave it to us."""

from collections.abc import Sequence
from pathlib import Path

from .._model.project import Service
from .worker.layout import NOWHERE

DOCKERS_HOSTS = (
    ("127.0.0.1", ("localhost",)),
    ("::1", ("localhost", "ip6-localhost", "ip6-loopback")),
    ("fe00::", ("ip6-localnet",)),
    ("ff00::", ("ip6-mcastprefix",)),
    ("ff02::1", ("ip6-allnodes",)),
    ("ff02::2", ("ip6-allrouters",)),
)


def hosts_file(
    service: Service,
    own: Sequence[tuple[str, str]],
    *,
    on_hosts_network: bool,
    gateway: str | None = None,
) -> str:
    """`own` has the names and addresses of the service itself, and `gateway` is the host's."""
    if on_hosts_network:
        text = Path("/etc/hosts").read_text(errors="replace").rstrip() + "\n"
    else:
        text = "".join(f"{address}\t{' '.join(names)}\n" for address, names in DOCKERS_HOSTS)
    gateway = gateway or ("127.0.0.1" if on_hosts_network else NOWHERE)
    for name, address in (*service.extra_hosts, *own):
        text += f"{gateway if address == 'host-gateway' else address.strip('[]')}\t{name}\n"
    return text
