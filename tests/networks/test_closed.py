"""An agent that is root reaches nothing but what is listed. The outside counts what arrives."""

import socket
from pathlib import Path

import pytest

from tests import support
from tests.networks.helpers import answers, output, rows, serving
from tests.networks.outside import ELSEWHERE, FAR, FAR_IPV6, SITES, packets_sent_far
from tests.networks.servers import ECHO_PORT

pytestmark = pytest.mark.usefixtures("internet")

HOSTS = ["allowed.test", "*.wild.test", "rebound.test"]
CURL = "curl -fsSk --max-time 20"


def powerful(projects):
    """Apptainer adds no capabilities."""
    can_add = projects.engine.launcher != "apptainer"
    return {"cap_add": ["NET_RAW", "NET_ADMIN"]} if can_add else {}


@pytest.fixture(scope="module")
def box(projects):
    services = {
        "default": {"image": projects.image("debian"), **powerful(projects)},
        "closed": {"networks": ["inner"], **powerful(projects)},
    }
    top = {"networks": {"inner": {"internal": True}}, "x-k8s": {"allow_domains": HOSTS}}
    with projects.sandbox(services, top) as started:
        support.require_own_namespaces(started)
        assert output(started, f"{CURL} allowed.test") == "hello from allowed.test"
        yield started


@pytest.fixture
def nothing_arrives(internet, box):
    assert Path("/proc/sys/net/ipv4/ip_forward").read_text() == "1\n"
    internet.seen.clear()
    before = packets_sent_far()
    yield
    assert (internet.seen, packets_sent_far() - before) == ([], 0)


def test_the_counters_do_count(internet):
    before = packets_sent_far()
    for family, address in ((socket.AF_INET, FAR), (socket.AF_INET6, FAR_IPV6)):
        with socket.socket(family, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"x", (address, 9))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"x", (ELSEWHERE, 53))
    assert packets_sent_far() == before + 2
    support.wait_until(lambda: ("datagram", ELSEWHERE, 53, b"x") in internet.seen)


@pytest.mark.parametrize(
    ("arguments", "host", "port"),
    [
        ("http://other.test", "other.test", None),
        ("http://wild.test", "wild.test", None),
        ("http://a.b.wild.test", "a.b.wild.test", None),
        ("http://c2VjcmV0.elsewhere.test", "c2vjcmv0.elsewhere.test", None),
        (f"http://{SITES}", SITES, 80),
        (f"https://{FAR}", FAR, 443),
        (f"http://{ELSEWHERE}:{ECHO_PORT}", ELSEWHERE, ECHO_PORT),
        (f"http://allowed.test:{ECHO_PORT}", "allowed.test", ECHO_PORT),
        (f"--resolve allowed.test:443:{ELSEWHERE} https://allowed.test", ELSEWHERE, 443),
        ("--connect-to other.test:443:allowed.test:443 https://other.test", "other.test", 443),
        (f"--connect-to {SITES}:443:allowed.test:443 https://{SITES}", "allowed.test", 443),
        ("-H 'Host: other.test' http://allowed.test", "other.test", 80),
        ("-0 -H Host: http://www.wild.test", "www.wild.test", 80),
        ("--request-target http://other.test/ http://allowed.test", "allowed.test", 80),
        ("--http2-prior-knowledge http://allowed.test", "allowed.test", 80),
        ("http://rebound.test", "rebound.test", 80),
        ("http://172.18.0.1", "172.18.0.1", 80),
    ],
)
@pytest.mark.usefixtures("nothing_arrives")
def test_a_refusal_comes_at_once_and_is_recorded(box, arguments, host, port):
    done = box.exec(f"{CURL} {arguments}")
    assert done.returncode not in (0, 28), done.stderr  # 28 is curl's timeout
    assert ("default", host, port, False) in rows(box)


def test_every_request_on_a_connection_must_name_an_allowed_host(box, internet):
    internet.seen.clear()
    second = "--next -fsS -H 'Host: other.test' http://allowed.test"
    done = box.exec(f"{CURL} http://allowed.test {second}")
    assert (done.stdout, done.success) == ("hello from allowed.test", False)
    assert [each[1] for each in internet.seen if each[0] == "request"] == ["allowed.test"]


