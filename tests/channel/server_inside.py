"""Runs inside a container, on a free port that it prints: ADDRESS. A client's first line asks."""

import contextlib
import socket
import struct
import sys
import threading


def stream(client):
    return iter(lambda: client.recv(1 << 16), b"")


def echo(client):
    for data in stream(client):
        client.sendall(data)


def reverse(client):
    client.sendall(b"".join(stream(client))[::-1])


def listen(client):
    """Ends its own side first, and prints how the client's ended."""
    client.shutdown(socket.SHUT_WR)
    try:
        print(sum(map(len, stream(client))), flush=True)
    except ConnectionResetError:
        print("reset", flush=True)


def refuse(client):
    client.recv(1)
    client.sendall(b"too large")


def crash(client):
    client.sendall(b"half")
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def serve(client):
    with client, contextlib.suppress(OSError):
        name = b"".join(iter(lambda: client.recv(1) or b"\n", b"\n")).decode()
        {each.__name__: each for each in (echo, reverse, listen, refuse, crash)}[name](client)


threading.stack_size(256 << 10)
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], 0), family=family, backlog=4096)
print(server.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()
