"""The hosts that a sandbox may reach, and the rules by which a name or an address matches them."""

import functools
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

import idna

from .._errors import ConfigError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Range = ipaddress.IPv4Network | ipaddress.IPv6Network

HTTP_PORT, TLS_PORT = 80, 443
# The addresses that a sandbox is given for allowed names. They are kept for benchmarks.
STAND_INS = ipaddress.IPv4Network("198.18.0.0/15")
HOW_TO_WRITE = (
    "Write example.org, *.example.org, *, an address such as 203.0.113.7, or a range such as "
    "203.0.113.0/24. Add :PORT for a port other than 80 and 443."
)

_LONGEST_NAME = 253
_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"
# Resolvers take a name that ends in a number, such as 0x7f.1, for an address.
_NAME = re.compile(rf"({_LABEL}\.)*(?!(\d+|0x[0-9a-f]*)\Z){_LABEL}")
_WITH_PORT = re.compile(r"\[(?P<bracketed>.*)\](:(?P<its>.*))?|(?P<host>[^:]*):(?P<port>[^:]*)")
# Python's own list is not used: it counts the ranges for documentation, and changes by version.
_PRIVATE = tuple(
    map(
        ipaddress.ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
            *("172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3"),
            *("::/96", "64:ff9b:1::/48", "fc00::/7", "fe80::/9", "ff00::/8"),
        ),
    )
)
# An IPv6 address in one of these leads to the IPv4 address that it ends in.
_WRAPPERS = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))


def plain_name(text: str) -> str:
    return text.lower().removesuffix(".")


def is_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and bool(_NAME.fullmatch(text))


def as_address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    if any(address in wrapper for wrapper in _WRAPPERS):
        return ipaddress.IPv4Address(address.packed[-4:])
    return address


def is_private(address: Address) -> bool:
    return any(address in each for each in _PRIVATE)


@dataclass(frozen=True)
class Entry:
    host: str | Range
    port: int | None

    def __str__(self) -> str:
        host = self.host
        if not isinstance(host, str):
            text = str(host.network_address if host.num_addresses == 1 else host)
            host = f"[{text}]" if host.version == 6 and self.port else text
        return f"{host}:{self.port}" if self.port else host

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else (HTTP_PORT, TLS_PORT)


def parse_entry(written: str) -> Entry:
    host, port = written.strip(), None
    if parts := _WITH_PORT.fullmatch(host):
        host = (parts["bracketed"] or parts["host"] or "").strip()
        port = parts["port"] if parts["bracketed"] is None else parts["its"]
    try:
        return Entry(_host(host), None if port is None else _port(port.strip()))
    except ValueError:
        raise _malformed(written) from None


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise ValueError
    return int(text)


def _host(text: str) -> str | Range:
    if text == "*":
        return text
    wildcard = next(filter(text.startswith, ("*.", "**.")), "")
    name = plain_name(text.removeprefix(wildcard))
    if not name.isascii():
        name = idna.encode(name, uts46=True).decode()
    return wildcard + name if is_name(name) else ipaddress.ip_network(wildcard + name)


def _malformed(written: str) -> ConfigError:
    if "://" not in written and "@" not in written:
        return ConfigError(f"{written[:120]!r} is not a host.", remedy=HOW_TO_WRITE)
    # A URL may hold a password or a token, so only its host is shown.
    try:
        parts = urlsplit(written.strip())
        meant = Entry(_host(parts.hostname or ""), parts.port)
    except ValueError:
        return ConfigError("An entry is a URL, and not a host.", remedy=HOW_TO_WRITE)
    return ConfigError(
        f"The entry for {meant} is a URL, and not a host.",
        remedy=f"Write only {meant}, with no scheme or path.",
    )


def checked_entries(hosts: object) -> tuple[str, ...]:
    """Each in its one spelling, and once."""
    given = list(hosts) if isinstance(hosts, Iterable) else [None]
    if isinstance(hosts, str | bytes) or not all(isinstance(each, str) for each in given):
        raise ConfigError(
            "The allowed hosts must be a list of strings.",
            remedy='Write them like ["pypi.org", "*.example.org"].',
        )
    return tuple(dict.fromkeys(str(parse_entry(str(each))) for each in given))


class AllowList:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._names: dict[str, set[int]] = {}
        self.ranges: list[tuple[Range, tuple[int, ...]]] = []
        for entry in map(parse_entry, hosts):
            if isinstance(entry.host, str):
                self._names.setdefault(entry.host, set()).update(entry.ports)
            else:
                self.ranges.append((entry.host, entry.ports))

    @functools.cached_property
    def ports(self) -> set[int]:
        return set().union(*self._names.values(), *(ports for _, ports in self.ranges))

    def ports_of(self, host: str) -> set[int]:
        """`host` is an address, or a name as `plain_name` gives it."""
        if is_name(host):
            parents = [host[dot.end() :] for dot in re.finditer(r"\.", host)]
            patterns = [host, "*", *(f"*.{p}" for p in parents[:1]), *(f"**.{p}" for p in parents)]
            return set().union(*(self._names.get(pattern, ()) for pattern in patterns))
        address = as_address(host)
        return set().union(*(ports for each, ports in self.ranges if address and address in each))

    def admits(self, host: str, port: int) -> bool:
        return port in self.ports_of(host)

    def may_resolve_to(self, address: Address, port: int) -> bool:
        """Whoever runs an allowed name's server could point it at the host or its neighbours."""
        return not is_private(address) or self.admits(str(address), port)
