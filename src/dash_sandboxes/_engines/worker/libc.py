"""The system calls that Python has no name for."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: object) -> int:
    if (result := getattr(_LIBC, function)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return int(result)
