"""The system calls that Python has no name for, or none if it was built on an old system."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: object) -> int:
    if (result := getattr(_LIBC, function)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return int(result)


def nameless_file(*, inheritable: bool = False) -> int:
    return call_libc("memfd_create", b"dash-sandboxes", int(not inheritable))
