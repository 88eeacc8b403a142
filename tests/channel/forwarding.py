"""Both ends of a forwarded port, for tests."""

import contextlib
import socket
from pathlib import Path

_SERVER = Path(__file__).with_name("server_inside.py").read_text()


def start_server(box, address="127.0.0.1", user=None):
    """Its process, and its port inside."""
    process = box.spawn(["python3", "-c", _SERVER, address], user=user)
    return process, int(process.stdout.readline(timeout=60))


def connect(port, request=None):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    if request:
        client.sendall(f"{request}\n".encode())
    return client


def rest(client):
    with client.makefile("rb") as file:
        return file.read()


def echoes(client, data=b"ping"):
    client.sendall(data)
    with client.makefile("rb") as file:
        return file.read(len(data)) == data


def page(port):
    """What a web server answers, or None if the connection is reset."""
    with contextlib.suppress(ConnectionError), connect(port, "GET / HTTP/1.0\r\n\r") as client:
        return rest(client).partition(b"\r\n\r\n")[2].decode()
