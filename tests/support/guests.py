"""The one place where tests reach into a sandbox's channel."""

from dash_sandboxes._core.sandbox import session_of


def go_deaf(box):
    """Hear nothing from the default guest, until the function that this returns is called.

    It stands in for a guest that is starved or frozen, which cannot be staged on every host.
    """
    guest = session_of(box)._guests._current[None]
    loop, socket = guest._loop, guest._stream.socket
    loop.call_soon_threadsafe(loop.remove_reader, socket)
    return lambda: loop.call_soon_threadsafe(loop.add_reader, socket, guest._read)
