"""The guest reports Linux's error numbers, which another host numbers differently."""

import errno
import os

# Those up to 34, but for 11, are the same on every Unix.
_LINUX_NAMES = {
    11: "EAGAIN",
    36: "ENAMETOOLONG",
    38: "ENOSYS",
    39: "ENOTEMPTY",
    40: "ELOOP",
    95: "EOPNOTSUPP",
    98: "EADDRINUSE",
    116: "ESTALE",
    122: "EDQUOT",
}


def os_error(code: int, path: str | None = None) -> OSError:
    if code in _LINUX_NAMES:
        code = getattr(errno, _LINUX_NAMES[code])
    return OSError(code, os.strerror(code), path)
