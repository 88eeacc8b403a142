"""Feeds damaged frames to a guest. It runs inside a container, as root: SEED ROUNDS GUEST."""

import contextlib
import os
import random
import socket
import struct
import subprocess
import sys
import threading
from collections import Counter

seed, rounds, guest = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
rng = random.Random(seed)
WORDS = [
    b"true",
    b"cat",
    b"/tmp/fuzz/a",
    b"/tmp/fuzz",
    b"/tmp/fuzz/a/../b",
    b"",
    b"-1",
    b"9",
    b"a" * 5000,
]


def number():
    return rng.choice([0, 1, 2, 15, 255, 61000, 2**31, 2**32 - 1, rng.getrandbits(32)])


def start():
    argv, env = (rng.choices(WORDS, k=rng.randint(low, 3)) for low in (1, 0))
    operation = rng.choice([*range(13), 15, 11, 11, 1, 14, 14, 14])
    counts = struct.pack("<4I", operation, 1, len(argv), len(env))
    return counts + b"".join(word + b"\0" for word in [b"/tmp/fuzz", *argv, *env])


def tree():
    mode, name = rng.choice([0, 0o40755, 0o100644, 0o120777]), rng.choice([b"", b"x", b"y" * 300])
    header = struct.pack("<IQqI", mode, rng.choice([0, 1, 2**63]), 0, len(name)) + name
    return header + (b"" if mode in (0, 0o40755) else struct.pack("<I1sI", 1, b"z", 0))


def frame():
    kind = rng.choice([1, 1, 1, 2, 2, 2, *range(3, 14), 12, 13])
    if kind == 1:
        payload = start()
    elif kind == 2:
        payload = rng.choice([tree(), tree() + tree(), rng.randbytes(rng.choice([0, 9, 100_000]))])
    else:
        payload = struct.pack("<2I", number(), number())
    data = bytearray(struct.pack("<IIB", len(payload), rng.randint(0, 3), kind) + payload)
    if rng.random() < 0.06:
        data[rng.randrange(min(len(data), 40))] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.01 else data)


def drain(sock):
    with contextlib.suppress(OSError):
        while sock.recv(1 << 16):
            pass


def greet(family, address):
    """A server for CONNECT to find. It answers, and hangs up with the input unread."""
    server = socket.create_server(address, family=family)

    def serve():
        while True:
            with contextlib.suppress(OSError), server.accept()[0] as client:
                client.sendall(b"hello")
                client.recv(1)

    threading.Thread(target=serve, daemon=True).start()


greet(socket.AF_INET, ("127.0.0.1", 255))
greet(socket.AF_INET6, ("::1", 15))
os.makedirs("/tmp/fuzz", exist_ok=True)  # noqa: PTH103
os.chown("/tmp/fuzz", 1000, 1000)
endings = Counter()
for _ in range(rounds):
    ours, theirs = socket.socketpair()
    data, escaped = b"".join(frame() for _ in range(25)), rng.random() < 0.3
    if escaped:
        data = data.replace(b"\x7d", b"\x7d\x5d").replace(b"\x10", b"\x7d\x30")
    argv = [guest, "serve", "0", *["escaped"] * escaped]
    process = subprocess.Popen(
        argv, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL, user=1000
    )
    theirs.close()
    reader = threading.Thread(target=drain, args=[ours])
    reader.start()
    with contextlib.suppress(OSError):
        ours.sendall(data)
        threading.Event().wait(0.02)  # let its children run
        ours.shutdown(socket.SHUT_WR)
    try:
        endings[process.wait(5)] += 1
    except subprocess.TimeoutExpired:  # it was told to wait, with a long grace
        process.kill()
        endings[process.wait()] += 1
    reader.join()
    ours.close()
print(*endings)
