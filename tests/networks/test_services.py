"""Several services on networks of ours, as under Docker."""

import json
import secrets
import socket

import pytest

from dash_sandboxes import ApptainerConfig, EngineError, StartupError, SyncSandbox, UnsupportedError
from dash_sandboxes._model.plan import random_hostname
from tests import support
from tests.clusters.helpers import path_without
from tests.networks.helpers import answers, output, serving

FIXED = {"subnet": "10.5.0.0/24"}, {"subnet": "fd00:5::/64"}
TOP = {
    "networks": {
        "front": {"internal": True, "driver_opts": {"com.docker.network.driver.mtu": 1400}},
        "back": {"internal": True, "ipam": {"config": FIXED}},
    },
    "volumes": {"shared": {}, "home": {}, "linked": {}},
}
SERVICES = {
    "default": {
        "networks": ["front"],
        "volumes": ["shared:/in:ro", "home:/home/agent"],
        "tmpfs": ["/scratch:size=1m", "/tools:exec"],
        "shm_size": "3m",
        "depends_on": {
            "web": {"condition": "service_healthy"},
            "job": {"condition": "service_completed_successfully"},
        },
    },
    "web": {
        "command": serving("web"),
        "healthcheck": answers(),
        "hostname": "Gate",
        "networks": {"front": {"aliases": ["www.shop.test"]}, "back": {}},
    },
    "db": {
        "command": serving("db"),
        "healthcheck": answers(),
        "volumes": ["home:/home/agent", "linked:/usr/bin:ro"],
        "networks": {
            "back": {
                "ipv4_address": "10.5.0.2",
                "ipv6_address": "fd00:5::2",
                "mac_address": "02:00:00:00:00:07",
            }
        },
    },
    "beside": {"network_mode": "service:web"},
    "job": {
        "command": ["sh", "-c", "echo made >/out/file"],
        "volumes": ["shared:/out"],
        "network_mode": "none",
    },
}


@pytest.fixture(scope="module")
def box(projects):
    with projects.sandbox(SERVICES, TOP) as started:
        yield started


@pytest.mark.parametrize("name", ["web", "WEB", "www.shop.test", "gate"])
def test_a_service_is_found_by_each_of_its_names(box, name):
    assert output(box, f"wget -qO- {name}") == "web"


def test_only_services_on_one_network_know_and_reach_each_other(box):
    assert "bad address" in box.exec("wget -qO- db").stderr
    assert "unreachable" in box.exec("wget -qO- 10.5.0.2").stderr
    for host in ("db", "10.5.0.2", "[fd00:5::2]"):
        assert output(box.service("web"), f"wget -qO- http://{host}") == "db"


def test_addresses_and_settings_are_those_that_the_file_gives(box):
    shown = output(box.service("db"), "ip address show eth0")
    assert all(part in shown for part in ("10.5.0.2/24", "fd00:5::2/64", "02:00:00:00:00:07"))
    assert "mtu 1400" in output(box, "ip link show eth0")
    assert output(box, "hostname -i") in output(box, "ip address show eth0")
    assert "name = db" in box.service("web").exec("nslookup 10.5.0.2").stdout


def test_a_service_can_share_the_network_of_another(box):
    assert output(box.service("beside"), "wget -qO- 127.0.0.1; wget -qO- db") == "web\ndb"


def test_volumes_are_shared_and_start_with_the_files_of_the_image(box):
    assert box.services == ("default", "web", "db", "beside")
    assert box.read_file("/in/file") == "made\n"
    assert box.service("db").exec("test -x /usr/bin/busybox").success, "that folder is a link"
    assert "Read-only" in box.exec("touch /in/more").stderr
    output(box, "echo mine >/home/agent/note", user="agent")
    assert box.service("db").read_file("/home/agent/note") == "mine\n"


def test_tmpfs_and_shared_memory_have_their_sizes(box):
    assert output(box, "df -k /scratch /dev/shm | awk 'NR > 1 {print $2}'") == "1024\n3072"
    run_from = "cp /bin/busybox {0}/true && {0}/true"
    assert (
        "Permission denied" in box.exec(run_from.format("/tmp").replace("/tmp", "/dev/shm")).stderr
    )
    output(box, run_from.format("/tools"), user="agent")


