"""Networks, shown with real traffic inside the tests' own network namespace."""

import asyncio
import contextlib
import http.server
import json
import threading
import urllib.request

import pytest
import pytest_asyncio

from dash_sandboxes._errors import StartupError, UnsupportedError
from dash_sandboxes._model.engine import Identity
from dash_sandboxes._model.project import Port
from dash_sandboxes._runtime.loop import call
from tests.podman.support import (
    compose,
    leftovers,
    networked,
    one_service,
    podman,
    prepared,
    running,
    unique,
)

pytestmark = [pytest.mark.asyncio(loop_scope="module"), networked]

SERVE = "{image: BUSYBOX, command: httpd -f -p 80 -h /etc"
TOPOLOGY = f"""
services:
  default: {SERVE}, networks: [host, inner]}}
  my_target: {SERVE}, hostname: victim, networks: {{inner: {{aliases: [web.test]}}, deep: {{}}}}}}
  hidden: {SERVE}, networks: [deep]}}
networks:
  host: {{driver: bridge}}
  inner: {{internal: true}}
  deep: {{internal: true}}
"""


def fetch(address):
    return f"timeout 20 wget -qO- {address}/hostname"


async def addresses(sample, service):
    script = "ip -4 -o addr | awk '$2 != \"lo\" {print $4}' | cut -d/ -f1"
    return (await sample.out(script, on=service)).split()


async def reached(sample, service, targets):
    """Those of the addresses that answer. An answer takes a millisecond."""
    dials = (sample.fails(f"nc -w 2 {each} 80 </dev/null", on=service) for each in targets)
    failed = await asyncio.gather(*dials)
    return [each for each, refused in zip(targets, failed, strict=True) if not refused]


async def test_an_internal_network_stays_closed_when_an_online_one_comes_up_later():
    """It runs first, while forwarding may still be off in this run's network namespace."""
    # The service that is online makes these Podman's networks, and starts only afterwards.
    closed = compose(f"""
        services:
          default: {SERVE}}}
          later: {SERVE}, networks: [open], depends_on: [default]}}
        networks: {{default: {{internal: true}}, open: {{}}}}
    """)
    before = leftovers()
    async with running(closed) as first, running(one_service(network_mode="bridge")) as second:
        theirs = await addresses(first, "default")
        assert await reached(first, "default", theirs) == theirs
        assert await reached(second, "default", theirs) == []
    assert leftovers() == before


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pair():
    before, project = leftovers(), compose(TOPOLOGY)
    async with running(project) as first, running(project) as second:
        yield first, second
    assert leftovers() == before


@pytest.mark.parametrize("name", ["my_target", "web.test", "victim"])
async def test_names_resolve_within_a_sample(pair, name):
    for sample in pair:
        await sample.out(f"echo {sample.name} > /etc/mark", on="my_target")
        assert await sample.out(f"wget -qO- {name}/mark") == sample.name


async def test_names_resolve_on_an_internal_network_alone(pair):
    assert await pair[0].out(fetch("my_target"), on="hidden") == "victim"


async def test_a_network_called_host_is_an_ordinary_one(pair):
    assert await pair[0].out("ls /sys/class/net | xargs") == "eth0 eth1 lo"


async def test_an_internal_network_has_no_way_out(pair):
    assert await pair[0].fails("ip route | grep default", on="my_target")
    await pair[0].out("ip route | grep default")


async def test_a_service_reaches_only_its_own_networks(pair):
    first, _ = pair
    both, hidden = await addresses(first, "my_target"), await addresses(first, "hidden")
    assert len(await reached(first, "default", both + hidden)) == 1
    assert await reached(first, "my_target", hidden) == hidden


async def test_samples_cannot_reach_each_other(pair):
    first, second = pair
    theirs = [each for name in second.services for each in await addresses(second, name)]
    assert len(theirs) == 5
    attempts = [reached(first, name, theirs) for name in first.services]
    assert await asyncio.gather(*attempts) == [[], [], []]


