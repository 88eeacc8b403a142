"""An outside endpoint that can be made to fail."""

import contextlib
import socket
import threading
import time


class Endpoint:
    """A web server on loopback, with a short queue."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._accepts_from = 0

    def start(self):
        self._socket.listen(2)
        threading.Thread(target=self._serve, daemon=True).start()

    def stall(self):
        self._accepts_from = time.monotonic() + 2.5

    def close(self):
        """The port stays ours, so that nothing else comes to listen there."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                time.sleep(max(self._accepts_from - time.monotonic(), 0))
                with connection, contextlib.suppress(ConnectionError):
                    request = connection.recv(4096)
                    if b"/die" in request:
                        self.close()
                    elif b"/hang-up" not in request:
                        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nanswer\n")