def test_two_with_no_network_can_share_a_loopback(projects):
    target = {
        "network_mode": "service:default",
        "command": serving("near"),
        "healthcheck": answers(),
    }
    with projects.sandbox({"default": {"network_mode": "none"}, "target": target}) as box:
        assert output(box, "wget -qO- 127.0.0.1") == "near"


def test_a_service_that_restarts_keeps_its_files_and_its_place(projects):
    script = f"echo >>/runs; [ $(wc -l </runs) = 3 ] || exit 1; {serving('third')[2]}"
    web = {"command": ["sh", "-c", script], "restart": "on-failure:5", "healthcheck": answers()}
    with projects.sandbox({"default": {}, "web": web}, allow_hosts=[]) as box:
        assert output(box, "wget -qO- web") == "third"


NAME_SERVER = """
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
s.bind(("", 53))
open("/ready", "w")
while True:
    query, asker = s.recvfrom(999)
    record = bytes.fromhex("c00c 0001 0001 00000001 0004 0a090909")
    s.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:] + record, asker)
"""


def name_server(projects):
    """It gives 10.9.9.9 for every name."""
    return {
        "image": projects.image("debian"),
        "command": ["python", "-c", NAME_SERVER],
        "healthcheck": answers() | {"test": "test -f /ready"},
    }


def test_a_service_can_run_a_name_server_that_another_uses(projects):
    names = name_server(projects) | {"networks": {"back": {"ipv4_address": "10.5.0.53"}}}
    takes_dns = projects.engine.provider in ("podman", "oci")
    default = {"networks": ["back"], **({"dns": ["10.5.0.53"]} if takes_dns else {})}
    with projects.sandbox({"default": default, "names": names}, TOP) as box:
        server = "" if takes_dns else "10.5.0.53"
        assert "10.9.9.9" in box.exec(f"nslookup -type=a mine.test {server}").stdout
        assert "10.9.9.9" not in output(box.service("names"), "getent hosts default")


def test_published_ports_lead_to_a_filtered_service_and_are_free_afterwards(projects):
    web = {"command": serving("published"), "healthcheck": answers()}
    services = {
        "default": web | {"ports": ["127.0.0.1:18080:80"]},
        "names": name_server(projects) | {"ports": ["127.0.0.1:18053:53/udp"]},
    }
    with projects.sandbox(services, allow_hosts=[]):
        assert support.run("curl", "-fsS", "127.0.0.1:18080").stdout == "published\n"
        with socket.socket(type=socket.SOCK_DGRAM) as asking:
            asking.settimeout(20)
            query = b"\0\1\1\0\0\1" + bytes(6) + b"\1a\4test\0\0\1\0\1"
            asking.sendto(query, ("127.0.0.1", 18053))
            assert asking.recv(999).endswith(bytes([10, 9, 9, 9]))
        with pytest.raises(StartupError, match="--max-sandboxes 1"):
            projects.sandbox(services, allow_hosts=[]).start()
    socket.create_server(("127.0.0.1", 18080)).close()


def test_a_host_name_of_ours_is_never_taken_for_an_address(monkeypatch):
    drawn = iter(["065511232870", "06551123287a"])
    monkeypatch.setattr(secrets, "token_hex", lambda _: next(drawn))
    assert random_hostname() == "06551123287a"


@pytest.mark.clusters
def test_apptainer_names_the_way_out_that_needs_no_tun_device(image, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_without(tmp_path / "bin", "pasta", "slirp4netns"))
    with pytest.raises(UnsupportedError, match=r'pasta or slirp4netns .*\n.*allow_hosts=\["\*"\]'):
        SyncSandbox(ApptainerConfig(image=image("busybox"), network="bridge")).start()


@pytest.mark.clusters
@pytest.mark.parametrize("service", ["default", "other"])
def test_apptainer_sees_the_layer_of_any_service_deleted(service, image, tmp_path, monkeypatch):
    monkeypatch.setenv("APPTAINER_TMPDIR", str(tmp_path))
    usual = {"image": image("busybox"), "command": "sleep 1d", "network_mode": "none"}
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": {"default": usual, "other": usual}}))
    with SyncSandbox(ApptainerConfig(file=file)) as box:
        box.service(service).write_file("/marker", "")
        (marker,) = tmp_path.glob("dash-sandboxes-*/**/layer/upper/marker")
        marker.parent.rename(marker.parent.with_name("gone"))
        with pytest.raises(EngineError, match="deleted or changed on the host"):
            box.exec("false")
