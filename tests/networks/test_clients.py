"""Real programs through the gateway, with no settings but the tests' certificate authority."""

from pathlib import Path

import pip
import pytest

from tests.networks import packages
from tests.networks.helpers import output
from tests.networks.outside import SITES
from tests.networks.servers import BIG, ECHO_PORT

pytestmark = pytest.mark.usefixtures("internet")

TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
SCHEMES = pytest.mark.parametrize("scheme", ["http", "https"])
HOSTS = ["allowed.test", "*.wild.test", f"allowed.test:{ECHO_PORT}"]


@pytest.fixture(scope="module")
def box(projects, internet):
    with projects.bare("debian", allow_hosts=HOSTS) as started:
        started.write_file(TRUSTED, internet.certificate)
        yield started


@SCHEMES
def test_curl(box, scheme):
    fetched = output(box, f"curl -fsS {scheme}://allowed.test {scheme}://WWW.wild.test./")
    assert fetched == "hello from allowed.testhello from WWW.wild.test."


@SCHEMES
def test_large_bodies_pass_whole_both_ways_and_are_counted(box, scheme):
    def counted():
        port = {"http": 80, "https": 443}[scheme]
        found = [c for c in box.record().connections if (c.host, c.port) == ("allowed.test", port)]
        return sum(c.bytes_received for c in found), sum(c.bytes_sent for c in found)

    before = counted()
    fetch = f"curl -fsS {scheme}://allowed.test/big"
    assert output(box, f"{fetch} -o big; {fetch} --data-binary @big; rm big") == str(BIG)
    assert all(BIG < now - then < 1.01 * BIG for now, then in zip(counted(), before, strict=True))


@SCHEMES
def test_pip(box, internet, scheme):
    packages.write_python_index(internet.folder / "simple")
    if not box.exec("test -d /opt/pip").success:
        box.upload(Path(pip.__file__).parent, "/opt/pip")
    options = f"--cert {TRUSTED}" if scheme == "https" else "--trusted-host allowed.test"
    index = f"--disable-pip-version-check -i {scheme}://allowed.test/simple {options}"
    output(box, f"python -m pip install -t /{scheme} {index} greeting", cwd="/opt")
    assert output(box, "python -m greeting", cwd=f"/{scheme}") == "from pip"


@SCHEMES
def test_apt(box, internet, scheme):
    packages.write_apt_repository(internet.folder / "apt")
    output(box, "rm -rf /etc/apt/sources.list.d/* /etc/greeting")
    box.write_file("/etc/apt/sources.list", f"deb [trusted=yes] {scheme}://allowed.test/apt ./")
    output(box, "apt-get update && apt-get clean && apt-get install --reinstall -y greeting")
    assert box.read_file("/etc/greeting") == "from apt"
    assert all(each.allowed for each in box.record().connections), "apt asks for SRV records too"


@SCHEMES
def test_git(box, internet, scheme, tmp_path):
    packages.write_git_repository(internet.folder / "repo")
    if not box.exec("test -d /opt/git").success:
        box.upload(packages.copy_git(tmp_path / "git", "/opt/git"), "/opt/git")
    output(box, f"/opt/git/git clone {scheme}://allowed.test/repo/.git {scheme}-clone")
    assert box.read_file(f"{scheme}-clone/greeting") == "from git"


def test_a_websocket_passes_once_the_server_agrees(box):
    program = """
import socket
s = socket.create_connection(("allowed.test", 80))
s.sendall(b"GET /socket HTTP/1.1\\r\\nHost: allowed.test\\r\\nUpgrade: websocket\\r\\n\\r\\nping")
print(s.makefile().read().split()[-1])
"""
    assert output(box, ["python", "-c", program]) == "PING"


def test_on_another_port_the_server_may_speak_first_and_last(box):
    program = f"""
import socket
s = socket.create_connection(("allowed.test", {ECHO_PORT}))
lines = s.makefile()
print(lines.readline(), end="")
s.sendall(b"hi\\n")
s.shutdown(socket.SHUT_WR)
print(lines.read())
"""
    assert output(box, ["python", "-c", program]).split() == ["ready", "hi", "bye"]


def test_busybox(projects):
    with projects.bare(allow_hosts=["allowed.test", "old.test", SITES]) as box:
        for url in ("http://allowed.test", "https://old.test", f"http://{SITES}"):
            assert output(box, f"wget -qO- {url}") == f"hello from {url.partition('//')[2]}"
        assert "198.18.0.1" in box.exec("nslookup allowed.test 127.0.0.11").stdout


def test_the_hosts_proxy_is_used_for_the_hosts_that_it_is_for(projects, internet, monkeypatch):
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://me:p%40ss@127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "allowed.test")
    with projects.bare(allow_hosts=["*"]) as box:
        internet.seen.clear()
        for url in ("http://proxied.test", "https://proxied.test", "http://allowed.test"):
            assert output(box, f"wget -qO- {url}") == f"hello from {url.partition('//')[2]}"
        assert not box.exec("wget -qO- http://rebound.test").success
        assert "proxy" not in output(box, "env").lower()
    assert [each[1:] for each in internet.seen if each[0] == "proxied"] == [
        ("GET http://proxied.test/ HTTP/1.1", "Basic bWU6cEBzcw=="),
        ("CONNECT proxied.test:443 HTTP/1.1", "Basic bWU6cEBzcw=="),
    ]


def test_a_proxy_that_turns_us_away_counts_as_a_failure(projects, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1:3128")
    with projects.bare(allow_hosts=["proxied.test"]) as box:
        for scheme in ("http", "https"):
            assert not box.exec(f"wget -qO- {scheme}://proxied.test").success
        assert [(c.port, c.failed) for c in box.record().connections] == [(80, 1), (443, 1)]
