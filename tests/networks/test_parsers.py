"""What reads a sandbox's bytes: it is bounded, and fails only by refusing."""

import asyncio
import contextlib
import ssl

import dns.message
import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dash_sandboxes import EngineError
from dash_sandboxes._egress import http, lookups, passage, tls
from dash_sandboxes._egress.gate import Gate
from dash_sandboxes._egress.refusal import Refused

LABELS = st.text("abcxyz019", min_size=1, max_size=20)
NAMES = st.lists(LABELS, max_size=3).map(lambda labels: ".".join([*labels, "org"]))
CUTS = st.lists(st.integers(1, 300), max_size=8)
EDITS = st.lists(
    st.tuples(st.integers(0, 600), st.integers(0, 3), st.binary(max_size=4)), max_size=4
)
CLIENT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
CLIENT.check_hostname = False


def in_pieces(data, sizes):
    for size in sizes:
        if len(data) > size:
            yield data[:size]
            data = data[size:]
    yield from filter(None, [data])


def edited(data, edits):
    for at, dropped, added in edits:
        at %= len(data) or 1
        data = data[:at] + added + data[at + dropped :]
    return data


def hello(name):
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        CLIENT.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


@given(NAMES | st.none(), CUTS, st.integers(50, 400))
def test_a_greeting_gives_its_name_however_it_is_cut(name, cuts, record_size):
    whole = hello(name and name.upper())
    parts = [whole[at : at + record_size] for at in range(5, len(whole), record_size)]
    records = b"".join(whole[:3] + len(part).to_bytes(2) + part for part in parts)
    greeting = tls.Greeting()
    *early, last = (greeting.feed(piece) for piece in in_pieces(records, cuts))
    assert (set(early) <= {None}, last, greeting.data) == (True, name or "", records)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@given(EDITS)
def test_a_damaged_greeting_gives_only_a_name_that_it_holds(edits):
    data = edited(hello("name.org"), edits)
    with contextlib.suppress(Refused):
        name = tls.Greeting().feed(data)
        assert name is None or name.encode() in data.lower()


def test_a_greeting_has_a_size_limit():
    greeting, header = tls.Greeting(), b"\x16\x03\x01\x00\x04\x01\x01\xff\xff"
    with pytest.raises(Refused):
        greeting.feed(header)
        for _ in range(tls.LONGEST_GREETING):
            greeting.feed(b"\x16\x03\x01\x00\x01x")
    assert tls.LONGEST_GREETING <= len(greeting.data) < tls.LONGEST_GREETING + 10


def request(host, body, chunked):
    head = f"POST /p HTTP/1.1\r\nhOsT: {host}:80\r\n".encode()
    if not chunked:
        return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunk = b"%x;note\r\n%s\r\n" % (len(body), body) if body else b""
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunk + b"0\r\n\r\n"


def passed_on(pieces):
    """The hosts that we saw, and the bytes that we would send."""
    requests, hosts, sent = http.Requests(), [], b""
    with contextlib.suppress(Refused):
        for piece in pieces:
            for each in requests.feed(piece):
                hosts += [each.host] if isinstance(each, http.Head) else []
                sent += each.written() if isinstance(each, http.Head) else each
    return hosts, sent


def as_a_server_reads(data):
    found = []
    while data:
        server = h11.Connection(h11.SERVER)
        server.receive_data(data)
        while not isinstance(event := server.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                return found
            if isinstance(event, h11.Request):
                found.append([dict(event.headers).get(b"host", b""), b""])
            else:
                found[-1][1] += event.data
        data = server.trailing_data[0]
    return found


BODIES = st.binary(max_size=50) | st.just(b"GET / HTTP/1.1\r\nHost: hidden.org\r\n\r\n")
REQUESTS = st.lists(st.tuples(NAMES, BODIES, st.booleans()), min_size=1, max_size=4)


@given(REQUESTS, CUTS)
def test_requests_pass_whole_however_they_are_cut(requests, cuts):
    hosts, sent = passed_on(in_pieces(b"".join(request(*each) for each in requests), cuts))
    assert hosts == [host for host, _, _ in requests]
    assert as_a_server_reads(sent) == [[f"{host}:80".encode(), body] for host, body, _ in requests]


@given(REQUESTS, EDITS, CUTS)
def test_a_server_finds_no_request_that_we_did_not_see(requests, edits, cuts):
    data = edited(b"".join(request(*each) for each in requests), edits)
    hosts, sent = passed_on(in_pieces(data, cuts))
    found = [host.decode("latin-1").lower() for host, _ in as_a_server_reads(sent)]
    assert len(found) == len(hosts)
    assert all(ours in theirs for ours, theirs in zip(hosts, found, strict=True))


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1\r\nHost: a.org\r\nHost: b.org",
        "GET http://b.org/ HTTP/1.1\r\nHost: a.org",
        "CONNECT b.org:443 HTTP/1.1\r\nHost: a.org",
        "GET / HTTP/1.1\r\nHost: a.org:80@b.org",
        "POST / HTTP/1.1\r\nHost: a.org\r\nContent-Length: 4\r\nTransfer-Encoding: chunked",
        "POST / HTTP/1.0\r\nHost: a.org\r\nTransfer-Encoding: chunked",
        "PRI * HTTP/2.0",
        "GET / HTTP/1.1\r\nHost: a.org\r\nLong: " + "x" * http.LONGEST_HEAD,
    ],
    ids=lambda head: head[:60],
)
def test_a_request_that_could_be_read_in_two_ways_or_is_too_long_is_refused(head):
    with pytest.raises(Refused):
        list(http.Requests().feed(f"{head}\r\n\r\n".encode()))


