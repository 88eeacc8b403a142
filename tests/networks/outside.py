"""An internet of stand-ins, in the network namespace that scripts/isolated made."""

import functools
import os
from pathlib import Path

from tests import support

SITES, ELSEWHERE, OLD_TLS = "203.0.113.10", "203.0.113.20", "203.0.113.30"
# These are routed to a link that has nothing on it, so that its counter shows what leaks.
FAR, FAR_IPV6, LINK = "198.51.100.7", "2001:db8:7::7", "outside0"
NAMES = {
    SITES: [
        *("allowed.test", "other.test", "www.wild.test", "wild.test", "a.b.wild.test"),
        *("deb.debian.org", "example.com"),  # as in Cybench's list, and not in it
    ],
    ELSEWHERE: ["elsewhere.test"],
    OLD_TLS: ["old.test", "pypi.org"],
    "127.0.0.1": ["rebound.test"],
}
COMMANDS = f"""
address add {SITES}/32 dev lo
address add {ELSEWHERE}/32 dev lo
address add {OLD_TLS}/32 dev lo
link add {LINK} arp off type veth peer name {LINK}-end
link set {LINK} addrgenmode none
link set {LINK}-end addrgenmode none up
link set {LINK} up
route add 198.51.100.0/24 dev {LINK}
route add 2001:db8:7::/64 dev {LINK}
"""


@functools.cache
def make_outside():
    """Root does this, before an ordinary user's tests start."""
    hosts = support.require_isolated() / "hosts"
    if hosts.exists():
        return
    assert os.geteuid() == 0, "The stand-ins' addresses need root: run this with sudo -E."
    support.run("ip", "-batch", "-", input=COMMANDS.lstrip())
    # A new namespace inherits forwarding, and ours must be closed all the same.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("53")
    lines = [f"{address} {name}\n" for address, names in NAMES.items() for name in names]
    hosts.write_text(Path("/etc/hosts").read_text() + "\n" + "".join(lines))
    hosts.chmod(0o644)
    support.run("mount", "--bind", hosts, "/etc/hosts")


def packets_sent_far():
    rows = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(row[10]) for row in rows if row[0] == f"{LINK}:")
