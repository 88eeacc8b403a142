"""Name lookups on the wire, and the addresses that stand in for allowed names."""

import contextlib
import ipaddress
import itertools
from collections.abc import Iterable

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.reversename
import dns.rrset

from .._model.allow_list import STAND_INS

LONGEST_QUERY = 1232
_LONGEST_ANSWER = 512
_TTL = 30
_MOST_STAND_INS = 16384
_ADDRESS_TYPES: dict[int, int] = {dns.rdatatype.A: 4, dns.rdatatype.AAAA: 6}


class Query:
    def __init__(self, message: dns.message.Message) -> None:
        self._message, self._question = message, message.question[0]
        # Anything but letters, digits and some marks is spelled out, as in \000.
        self.name = self._question.name.to_text(omit_final_dot=True).lower()

    @property
    def address(self) -> str | None:
        """The one whose name it asks for."""
        with contextlib.suppress(dns.exception.DNSException, ValueError):
            if self._question.rdtype == dns.rdatatype.PTR:
                return str(ipaddress.ip_address(dns.reversename.to_address(self._question.name)))
        return None

    def with_addresses(self, addresses: Iterable[str]) -> bytes:
        version = _ADDRESS_TYPES.get(self._question.rdtype)
        return self._answer([a for a in addresses if ipaddress.ip_address(a).version == version])

    def with_name(self, name: str) -> bytes:
        try:
            return self._answer([dns.name.from_text(name).to_text()])
        except dns.exception.DNSException:  # Compose allows names that DNS cannot hold
            return self.unknown()

    def unknown(self) -> bytes:
        return self._answer([], dns.rcode.NXDOMAIN)

    def failed(self) -> bytes:
        return self._answer([], dns.rcode.SERVFAIL)

    def _answer(self, values: list[str], code: dns.rcode.Rcode = dns.rcode.NOERROR) -> bytes:
        question = self._question
        answer = dns.message.make_response(self._message, recursion_available=True)
        answer.set_rcode(code)
        if values and question.rdclass == dns.rdataclass.IN:
            kind = question.rdtype
            answer.answer = [dns.rrset.from_text_list(question.name, _TTL, "IN", kind, values)]
        return answer.to_wire(max_size=_LONGEST_ANSWER, prefer_truncation=True)


def parse_query(data: bytes) -> Query | None:
    """None for what is no query. Nothing after the question is read."""
    # One question, so that a small packet cannot cost much.
    if len(data) > LONGEST_QUERY or data[4:6] != b"\0\1":
        return None
    try:
        message = dns.message.from_wire(data, question_only=True)
    except dns.exception.DNSException:
        return None
    is_query = message.opcode() == dns.opcode.QUERY and not message.flags & dns.flags.QR
    return Query(message) if is_query else None


class StandIns:
    """A connection to one of these tells us which name its program looked up."""

    def __init__(self) -> None:
        self._numbers = itertools.cycle(range(1, _MOST_STAND_INS + 1))
        self._addresses: dict[str, str] = {}
        self.names: dict[str, str] = {}

    def address_of(self, name: str) -> str:
        if name not in self._addresses:
            address = str(STAND_INS[next(self._numbers)])
            self._addresses.pop(self.names.get(address, ""), None)
            self._addresses[name], self.names[address] = address, name
        return self._addresses[name]
