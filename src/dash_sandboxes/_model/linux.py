"""Linux's conventions: capabilities, architectures, and how a process is described."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


DOCKER_CAPABILITIES = _names(
    """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT"""
)
# By their numbers.
CAPABILITY_ORDER = tuple(
    """CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
    SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
    WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE""".split()  # noqa: SIM905
)
ALL_CAPABILITIES = frozenset(CAPABILITY_ORDER)

# The kernel's name comes before any other spelling.
_IMAGE_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}


def capability_name(written: str) -> str:
    return written.upper().removeprefix("CAP_")


def image_architecture(platform: str) -> str:
    """As images name it: "amd64" for "x86_64" and for "linux/amd64/v3". It is "" for "linux"."""
    name = platform.removeprefix("linux").strip("/").partition("/")[0]
    return _IMAGE_ARCHITECTURES.get(name, name)


def kernel_architecture(name: str) -> str:
    return next((kernel for kernel, image in _IMAGE_ARCHITECTURES.items() if image == name), name)


def stat_fields(stat: str) -> list[str]:
    """Those of /proc/PID/stat after the name, which may hold anything. See proc_pid_stat(5)."""
    return stat.rpartition(")")[2].split()


def shell_code(returncode: int) -> int:
    """As a shell gives it, where Python gives -N for signal N."""
    return returncode if returncode >= 0 else 128 - returncode
