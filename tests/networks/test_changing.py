"""`set_allowed_hosts` and `record`."""

import itertools
import logging

import pytest

from dash_sandboxes import ConfigError, Connection, UnsupportedError
from dash_sandboxes._egress.tally import MOST_ROWS
from tests.networks.helpers import output, rows
from tests.networks.servers import ECHO_PORT

pytestmark = pytest.mark.usefixtures("internet")

CLOSED_PORTS = itertools.count(1000)  # one for each engine, since a process warns only once


def test_a_new_list_holds_at_once_and_ends_only_the_connections_that_it_forbids(projects):
    kept, dropped = f"allowed.test:{ECHO_PORT}", f"other.test:{ECHO_PORT}"
    with projects.bare(allow_hosts=["other.test"]) as box:
        stand_in = output(box, "nslookup -type=a other.test | awk '/198/ {print $2}'")
        assert output(box, "wget -qO- other.test") == "hello from other.test"
        box.set_allowed_hosts([" Allowed.Test. ", kept, dropped])
        assert output(box, "wget -qO- allowed.test") == "hello from allowed.test"
        assert not box.exec(f"wget --header 'Host: other.test' -qO- {stand_in}").success

        stays, ends = (box.spawn(f"nc {each.replace(':', ' ')}") for each in (kept, dropped))
        assert stays.stdout.readline() == ends.stdout.readline() == b"ready\n"
        box.set_allowed_hosts([kept])
        ends.wait()
        stays.write(b"still here\n")
        assert stays.stdout.readline() == b"still here\n"

        with pytest.raises(ConfigError, match=r"Write only other\.test,"):
            box.set_allowed_hosts(["allowed.test", "https://other.test/simple"])
        assert not box.exec("wget -qO- allowed.test").success
    assert ("default", "other.test", 80, False) in rows(box), "it can be read after the stop"


def test_the_record_adds_up_warns_of_a_host_that_is_down_and_has_a_cap(projects, caplog):
    down = f"allowed.test:{next(CLOSED_PORTS)}"
    hosts = [f"allowed.test:{ECHO_PORT}", down]
    with projects.bare("debian", allow_hosts=hosts) as box, caplog.at_level(logging.WARNING):
        program = f"""
import socket
for _ in range(2):
    s = socket.create_connection(("allowed.test", {ECHO_PORT}))
    s.sendall(b"1234"); s.shutdown(socket.SHUT_WR); s.makefile().read()
"""
        output(box, ["python", "-c", program])
        assert not box.exec(f"curl {down} {down}").success
        record = box.record()
        usual = {"service": "default", "host": "allowed.test", "allowed": True, "count": 2}
        assert record.connections == (
            Connection(**usual, port=ECHO_PORT, bytes_sent=8, bytes_received=28),
            Connection(**usual, port=int(down.partition(":")[2]), failed=2),
        )
        assert (record.name, record.connections_truncated) == (box.id, False)
        assert caplog.text.count(f"{down} is allowed, but") == 1

        program = f"""
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
for label in [b"\\x1b[2J\\xff\\n", *(b"n%d" % n for n in range({MOST_ROWS}))]:
    question = bytes([len(label)]) + label + b"\\0\\0\\1\\0\\1"
    s.sendto(b"\\0\\1\\1\\0\\0\\1" + bytes(6) + question, ("127.0.0.11", 53))
    s.recv(999)
"""
        output(box, ["python", "-c", program])
        record = box.record()
        assert (len(record.connections), record.connections_truncated) == (MOST_ROWS + 2, True)
        assert record.connections[2].host == r"\027[2j\255\010"


def test_a_sandbox_that_started_with_no_list_has_none_to_change(projects):
    with projects.bare(network="host") as box:
        with pytest.raises(UnsupportedError, match="allow_hosts"):
            box.set_allowed_hosts([])
        assert box.record().connections is None


def test_the_variable_opens_no_sandbox_that_has_no_network(projects, monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_ALLOW_HOSTS", "allowed.test")
    with projects.bare() as box:
        box.set_allowed_hosts(["*"])
        assert "eth0" not in output(box, "cat /proc/net/dev")
        assert box.record().connections == ()


def test_a_list_that_was_asked_for_is_never_dropped(projects, monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_ALLOW_HOSTS", "allowed.test")
    with pytest.raises(UnsupportedError, match="DASH_SANDBOXES_ALLOW_HOSTS cannot be enforced"):
        projects.bare(network="host").start()
