"""Reads the server name in a TLS client's greeting. OpenSSL parses it, and nothing is answered."""

import functools
import ssl
import weakref

from .._model.allow_list import plain_name
from .refusal import Refused

LONGEST_GREETING = 64 << 10

_names: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


def _note_name(session: object, name: str | None, _: object) -> int:
    _names[session] = name or ""
    return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR


@functools.cache
def context() -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # How old a client may be is for the real server to say.
    made.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    made.set_ciphers("ALL:@SECLEVEL=0")
    made.sni_callback = _note_name
    return made


class Greeting:
    def __init__(self) -> None:
        self.data = bytearray()
        self._incoming = ssl.MemoryBIO()
        self._session = context().wrap_bio(self._incoming, ssl.MemoryBIO(), server_side=True)

    def feed(self, data: bytes) -> str | None:
        """The name, "" if it gives none, or None until enough has come."""
        self._incoming.write(data[: LONGEST_GREETING - len(self.data)])
        self.data += data
        try:
            self._session.do_handshake()
        except ssl.SSLWantReadError:
            if len(self.data) < LONGEST_GREETING:
                return None
        except ssl.SSLError:
            if self._session in _names:
                return plain_name(_names[self._session])
        raise Refused