async def test_samples_in_bridge_mode_are_apart_and_can_publish_ports():
    serve = ("httpd", "-f", "-p", "80", "-h", "/etc")
    ports = (Port(target=80, host_ip="127.0.0.1"),)
    project = one_service(network_mode="bridge", command=serve, ports=ports)
    async with running(project) as first, running(project) as second:
        theirs = await addresses(second, "default")
        assert await reached(second, "default", theirs) == theirs
        assert await reached(first, "default", theirs) == []
        (port,) = (await call(first.container.access(None))).ports
        assert (port.container_port, port.protocol, port.host_ip) == (80, "tcp", "127.0.0.1")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port.host_port}/hostname", timeout=60) as reply:
            assert reply.read().decode().strip() == await first.out("hostname")


async def test_a_service_on_internal_networks_alone_holds_no_port_of_the_host():
    project = compose(f"""
        services: {{default: {SERVE}, ports: ["127.0.0.1:18080:80"]}}}}
        networks: {{default: {{internal: true}}}}
    """)
    async with running(project) as first, running(project) as second:
        assert (await call(first.container.access(None))).ports == ()
        assert await second.out(fetch("default")) == await second.out("hostname")


@contextlib.contextmanager
def server_on_the_host():
    with http.server.HTTPServer(("", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


async def test_fixed_addresses_dns_settings_and_the_host_gateway():
    project = compose("""
        services:
          default:
            image: BUSYBOX
            command: sleep infinity
            networks:
              lab: {ipv4_address: 172.29.7.9, mac_address: "02:42:00:00:00:09"}
            dns_search: [corp.test]
            dns_opt: ["ndots:3"]
            extra_hosts: ["outside:host-gateway"]
        networks:
          lab:
            driver_opts: {com.docker.network.driver.mtu: 1400}
            ipam: {config: [{subnet: 172.29.7.0/24, gateway: 172.29.7.254}]}
    """)
    async with running(project) as sample:
        assert await addresses(sample, "default") == ["172.29.7.9"]
        assert (
            await sample.out("cd /sys/class/net/eth0; cat address mtu") == "02:42:00:00:00:09\n1400"
        )
        await sample.out("grep corp.test /etc/resolv.conf && grep ndots:3 /etc/resolv.conf")
        with server_on_the_host() as port:
            await sample.out(f"nc -w 20 outside {port} </dev/null")
        before = leftovers()
        with pytest.raises(StartupError, match="--max-sandboxes 1"):
            async with running(project):
                pass
        assert leftovers() == before


async def test_own_name_servers_never_cost_the_names_of_services():
    project = compose(f"""
        services:
          default: {SERVE}, dns: [127.0.0.1]}}
          other: {SERVE}, hostname: found}}
    """)
    try:
        async with running(project) as sample:
            assert await sample.out(fetch("other")) == "found"
    except UnsupportedError as error:
        assert "Podman 4.4" in error.remedy
        assert podman("--version").stdout.split()[-1].startswith("4.3")


async def test_it_is_our_isolation_that_keeps_samples_apart():
    """The control for the tests above: here, Podman's ordinary networks do reach each other."""
    names = [unique(), unique()]

    def on(network):
        podman("network", "create", network)
        return compose(f"""
            services: {{default: {SERVE}}}}}
            networks: {{default: {{external: true, name: {network}}}}}
            x-inspect_docker_sandbox: {{unsafe_allow_writable_host_mounts: true}}
        """)

    async with running(on(names[0])) as first, running(on(names[1])) as second:
        theirs = await addresses(second, "default")
        assert await reached(first, "default", theirs) == theirs
    podman("network", "rm", *names)


@pytest.mark.slow
async def test_two_hundred_samples_have_subnets():
    project = compose(TOPOLOGY)
    (engine, plan), before, prefix = await prepared(project), leftovers(), unique()
    deploys = [call(engine.deploy(plan, Identity(name=f"{prefix}-{n}"), print)) for n in range(200)]
    deployments = await asyncio.gather(*deploys)
    rows = json.loads(podman("network", "ls", "--format=json").stdout)
    subnets = {row["subnets"][0]["subnet"] for row in rows if row["name"].startswith(prefix)}
    await asyncio.gather(*(call(deployment.remove()) for deployment in deployments))
    assert len(subnets) == 600
    assert leftovers() == before
