"""Connections from the host to a port in a sandbox that has no network."""

import contextlib
import os
import random
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dash_sandboxes import SandboxLostError
from tests import support
from tests.channel.forwarding import connect, echoes, page, rest, start_server
from tests.channel.helpers import SANITIZED_IN_CI

pytestmark = SANITIZED_IN_CI


@pytest.fixture(scope="module")
def server(sync_box):
    return start_server(sync_box)


@pytest.fixture
def port(sync_box, server):
    return sync_box.forward(server[1])


def abort(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def until_none_is_open(box, port):
    # A socket that has been closed has no inode.
    count = f"ss -Htne '( dport = :{port} )' | grep -vc 'ino:0 '"
    support.wait_until(lambda: box.exec(count).stdout == "0\n")


def test_the_same_port_gives_the_same_number_on_loopback_alone(sync_box, server, port):
    assert sync_box.forward(server[1]) == port != sync_box.forward(1)
    ours = [each.laddr for each in psutil.Process().net_connections() if each.laddr.port == port]
    assert {address.ip for address in ours} == {"127.0.0.1"}


@pytest.mark.parametrize("bad", [0, 65536, -1, "80", 80.0, None, True])
def test_a_bad_port(sync_box, bad):
    with pytest.raises((TypeError, ValueError), match="port must be a whole number from 1 to"):
        sync_box.forward(bad)


def test_a_port_where_nothing_listens_yet(sync_box):
    port = sync_box.forward(8123)
    with pytest.raises(ConnectionResetError), connect(port) as client:
        client.recv(1)
    sync_box.write_file("index.html", "here")
    web = sync_box.spawn("exec python3 -m http.server -b 127.0.0.1 8123")
    assert support.wait_until(lambda: page(port)) == "here"
    web.kill()


@pytest.mark.parametrize("address", ["::1", "0.0.0.0"])
def test_a_server_on_another_local_address(sync_box, address):
    process, inside = start_server(sync_box, address)
    with connect(sync_box.forward(inside), "echo") as client:
        assert echoes(client)
    process.kill()


def test_the_client_half_closes_after_more_than_a_window(port):
    data = random.Random(0).randbytes(3 << 20)
    with connect(port, "reverse") as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert rest(client) == data[::-1]


def test_the_server_half_closes_and_still_gets_everything(server, port):
    with connect(port, "listen") as client:
        assert client.recv(1) == b""
        client.sendall(bytes(3 << 20))
    assert int(server[0].stdout.readline(timeout=60)) == 3 << 20


def test_a_reset_is_passed_on_each_way(server, port):
    with connect(port, "crash") as client:
        assert client.recv(4) == b"half"
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    client = connect(port, "listen")
    assert client.recv(1) == b""
    abort(client)
    assert server[0].stdout.readline(timeout=60) == b"reset\n"


def test_an_answer_arrives_from_a_server_that_did_not_read_it_all(port):
    for _ in range(5):
        with connect(port, "refuse") as client:
            with pytest.raises(ConnectionError):
                client.sendall(bytes(200 << 20))
            assert client.recv(100) == b"too large"


def test_hundreds_of_connections_are_open_at_once(sync_box, server, port):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(port, "echo")) for _ in range(300)]
        assert all(echoes(client, b"%d" % n) for n, client in enumerate(clients))
        assert sync_box.exec("true").success
    until_none_is_open(sync_box, server[1])


@pytest.mark.slow
def test_more_connections_than_are_carried_wait_their_turn(port):
    clients = [connect(port, "reverse") for _ in range(900)]
    for n, client in enumerate(clients):
        client.sendall(b"%d" % n)
        client.shutdown(socket.SHUT_WR)
    for n, client in enumerate(clients):
        with client:
            assert rest(client) == (b"%d" % n)[::-1]


def fill(client):
    """Send until nothing more is taken, and give how much that was."""
    sent = 0
    client.settimeout(1)
    with contextlib.suppress(TimeoutError):
        while sent < 256 << 20:
            sent += client.send(bytes(1 << 16))
    client.settimeout(60)
    return sent


@pytest.mark.slow
def test_a_client_that_does_not_read_is_held_back_and_holds_up_nobody(sync_box, port):
    with connect(port, "echo") as idle, connect(port, "echo") as other:
        sent = fill(idle)
        assert sent < 256 << 20
        assert echoes(other, bytes(100_000))
        assert sync_box.exec("cat", input=bytes(1 << 20)).stdout_bytes == bytes(1 << 20)
        idle.shutdown(socket.SHUT_WR)
        assert len(rest(idle)) == sent


@pytest.mark.slow
def test_a_client_that_leaves_while_both_ways_are_full_frees_its_place(sync_box, server, port):
    client = connect(port, "echo")
    fill(client)
    abort(client)
    until_none_is_open(sync_box, server[1])


@pytest.mark.slow
def test_big_transfers_both_ways_at_once(port):
    def transfer(seed):
        data = random.Random(seed).randbytes(40 << 20)
        with connect(port, "echo") as client, ThreadPoolExecutor(1) as reader:
            back = reader.submit(rest, client)
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return back.result() == data

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(transfer, range(3)))


@pytest.mark.slow
def test_it_is_no_way_out(sync_box, port):
    with socket.create_server(("127.0.0.1", 0)) as ours, connect(port, "echo") as client:
        assert echoes(client)
        for each in (port, ours.getsockname()[1]):
            assert sync_box.exec(f"curl -s http://127.0.0.1:{each}").returncode == 7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hold_the_port(port):
    if not (child := os.fork()):
        held = [each.laddr.port for each in psutil.Process().net_connections()]
        os._exit(port in held)
    assert os.waitpid(child, 0)[1] == 0
    with connect(port, "echo") as client:
        assert echoes(client)


@pytest.mark.slow
def test_a_connection_outlives_a_stale_guest_and_the_port_a_killed_one(sync_box):
    # Root's guest runs the server, so that the default one has nothing but the connection.
    process, inside = start_server(sync_box, user="root")
    port = sync_box.forward(inside)

    def replace_the_guest():
        before = sync_box.exec("echo $PPID").stdout
        sync_box.exec("touch /etc/passwd", user="root")
        assert sync_box.exec("echo $PPID").stdout != before

    replace_the_guest()
    with connect(port, "echo") as client:
        assert echoes(client)
        replace_the_guest()
        assert echoes(client)
    with connect(port, "echo") as client, connect(port, "listen") as uploader:
        assert echoes(client)
        assert uploader.recv(1) == b""
        with pytest.raises(SandboxLostError):
            sync_box.exec("kill -9 $PPID; sleep 600")
        with pytest.raises(ConnectionResetError):
            client.recv(1)
        assert process.stdout.readline(timeout=60) == b"reset\n"
    with connect(port, "echo") as client:
        assert echoes(client)
