"""Every way in which the probe can tell a sandbox from Docker's container.

To write the table in the docs: python -m tests.vm.oracle.differences docs/limitations.md
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support.pages import replace_section

ROOTLESS, ROOTFUL = "rootless Podman", "rootful Podman"
ROOTLESS_OCI, ROOTFUL_OCI = "rootless `oci`", "rootful `oci`"
PODMAN, OCI = (ROOTLESS, ROOTFUL), (ROOTLESS_OCI, ROOTFUL_OCI)
WITHOUT_ROOT = (ROOTLESS, ROOTLESS_OCI)
ALL = (*PODMAN, *OCI)
_GROUPS = {
    ALL: "All",
    PODMAN: "`podman`",
    OCI: "`oci`",
    WITHOUT_ROOT: "Rootless",
    (ROOTLESS,): "Rootless `podman`",
    (ROOTLESS_OCI,): "Rootless `oci`",
    (ROOTFUL,): "Rootful `podman`",
    (ROOTFUL_OCI,): "Rootful `oci`",
}


@dataclass(frozen=True)
class Difference:
    subject: str
    dockers: str
    ours: str
    # Each matches whole lines of `facts.compare`, and must match at least one.
    patterns: Sequence[str]
    only: tuple[str, ...] = ALL


_DEVICES = "(null|zero|full|random|urandom|tty|fuse)"
_NAME_FILES = r"/etc/(hosts|hostname|resolv\.conf)"
_OFFLINE = r"(confined|locked)\.\w+"

DIFFERENCES = [
    Difference(
        "Groups, without `SETUID` or `SETGID`",
        "A command has its primary group and those of `group_add`",
        "Before Podman 5.5, the primary group is not repeated among the others, and a command "
        "that names another user lacks those of `group_add`, with a warning",
        [r"confined\.exec Groups: 0 44 77 -> 44 77", r"confined\.other Groups: 1000 44 77 -> 77"],
        only=PODMAN,
    ),
    Difference(
        "User and group ids",
        "All exist",
        "Only your subordinate ids exist, usually up to 65536. `chown` to a higher one fails, and "
        "so does `tar -x` as root of such an owner's files, unless it has `--no-same-owner`",
        [
            r"\S+ user ids: 4294967295 -> 1 65536",
            r"\S+ may give a file to 197609: (yes|EPERM) -> EINVAL",
        ],
        only=WITHOUT_ROOT,
    ),
    Difference(
        "Rights over the kernel",
        "Root can make devices, and with `cap_add` raise priorities and set trusted attributes",
        "These are refused, since capabilities reach no further than your account's",
        [
            r"\S+ may make a device: yes -> EPERM",
            r"locked\.other may raise its priority: yes -> EACCES",
            r"locked\.other may set a trusted attribute: yes -> EPERM",
        ],
        only=WITHOUT_ROOT,
    ),
    Difference(
        "The host's files and devices",
        "They keep their owners",
        "Yours belong to root, and the rest to `nobody`, as do `/proc` and `/sys`. Each device is "
        "a mount",
        [
            rf"\S+ file (/dev/{_DEVICES}|/proc|/sys|/bound): (\d+) 0:0 (\S+) -> \3 65534:65534 \4",
            rf"\S+ mount /dev/{_DEVICES}: absent -> devtmpfs,nosuid,noexec",
        ],
        only=WITHOUT_ROOT,
    ),
    Difference(
        "The mount of one of `devices`",
        "There is none",
        "It lacks `noexec`, which the other devices have",
        [r"locked\.\w+ mount /dev/fuse: absent -> devtmpfs,nosuid"],
        only=(ROOTLESS_OCI,),
    ),
    Difference(
        "The owner of `/dev/null`",
        "Root",
        "The service's user, under crun",
        [r"peer\.\w+ file /dev/null: 20666 0:0 1,3 -> 20666 1000:1000 1,3"],
        only=(ROOTFUL,),
    ),
    Difference(
        "`/dev/null`, and those of `devices`",
        "They are made in the container, and `/dev/null` belongs to root",
        "Those of `devices` are mounts. `/dev/null` belongs to the service's user, under crun",
        [
            r"(peer|locked)\.\w+ file /dev/null: 20666 0:0 1,3 -> 20666 (\d+):\2 1,3",
            r"locked\.\w+ mount /dev/fuse: absent -> devtmpfs",
        ],
        only=(ROOTFUL_OCI,),
    ),
    Difference(
        "The newest system calls",
        "Docker 26 blocks `mseal`, `statmount` and others as new, and allows `AF_ALG` sockets",
        "It is the other way round, as in current Docker",
        [
            r"\S+ call(32)? (mseal|statmount|listmount): ENOSYS -> yes",
            r"\S+ call(32)? 46[3-6]: no -> yes",  # the *xattrat calls
            r"\S+ call(32)? lsm_(list_modules|[gs]et_self_attr): ENOSYS -> EPERM",
            r"locked\.\w+ call(32)? lsm_(list_modules|[gs]et_self_attr): ENOSYS -> yes",
            r"\S+ call socket\(38\): yes -> EPERM",
        ],
    ),
    Difference(
        "Open files and processes, with no `ulimits`",
        "The daemon's limits",
        "Your account's hard limits, or Podman's 1,048,576",
        [
            r"(default|peer|locked)\.\w+ limit open files: \S+ -> (524288|1048576)/\2",
            r"\S+ limit processes: unlimited/unlimited -> (\d+)/\1",
        ],
    ),
    Difference(
        "The container's cgroup",
        "It has every controller, and systemd's default limit on tasks",
        "It has those that Podman is given, and no limit on tasks unless one is set",
        [
            r"\S+ /sys/fs/cgroup/cgroup\.controllers: .* -> .*\bcpu .*memory .*pids.*",
            r"(default|peer|locked)\.\w+ /sys/fs/cgroup/pids\.max: \d+ -> max",
        ],
    ),
    Difference(
        "A command's `oom_score_adj`",
        "0",
        "100, so that the kernel kills it before the program that serves calls",
        [r"\w+\.(exec|other) /proc/self/oom_score_adj: 0 -> 100"],
    ),
    Difference(
        "The engine's own files",
        "`/sbin/docker-init`, with `init: true`",
        "`/dev/.dash-sandboxes`, and on `podman` `/run/.containerenv`",
        [
            r"\S+ (file|mount) (/run|/run/\.containerenv|/dev/\.dash-sandboxes): absent -> .*",
            r"peer\.\w+ (file /sbin|mount /sbin/docker-init): .* -> absent",
        ],
    ),
    Difference(
        "Mounts over `/etc/hosts` and the like",
        "They come from the disk",
        "They come from a tmpfs",
        [rf"\S+ mount {_NAME_FILES}: ext4(,ro|) -> tmpfs\2(,nosuid,nodev)?(,noexec)?"],
        only=PODMAN,
    ),
    Difference(
        "What hides parts of `/proc`",
        "Writable",
        "Read-only, under crun",
        [r"\S+ mount /proc/(kcore|keys|timer_list): tmpfs,nosuid -> devtmpfs,ro(,nosuid)?"],
    ),
    Difference(
        "`/proc/interrupts`",
        "Docker 26 shows it",
        "It is empty, as in current Docker",
        [r"\S+ mount /proc/interrupts: absent -> devtmpfs,ro(,nosuid)?"],
        only=OCI,
    ),
    Difference(
        "`/dev`, with `read_only`",
        "Writable",
        "Read-only. Its devices and `/dev/shm` can still be written",
        [r"locked\.\w+ mount /dev: tmpfs,(\S+) -> tmpfs,ro,\1"],
        only=PODMAN,
    ),
    Difference(
        "A volume",
        "On a path that the image lacks, it belongs to root",
        "There it belongs to the service's user. Devices in a volume cannot be opened",
        [
            r"locked\.\w+ file /data: 40755 0:0 0,0 -> 40755 4321:4321 0,0",
            r"locked\.\w+ mount /data: ext4 -> ext4,nodev",
        ],
        only=PODMAN,
    ),
    Difference(
        "`/etc/hosts`",
        "It has the host name of a service that is on a network",
        "It always has the host name and the container's name, and with `host-gateway` also "
        "`host.docker.internal` and `host.containers.internal`. Each `ip6-` name has its own line",
        [
            r"\S+ hosts CONTAINER: absent -> (ADDRESS|127\.0\.0\.1)",
            rf"{_OFFLINE} hosts (RANDOM|safe): absent -> 127\.0\.0\.1",
            r"default\.\w+ hosts host\.(docker|containers)\.internal: absent -> ADDRESS",
            r"default\.\w+ full name of ip6-localhost: localhost -> ip6-localhost",
        ],
        only=PODMAN,
    ),
    Difference(
        "`/etc/resolv.conf`, with `network_mode: none`",
        "A copy of the host's",
        "There is none, unless the image has one",
        [rf"{_OFFLINE} ((file|mount) /etc/resolv\.conf|resolver nameserver): .* -> absent"],
        only=PODMAN,
    ),
    Difference(
        "The name server",
        "It is at 127.0.0.11, and names a peer's address `CONTAINER.NETWORK`",
        "It is at the network's gateway, and names that address `CONTAINER`. Nothing answers at "
        "127.0.0.11",
        [
            r"(default|peer)\.\w+ resolver nameserver: 127\.0\.0\.11 -> ADDRESS",
            r"default\.\w+ may ask 127\.0\.0\.11: yes -> ECONNREFUSED",
            r"default\.\w+ name at the address of .*: CONTAINER\.oracle_default -> CONTAINER",
        ],
        only=PODMAN,
    ),
    Difference(
        "The name of a peer's address",
        "`CONTAINER.NETWORK`",
        "The service's name",
        [r"default\.\w+ name at the address of .*: CONTAINER\.oracle_default -> peer"],
        only=OCI,
    ),
    Difference(
        "The host's own LAN address",
        "It leads to the host",
        "Connections are refused, because pasta takes that address for itself. Use a name that "
        "`extra_hosts` maps to `host-gateway`",
        [r"default\.\w+ may reach the host's address: yes -> ECONNREFUSED"],
        only=(ROOTLESS,),
    ),
]


def audit(subject, found, listed=DIFFERENCES):
    """The lines that no pattern explains, and the patterns that explain no line."""
    patterns = [pattern for each in listed if subject in each.only for pattern in each.patterns]
    new = [line for line in found if not any(re.fullmatch(each, line) for each in patterns)]
    gone = [each for each in patterns if not any(re.fullmatch(each, line) for line in found)]
    return new, gone


def write_table(page):
    rows = ["| Subject | Under Docker | Here | Applies to |", "|---|---|---|---|"]
    for each in DIFFERENCES:
        rows.append(f"| {each.subject} | {each.dockers} | {each.ours} | {_GROUPS[each.only]} |")
    replace_section(page, "differences", "\n".join(rows))


if __name__ == "__main__":
    write_table(Path(sys.argv[1]))