def test_a_head_that_never_ends_is_refused_and_http_2_is_not_offered():
    with pytest.raises(Refused):
        list(http.Requests().feed(b"GET /" + b"x" * http.LONGEST_HEAD))
    _, sent = passed_on([b"GET / HTTP/1.1\r\nHost: a.org\r\nUpgrade: h2c\r\n\r\n"])
    assert sent == b"GET / HTTP/1.1\r\nHost: a.org\r\n\r\n"


class Dripping:
    """A client that never finishes."""

    def __init__(self, start):
        self.rest, self.closed = iter(start), asyncio.Event()

    async def receive(self):
        await asyncio.sleep(0.01)
        return bytes([next(self.rest, ord("x"))])

    def close(self, *, reset=False):
        self.closed.set()


@pytest.mark.parametrize(
    ("port", "start"), [(80, b"GET /"), (443, hello("a.org"))], ids=["80", "443"]
)
async def test_a_head_has_a_time_limit(port, start, monkeypatch):
    monkeypatch.setattr(passage, "HEAD_SECONDS", 0.1)
    gate, client = Gate(["a.org"], None, warn=pytest.fail, fail=pytest.fail), Dripping(start)
    gate.admit("default", client, gate.stand_in_for("a.org"), port)
    await asyncio.wait_for(client.closed.wait(), 60)
    (row,) = gate.tally.as_data()["connections"]
    assert (row["host"], row["allowed"]) == ("a.org", False)


async def test_our_own_limits_and_lacks_are_not_taken_for_refusals():
    async def dial(*_):
        raise EngineError("no descriptors")

    warnings, faults, clients = [], [], [Dripping(b""), Dripping(b"")]
    gate = Gate(["a.org:22"], dial, warn=warnings.append, fail=faults.append)
    gate.room = 1
    for client in clients:
        gate.admit("default", client, gate.stand_in_for("a.org"), 22)
    await asyncio.wait_for(clients[0].closed.wait(), 60)
    (row,) = gate.tally.as_data()["connections"]
    assert (row["allowed"], row["failed"], faults) == (True, 1, ["no descriptors"])
    assert "all that its gateway carries" in warnings[0]


@given(NAMES, st.sampled_from(["A", "AAAA", "TXT"]))
def test_a_lookup_gets_the_addresses_of_its_kind(name, kind):
    asked = dns.message.make_query(name.upper(), kind, use_edns=0)
    query = lookups.parse_query(asked.to_wire())
    answer = dns.message.from_wire(query.with_addresses(["10.0.0.1", "fd00::1"]))
    assert query.name == name and asked.is_response(answer)
    wanted = {"A": ["10.0.0.1"], "AAAA": ["fd00::1"], "TXT": []}[kind]
    assert [str(item) for found in answer.answer for item in found] == wanted


@given(st.sampled_from([("name.org", "A"), ("2.0.5.10.in-addr.arpa", "PTR")]), EDITS)
def test_a_damaged_lookup_is_dropped_or_answered_in_short(asked, edits):
    query = lookups.parse_query(edited(dns.message.make_query(*asked, id=7).to_wire(), edits))
    if query:
        many = [f"10.0.0.{n}" for n in range(100)]
        answer = query.with_name("db") if query.address else query.with_addresses(many)
        assert max(len(answer), len(query.unknown())) <= 512
        assert query.name.isascii() and query.name.isprintable()


def test_a_lookup_has_a_size_limit_and_no_loop():
    whole = dns.message.make_query("name.org", "A").to_wire()
    assert lookups.parse_query(whole + bytes(lookups.LONGEST_QUERY)) is None
    assert lookups.parse_query(whole[:12] + b"\xc0\x0c\0\1\0\1") is None


def test_stand_ins_are_bounded_and_never_stand_for_two_names():
    stand_ins = lookups.StandIns()
    for number in range(20000):
        stand_ins.address_of(f"n{number}.org")
    assert len(stand_ins.names) < 20000
    assert all(stand_ins.names[stand_ins.address_of(n)] == n for n in ("n0.org", "n19999.org"))
