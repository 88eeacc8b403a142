"""A server's life: prepare the sandbox, listen, publish the binding, and take it all back."""

import contextlib
import os
import posixpath
import secrets
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from ..._core.drafts import discard
from ..._errors import SandboxError, UnsupportedError
from ..._model.session import Command, Session
from ..._runtime.tasks import Tasks
from .._protocol import wire
from .._protocol.binding import OUR_SERVER, Binding, read_binding, write_binding
from .._protocol.errors import BindingInUseError, BridgeError, NoBindingError
from .call_log import CallLog
from .listener import Listener
from .operations import Operations

_SOCKET_FOLDER = "dash-bridge-"
_PROBE = """printf '%s\\0' "$(command -v bash)" "$HOME" "$PATH" """


@contextlib.asynccontextmanager
async def serving(
    session: Session, path: Path, ledger_path: Path, budget: float | None
) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            check_vacant(path)
            remove_if_stale(path)
            listening, address = stack.enter_context(_listening(path))
            shell, home, search_path = await _probe(session)
            binding = Binding(
                socket=address,
                nonce=secrets.token_hex(16),
                workdir=session.working_dir,
                home=home,
                temp_dir=await _make_temp_dir(session),
                path=search_path,
                server=OUR_SERVER,
            )
            stack.push_async_callback(discard, session, binding.temp_dir)
            ledger = stack.enter_context(contextlib.closing(CallLog(ledger_path)))
            listener = Listener(binding.nonce, Operations(session, shell, budget).perform, ledger)
            tasks = await stack.enter_async_context(Tasks())
            tasks.start(listener.serve(listening))
            write_binding(path, binding)
            stack.callback(_withdraw, path, binding)
        except SandboxError:
            raise
        except OSError as error:
            raise BridgeError(
                f"Cannot serve a bridge at {error.filename or path}: {error.strerror}.",
                remedy="Give a binding folder and a ledger that you can write to.",
            ) from error
        yield


def remove_if_stale(path: Path) -> bool:
    """Remove a binding, and its socket, if a server of ours published it and has died."""
    try:
        binding = read_binding(path)
    except BridgeError:
        return False
    address = Path(binding.socket)
    if binding.server != OUR_SERVER or not _is_dead(address):
        return False
    with contextlib.suppress(OSError):
        if address.is_socket():
            address.unlink()
        if address.parent.name.startswith(_SOCKET_FOLDER):
            address.parent.rmdir()
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise BridgeError(f"Cannot remove {path}: {error.strerror}.") from error
    return True


def _is_dead(address: Path) -> bool:
    """Asks the kernel without connecting, which a live server would record as a bad request."""
    try:
        # A datagram socket gets "wrong type" from a stream socket that is bound there.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(str(address))
    except (FileNotFoundError, ConnectionRefusedError):
        return True
    except OSError:
        pass
    return False


def check_vacant(path: Path) -> None:
    """Raise if `path` holds a live binding, or a file that is no binding and may be wanted."""
    with contextlib.suppress(NoBindingError):
        if not _is_dead(Path(read_binding(path).socket)):
            raise _in_use(path)


def _in_use(path: Path) -> BindingInUseError:
    return BindingInUseError(
        f"A server is already running for {path}.", remedy="Stop it, or choose another user id."
    )


@contextlib.contextmanager
def _listening(path: Path) -> Iterator[tuple[socket.socket, str]]:
    """Beside the binding if it can be, so that sharing that one folder is enough."""
    with contextlib.ExitStack() as stack:
        listening = stack.enter_context(socket.socket(socket.AF_UNIX))
        address = path.with_name(f"{path.name.removesuffix('.json')}.sock")
        if address.is_socket():
            if not _is_dead(address):
                raise _in_use(path)
            address.unlink()
        if not _bind(listening, address):
            if address.is_socket():
                raise _in_use(path)
            short = len(os.fsencode(tempfile.gettempdir())) < wire.MAX_SOCKET_PATH - 40
            folder = tempfile.mkdtemp(prefix=_SOCKET_FOLDER, dir=None if short else "/tmp")
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            address = Path(folder, "bridge.sock")
            listening.bind(str(address))
        stack.callback(address.unlink, missing_ok=True)
        address.chmod(0o600)  # nobody can connect before listen
        listening.setblocking(False)
        listening.listen(socket.SOMAXCONN)
        yield listening, str(address)


def _bind(listening: socket.socket, address: Path) -> bool:
    if len(os.fsencode(address)) <= wire.MAX_SOCKET_PATH:
        with contextlib.suppress(OSError):  # some shared file systems hold no sockets
            listening.bind(str(address))
            return True
    return False


async def _probe(session: Session) -> tuple[str, str, str]:
    """The shell for commands, and the sandbox's HOME and PATH."""
    done = await session.exec(Command(["/bin/sh", "-c", _PROBE], "/", timeout=120))
    words = done.stdout.split("\0")
    if done.returncode or len(words) != 4:
        raise UnsupportedError(
            "The bridge protocol runs commands in a shell, and this sandbox has no /bin/sh.",
            remedy="Use an image that has one, and bash if the client's commands need it.",
        )
    return words[0] or "/bin/sh", words[1], words[2]


async def _make_temp_dir(session: Session) -> str:
    # Not named after the nonce, which the sandbox should not learn.
    name = f"dash-bridge-{secrets.token_hex(4)}"
    parents = ("/tmp", "/var/tmp", "/dev/shm")
    for parent in parents:
        with contextlib.suppress(OSError):
            await session.make_dirs(folder := posixpath.join(parent, name), user=None)
            return folder
    raise UnsupportedError(
        f"A bridge needs a scratch folder, and the sandbox cannot write to {', '.join(parents)}.",
        remedy="Mount a tmpfs at /tmp.",
    )


def _withdraw(path: Path, binding: Binding) -> None:
    with contextlib.suppress(BridgeError, OSError):
        if read_binding(path).nonce == binding.nonce:
            path.unlink()
