"""Turns what the probe said into facts that two runs can share: no addresses, ids or order."""

import functools
import ipaddress
import re
import subprocess
from collections import defaultdict

ABSENT = "absent"
_STATUS = re.compile(r"Umask|[UG]id|Groups|Cap\w+|NoNewPrivs|Seccomp|Sig(Blk|Ign)")
_MOUNT_OPTIONS = re.compile(r"ro|nosuid|nodev|noexec")


def compare(dockers, ours):
    """A line for each difference between two recordings: "VIEW FACT: DOCKER'S -> OURS"."""
    assert dockers.keys() == ours.keys()
    lines = []
    for view in dockers:
        left, right = facts_in(dockers[view]), facts_in(ours[view])
        for name in sorted(left.keys() | right.keys()):
            values = left.get(name, ABSENT), right.get(name, ABSENT)
            if values[0] != values[1]:
                lines.append(f"{view} {name}: {values[0]} -> {values[1]}")
    return lines


def facts_in(said):
    host_name = re.search(r"^host name\t(.*)", said, re.MULTILINE)[1]
    if re.fullmatch(r"[0-9a-f]{12}", host_name):
        said = said.replace(host_name, "RANDOM")
    said = re.sub(r"\b\d+(\.\d+){3}\b", _address, said)
    said = re.sub(r"\bdash-\w+-[a-z]+\b|\boracle-\w+-1\b", "CONTAINER", said)
    values = defaultdict(set)
    for line in said.splitlines():
        for name, value in _facts_of(*line.split("\t", 1)):
            values[name].add(value)
    values.pop("variable HOST_PORT", None)
    return {name: " ".join(sorted(each)) for name, each in values.items()}


def _address(match):
    return match[0] if ipaddress.ip_address(match[0]).is_loopback else "ADDRESS"


def _facts_of(name, value):
    kind, _, subject = name.partition(" ")
    if kind == "text":
        return _READERS.get(subject, lambda line: [(subject, line)])(value)
    if kind in ("call", "call32") and subject.isdigit():
        if known := _call_names(kind).get(subject):
            return [(f"{kind} {known}", value)]
        return [(name, "yes" if value == "yes" else "no")]  # this kernel has no such call
    return [(name, value)]


def _status(line):
    name, _, value = line.partition(":")
    words = value.split()
    if not _STATUS.fullmatch(name):
        return []
    return [(name, each) for each in (words if name == "Groups" else [" ".join(words)])]


def _limit(line):
    name, soft, hard, *_ = re.split(r"\s{2,}", line)
    return [(f"limit {name.removeprefix('Max ')}", f"{soft}/{hard}")]


def _mount(line):
    words = line.split()
    target, options, kind = words[4], words[5].split(","), words[-3]
    shown = [kind, *filter(_MOUNT_OPTIONS.fullmatch, options)]
    if target in ("/dev", "/dev/shm", "/tmp"):
        shown += re.findall(r"size=\w+", words[-1])
    return [(f"mount {target}", ",".join(shown))]


def _hosts(line):
    address, *names = line.partition("#")[0].split() or [""]
    return [(f"hosts {name}", address.replace("::0", "::")) for name in names]


def _resolver(line):
    key, *values = line.partition("#")[0].split() or [""]
    return [(f"resolver {key}", value) for value in values]


_READERS = {
    "/proc/self/status": _status,
    "/proc/self/limits": _limit,
    "/proc/self/mountinfo": _mount,
    "/proc/self/uid_map": lambda line: [("user ids", str(line.split()[2]))],
    "/etc/hosts": _hosts,
    "/etc/resolv.conf": _resolver,
}


@functools.cache
def _call_names(kind):
    header = f"#include <asm/unistd_{32 if kind == 'call32' else 64}.h>"
    macros = subprocess.check_output(["cc", "-dM", "-E", "-"], input=header, text=True)
    return {number: name for name, number in re.findall(r"__NR_(\w+) (\d+)", macros)}
