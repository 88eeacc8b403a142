"""Outside endpoints as the sandbox sees them: a port on its own loopback for each host service."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, urlsplit

from .._errors import ConfigError, EndpointError
from .configs import URL_PORTS, OutsideEndpoint
from .project import Project, Service

# Just above Linux's ephemeral ports, so that no client in the sandbox takes one by chance.
_FIRST_PORT = 61000
_LOOPBACK = "127.0.0.1"
_TLS_SCHEMES = ("https", "wss")


@dataclass(frozen=True)
class Tunnel:
    """`inside_port`, on the sandbox's loopback, leads to `host` and `port`."""

    name: str
    inside_port: int
    host: str
    port: int


def tunnels(endpoints: Sequence[OutsideEndpoint]) -> list[Tunnel]:
    found: dict[tuple[str, int], Tunnel] = {}
    for endpoint in endpoints:
        address = _address(urlsplit(endpoint.url))
        found.setdefault(address, Tunnel(endpoint.env_var, _FIRST_PORT + len(found), *address))
    return list(found.values())


def inside_url(endpoints: Sequence[OutsideEndpoint], url: str) -> str:
    """`url`, which may have any path, as it is written inside the sandbox."""
    try:
        parts = urlsplit(url)
        address = _address(parts)
    except ValueError:
        raise EndpointError("That is not a valid URL.") from None
    for tunnel in tunnels(endpoints):
        if (tunnel.host, tunnel.port) == address:
            credentials, at, _ = parts.netloc.rpartition("@")
            netloc = f"{credentials}{at}{_inside_host(parts)}:{tunnel.inside_port}"
            return parts._replace(netloc=netloc).geturl()
    raise EndpointError(
        f"{address[0]}:{address[1]} is not one of this sandbox's outside endpoints.",
        remedy="Add OutsideEndpoint(url, env_var) to the config's `endpoints` before it starts.",
    )


def offer(endpoints: Sequence[OutsideEndpoint], service: Service, project: Project) -> Service:
    """The service, with the variables and host names that lead to the endpoints."""
    if not endpoints:
        return service
    if service.network_mode == "host":
        raise ConfigError(
            "Outside endpoints are for a sandbox with a network of its own, not the host's.",
            remedy="On the host's network, pass the URL itself in `env`.",
        )
    variables = {each.env_var: inside_url(endpoints, each.url) for each in endpoints}
    if len(variables) < len(set(endpoints)):
        raise ConfigError("Two outside endpoints use the same variable.", remedy="Rename one.")
    names = {_inside_host(urlsplit(each.url)) for each in endpoints} - {_LOOPBACK, "localhost"}
    for name in names & (set(project.services) | dict(service.extra_hosts).keys()):
        raise ConfigError(
            f"An outside endpoint's host, {name!r}, is also the name of a service or extra host.",
            remedy="Give the endpoint by another name or by its address.",
        )
    return replace(
        service,
        environment={**service.environment, **variables},
        extra_hosts=(*service.extra_hosts, *((name, _LOOPBACK) for name in sorted(names))),
    )


def _address(parts: SplitResult) -> tuple[str, int]:
    return parts.hostname or "", parts.port or URL_PORTS.get(parts.scheme, 0)


def _inside_host(parts: SplitResult) -> str:
    """A name is kept, because certificates and virtual hosts go by it."""
    host, is_tls = parts.hostname or "", parts.scheme in _TLS_SCHEMES
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host if is_tls or host != "localhost" else _LOOPBACK
    if is_tls and host != _LOOPBACK:
        raise ConfigError(
            f"The certificate for {host} would not match inside the sandbox, "
            f"where the service is at {_LOOPBACK}.",
            remedy="Use a host name that the certificate holds.",
        )
    return _LOOPBACK
