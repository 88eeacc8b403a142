"""The gateway"""

import contextlib
import itertools
from functools import partial

from benchmarks.harness import Seconds, duration, number, size
from dash_sandboxes import Sandbox
from tests import support
from tests.networks.helpers import gateways
from tests.networks.outside import SITES, make_outside
from tests.networks.servers import BIG, ECHO_PORT, Internet

DIRECT, FILTERED = "On the host's network", "Through the gateway"
HOSTS = ["allowed.test", f"allowed.test:{ECHO_PORT}"]
PORTS = {"HTTP": "80", "HTTPS": "443"}
# Each prints the seconds of one piece of work. The name is looked up once, as its time differs.
CONNECTIONS = """
import socket, ssl, statistics, sys, time
port, times = int(sys.argv[1]), []
address, context = socket.gethostbyname("allowed.test"), ssl._create_unverified_context()
for _ in range(30):
    start = time.perf_counter()
    s = socket.create_connection((address, port))
    s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    s = context.wrap_socket(s, server_hostname="allowed.test") if port == 443 else s
    s.sendall(b"GET / HTTP/1.1\\r\\nHost: allowed.test\\r\\n\\r\\n")
    assert s.recv(999).startswith(b"HTTP/1.1 200")
    times.append(time.perf_counter() - start)
    s.close()
    time.sleep(0.005)
print(statistics.median(times))
"""
DOWNLOAD = "curl -fsSk -o /dev/null -w %{{time_total}} {}://allowed.test/big"
FLOODS = {
    "Lookups": """
s = socket.socket(type=socket.SOCK_DGRAM)
while True: s.sendto(b"\\0\\1\\1\\0\\0\\1" + bytes(6) + b"\\1a\\0\\0\\1\\0\\1", ("127.0.0.11", 53))
""",
    "Connections": """
address = socket.gethostbyname("allowed.test")
while True:
    with socket.socket() as s:
        s.setblocking(False)
        s.connect_ex((address, 443))
""",
    "Refused ports": """
while True:
    with socket.socket() as s: s.connect_ex(("203.0.113.20", 9))
""",
    "Downloads": """
import os
while True: os.system("curl -s -o /dev/null allowed.test/big")
""",
}


async def timed_inside(box, command):
    done = await box.exec(command)
    assert done.success, done.stderr
    return Seconds(done.stdout)


async def under_flood(bench, flooder, bystander, flood):
    """A bystander's call with the flood, over the same without."""

    async def calls():
        for _ in range(bench.pick(200, 2)):
            await bystander.exec(["echo", "hello"])

    async def flooded():
        program = f"import socket\nprint(flush=True){flood}"
        running = await flooder.spawn(["python", "-c", program])
        await running.stdout.readline()
        seconds = (await bench.interleave({"": calls}, rounds=1))[""]
        await running.kill()
        await running.wait()
        return Seconds(seconds)

    times = await bench.interleave({"quiet": calls, "flooded": flooded}, rounds=5, warm_up=False)
    return times["flooded"] / times["quiet"]


async def run(bench):
    make_outside()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(Internet(bench.scratch).serving())
        usual = {"image": support.DEBIAN, "command": "sleep 1d", "init": True}
        direct = usual | {"network_mode": "host", "extra_hosts": [f"allowed.test:{SITES}"]}
        configs = {
            DIRECT: {"services": {"default": direct}},
            FILTERED: {"services": {"default": usual}, "x-k8s": {"allow_domains": HOSTS}},
        }
        boxes = {name: await stack.enter_async_context(Sandbox(c)) for name, c in configs.items()}
        memory = gateways()[0].memory_full_info().uss

        async def both(command):
            contenders = {name: partial(timed_inside, box, command) for name, box in boxes.items()}
            return await bench.interleave(contenders, rounds=7)

        new = {s: await both(["python", "-c", CONNECTIONS, p]) for s, p in PORTS.items()}
        big = {scheme: await both(DOWNLOAD.format(scheme.lower())) for scheme in PORTS}
        lists = itertools.cycle([["other.test:22"], HOSTS])
        changing = {"": lambda: boxes[FILTERED].set_allowed_hosts(next(lists))}
        change = (await bench.interleave(changing, rounds=99))[""]
        slowed = {
            name: await under_flood(bench, boxes[FILTERED], boxes[DIRECT], flood)
            for name, flood in FLOODS.items()
        }

    bench.table(
        ["", *(f"A new {s} connection" for s in new), *(f"An {s} download" for s in big)],
        [
            [
                name,
                *(duration(each[name]) for each in new.values()),
                *(f"{size(BIG / each[name])}/s" for each in big.values()),
            ]
            for name in boxes
        ],
    )
    bench.table(
        ["A flood of", *slowed],
        [["Slows a call by", *(f"{number(x)} times" for x in slowed.values())]],
    )
    bench.note(
        f"An idle gateway has {size(memory)} of memory that it shares with no other process."
    )
    added = max(each[FILTERED] - each[DIRECT] for each in new.values())
    bench.target("Added to a new connection", added * 1000, at_most=2, unit="ms")
    slowest = max(each[FILTERED] for each in big.values())
    bench.target("A download", BIG / slowest / 1e6, at_least=200, unit="MB/s")
    bench.target("Changing the list", change * 1000, at_most=10, unit="ms")
    bench.target("Another sample's calls, under the worst flood", max(slowed.values()), at_most=2)
