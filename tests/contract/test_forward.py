"""Forwarded ports, through a sandbox's life. `test_terminals.py` uses one in every run of CI."""

import contextlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from dash_sandboxes import NotRunningError, SyncSandbox
from tests import support
from tests.channel.forwarding import connect, echoes, page, rest, start_server

pytestmark = pytest.mark.slow


def test_many_connections_a_big_one_a_fork_and_the_stop(engine):
    support.podman("load", "--input", support.image_archive(support.DEBIAN))
    config = engine.config_type(image=support.DEBIAN, **engine.fields)
    with SyncSandbox(config) as box, contextlib.ExitStack() as stack:
        _, inside = start_server(box, "::1")
        port = box.forward(inside)
        clients = [stack.enter_context(connect(port, "echo")) for _ in range(300)]
        assert all(map(echoes, clients))
        data = random.Random(0).randbytes(8 << 20)
        with connect(port, "reverse") as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert rest(client) == data[::-1]

        with ThreadPoolExecutor(1) as pool:
            forking = pool.submit(box.fork)
            while not forking.done():
                with connect(port, "echo") as client:
                    assert echoes(client) and echoes(clients[0])
        with forking.result() as fork:
            assert fork.forward(inside) != port
            assert page(fork.forward(inside)) is None

        box.stop()
        with pytest.raises(ConnectionResetError):
            clients[0].recv(1)
        with pytest.raises(ConnectionRefusedError):
            connect(port)
        with pytest.raises(NotRunningError):
            box.forward(inside)


def test_each_service_has_its_own(project):
    services = {
        name: {"command": ["sh", "-c", f"echo {name} >index.html; httpd -f -p 8000"]}
        for name in ("default", "other")
    }
    with SyncSandbox(project(**services)) as box:
        for name in services:
            port = box.service(name).forward(8000)
            assert support.wait_until(lambda port=port: page(port)) == f"{name}\n"
