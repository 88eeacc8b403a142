"""The system calls that Python has no name for."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: object) -> None:
    if getattr(_LIBC, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
