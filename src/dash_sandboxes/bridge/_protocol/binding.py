"""The binding file, through which a harness tells a client where its container is."""

import contextlib
import dataclasses
import fcntl
import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._errors import ConfigError
from ..._runtime.paths import try_lock, write_whole
from . import wire
from .errors import BindingInUseError, InvalidBindingError, NoBindingError

DIR_VARIABLE = "STELLA_EVAL_BRIDGE_DIR"
FORMAT_VERSION = "1"
OUR_SERVER = "dash-sandboxes"

_MAX_SIZE = wire.MIB
_XDG = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}


@dataclass(frozen=True, kw_only=True)
class Binding:
    """Where a container is served: `socket` is on the host, and the other paths are inside.

    `nonce` is the secret that each request carries. `home`, `temp_dir` and `path` are the
    container's HOME, scratch folder and PATH, or "" if the file leaves them out.
    """

    socket: str
    nonce: str = dataclasses.field(repr=False)
    workdir: str
    home: str = ""
    temp_dir: str = ""
    path: str = ""
    # Ours, not the protocol's: it tells cleanup which bindings are not a harness's.
    server: str = ""

    def environment(self) -> dict[str, str]:
        """What a client adds to every command."""
        home = self.home or self.workdir
        return {
            "HOME": home,
            "TMPDIR": self.temp_dir or "/tmp",
            **{f"XDG_{kind}_HOME": posixpath.join(home, tail) for kind, tail in _XDG.items()},
            **({"PATH": self.path, "STELLA_RUNNER_PATH": self.path} if self.path else {}),
        }


def binding_folder(binding_dir: str | os.PathLike[str] | None) -> Path:
    folder = os.environ.get(DIR_VARIABLE, "") if binding_dir is None else os.fspath(binding_dir)
    if not folder.strip():
        raise ConfigError(
            "No folder of bridge bindings is named.",
            remedy=f"Set {DIR_VARIABLE}, or give binding_dir.",
        )
    return Path(folder).absolute()


def binding_path(binding_dir: str | os.PathLike[str] | None, user_id: str) -> Path:
    folder = binding_folder(binding_dir)
    if not isinstance(user_id, str) or re.search(r"\A\.{0,2}\Z|[/\\\0]", user_id):
        raise ConfigError(
            f"{user_id!r} cannot be a bridge's user id.",
            remedy="Give the name of the binding file, without its folder and '.json'.",
        )
    return folder / f"{user_id}.json"


def fill_user_id(template: str | None, metadata: Mapping[str, object]) -> str:
    """Replace each `{key}` by that key of the sample's metadata."""

    def value(match: re.Match[str]) -> str:
        if metadata.get(match[1]) is not None:
            return str(metadata[match[1]])
        if template is None:
            raise ConfigError(
                "The bridge needs a user id, which names the binding file.",
                remedy="Give BridgeConfig(user_id=...), or put 'user_id' in the sample's metadata.",
            )
        raise ConfigError(
            f"user_id {template!r} needs the sample metadata {match[1]!r}, which is missing.",
            remedy=f"The sample has: {', '.join(map(str, metadata)) or 'no metadata'}.",
        )

    return re.sub(r"\{([^{}]+)\}", value, template or "{user_id}")


def load_binding(binding_dir: str | os.PathLike[str] | None, user_id: str) -> Binding:
    """Read and check `<binding_dir>/<user_id>.json`, without contacting its server.

    A `binding_dir` of None stands for `STELLA_EVAL_BRIDGE_DIR`. The binding is not claimed.

    Raises:
        NoBindingError: The file is missing.
        InvalidBindingError: It is unreadable, is not JSON, or lacks a field.
        ConfigError: No folder is named, or `user_id` is not a plain file name.
    """
    return read_binding(binding_path(binding_dir, user_id))


def read_binding(path: Path) -> Binding:
    with _opened(path) as (binding, _):
        return binding


_sockets_in_use: set[str] = set()


@contextlib.contextmanager
def claim_binding(path: Path) -> Iterator[Binding]:
    """Read a binding, and keep it from every other sandbox of ours until the context ends."""
    with _opened(path) as (binding, descriptor):
        socket = os.path.realpath(binding.socket)
        if socket in _sockets_in_use or not try_lock(descriptor):
            raise BindingInUseError(
                f"Another live sandbox is using the container that {path} names.",
                remedy="Give each sample its own binding, as in user_id='{metadata_key}', "
                "or run one at a time with --max-samples 1.",
            )
        _sockets_in_use.add(socket)
        try:
            yield binding
        finally:
            _sockets_in_use.discard(socket)
            with contextlib.suppress(OSError):  # a forked child would keep it past the close
                fcntl.flock(descriptor, fcntl.LOCK_UN)


def write_binding(path: Path, binding: Binding) -> None:
    """Publish it whole, and readable only by this user."""
    fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(binding)}
    write_whole(path, json.dumps(fields, indent=2).encode() + b"\n")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Binding, int]]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        raise NoBindingError(
            f"There is no bridge binding at {path}.",
            remedy="Start the harness or `dash-sandboxes bridge` first, "
            "with the same folder and user id.",
        ) from None
    except OSError as error:
        raise _invalid(path, error.strerror) from None
    except ValueError:
        raise _invalid(path, "no file can have that name") from None
    try:
        yield _parse(descriptor, path), descriptor
    finally:
        os.close(descriptor)


def _parse(descriptor: int, path: Path) -> Binding:
    try:
        fields = wire.decode(os.read(descriptor, _MAX_SIZE))
        binding = Binding(
            **{name: wire.required(fields, name) for name in ("socket", "nonce", "workdir")},
            **{name: wire.field(fields, name, str) for name in ("home", "temp_dir", "path")},
            server=OUR_SERVER if fields.get("server") == OUR_SERVER else "",
        )
    except OSError as error:
        raise _invalid(path, error.strerror) from None
    except ValueError:
        raise _invalid(path, "it is not JSON") from None
    except wire.MalformedError as error:
        raise _invalid(path, str(error)) from None
    if not binding.workdir.startswith("/"):
        raise _invalid(path, "workdir must begin with /")
    if not all(map(wire.is_name, dataclasses.astuple(binding))):
        raise _invalid(path, "it holds a null byte or text that is not Unicode")
    return binding


def _invalid(path: Path, reason: str | None) -> InvalidBindingError:
    return InvalidBindingError(
        f"Cannot use the bridge binding {path}: {reason}.",
        remedy="It must be a JSON object with socket, nonce and workdir that this user can read.",
    )