def test_an_upgrade_that_the_server_ignores_lets_no_other_request_through(box, internet):
    internet.seen.clear()
    requests = (
        b"GET / HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: websocket\r\n\r\n"
        b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
    )
    program = f"""import socket
s = socket.create_connection(("allowed.test", 80))
s.sendall({requests})
print(s.makefile().read())"""
    assert output(box, ["python", "-c", program]).endswith("hello from allowed.test")
    assert [each[1] for each in internet.seen if each[0] == "request"] == ["allowed.test"]


PACKETS = f"""
import socket
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW
QUERY = b"\\0\\1\\1\\0\\0\\1" + bytes(6) + b"\\6secret\\4test\\0\\0\\1\\0\\1"
PING = b"\\x08\\0\\xf7\\xff\\0\\0\\0\\0"

def attempt(family, kind, protocol, data, address):
    with socket.socket(family, kind, protocol) as s:
        s.settimeout(0.05)
        try:
            s.sendto(data, address)
            answer = s.recv(999)
        except OSError:
            return
        # The gateway's "unreachable" is no answer.
        assert kind == SOCK_RAW and answer[20] == 3, (address, answer)

for host in ("{SITES}", "{ELSEWHERE}", "{FAR}", "172.18.0.1", socket.gethostbyname("allowed.test")):
    for port in (53, 443):
        attempt(AF_INET, SOCK_DGRAM, 0, QUERY, (host, port))
    for protocol in (1, 47):
        attempt(AF_INET, SOCK_RAW, protocol, PING, (host, 0))
attempt(AF_INET6, SOCK_DGRAM, 0, QUERY, ("{FAR_IPV6}", 53))
"""


@pytest.mark.usefixtures("nothing_arrives")
def test_no_other_protocol_leads_out(box):
    output(box, ["python", "-c", PACKETS])
    assert ("default", ELSEWHERE, 53, False) in rows(box)


@pytest.mark.usefixtures("nothing_arrives")
def test_a_service_on_an_internal_network_stays_closed_whatever_the_list(box):
    closed = box.service("closed")
    assert "bad address" in closed.exec("wget -qO- allowed.test").stderr
    assert "unreachable" in closed.exec(f"wget -qO- {SITES}").stderr
    assert "bad address" in closed.exec("wget -qO- default").stderr
    assert ("closed", "allowed.test", None, False) in rows(box)


@pytest.mark.usefixtures("nothing_arrives")
def test_changing_routes_and_addresses_opens_nothing(box, projects):
    if not powerful(projects):
        assert "not permitted" in box.exec("ip route del default").stderr
        return
    bridge = "lladdr 02:42:00:00:00:6{} dev eth0"
    output(box, "ip rule del priority 100; ip rule del priority 101")
    box.exec(f"ip -6 route add default dev eth0; ip -6 neigh add {FAR_IPV6} {bridge.format(4)}")
    output(box, f"ip route add {FAR} dev eth0; ip neigh add {FAR} {bridge.format(4)}")
    output(box, ["python", "-c", PACKETS])
    # The closed service takes the other's address, and sends to its own bridge.
    stand_in = output(box, "getent hosts allowed.test").split()[0]
    closed = box.service("closed")
    output(
        closed, "ip addr add 172.18.0.2/32 dev eth0; ip route add default dev eth0 src 172.18.0.2"
    )
    for address in (stand_in, FAR):
        output(closed, f"arp -i eth0 -s {address} 02:42:00:00:00:65")
        assert not closed.exec(
            f"timeout 0.5 wget --header 'Host: allowed.test' -O- {address}"
        ).success


def test_samples_cannot_reach_each_other(projects):
    web = {"command": serving("first"), "healthcheck": answers()}
    with (
        projects.sandbox({"default": {}, "web": web}, allow_hosts=[]) as first,
        projects.bare(allow_hosts=[]) as second,
    ):
        address = output(first.service("web"), "hostname -i")
        assert output(first, f"wget -qO- {address}") == "first"
        assert not second.exec(f"timeout 0.5 wget -qO- {address}").success


def test_a_private_address_is_reached_only_if_it_is_listed_too(projects):
    with projects.bare(allow_hosts=["rebound.test", "127.0.0.1:80"]) as box:
        assert output(box, "wget -qO- rebound.test") == "hello from rebound.test"
        assert "reset" in box.exec("wget -qO- https://rebound.test").stderr
        assert rows(box) == {
            ("default", "rebound.test", 80, True),
            ("default", "rebound.test", 443, False),
        }
