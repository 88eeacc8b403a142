"""Networks of ours for an ordinary user on a modern host, and Apptainer's online services."""

import contextlib
import http.server
import json
import socket
import threading

import pytest

from dash_sandboxes import ApptainerConfig, EngineError, PodmanConfig, SyncSandbox
from tests import support
from tests.clusters.helpers import path_without, processes
from tests.networks.helpers import answers, output, serving
from tests.support import vm


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")


@pytest.fixture(scope="module")
def port():
    with http.server.ThreadingHTTPServer(("", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("config_type", [PodmanConfig, ApptainerConfig])
def test_an_allow_list_lets_through_only_what_it_names(config_type, port):
    listed = f"{vm.LAN_ADDRESS}:{port}"
    with SyncSandbox(config_type(image=support.BUSYBOX, allow_hosts=[listed])) as box:
        assert output(box, f"wget -qO- {listed}") == "hello"
        assert "refused" in box.exec(f"nc {vm.LAN_ADDRESS} 22").stderr
        assert "unreachable" in box.exec(f"ping -c1 {vm.LAN_ADDRESS}").stderr
        assert [(c.port, c.allowed) for c in box.record().connections] == [
            (port, True),
            (22, False),
        ]


def test_a_service_with_ids_of_its_own_gets_podmans_internal_network():
    usual = {"image": support.BUSYBOX, "init": True, "networks": ["lab"]}
    services = {
        "default": usual | {"command": "sleep 1d", "userns_mode": "keep-id"},
        "web": usual | {"command": serving("web"), "healthcheck": answers()},
    }
    with SyncSandbox({"services": services, "networks": {"lab": {"internal": True}}}) as box:
        assert output(box, "wget -qO- web") == "web"


@pytest.mark.parametrize(
    ("program", "hidden"), [("pasta", "slirp4netns"), ("slirp4netns", "pasta")]
)
def test_an_apptainer_service_is_online_through(program, hidden, port, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_without(tmp_path / "bin", hidden))
    usual = {"image": support.BUSYBOX, "command": "sleep 1d"}
    services = {
        "default": usual | {"networks": ["default", "lab"]},
        "closed": usual
        | {"networks": ["lab"], "command": serving("web"), "healthcheck": answers()},
    }
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": services, "networks": {"lab": {"internal": True}}}))
    outside = f"wget -qO- {vm.LAN_ADDRESS}:{port}"
    before = processes(f"/{program}")

    with SyncSandbox(ApptainerConfig(file=file)) as box, _on_loopback() as private:
        assert output(box, f"{outside}; wget -qO- closed") == "helloweb"
        assert "unreachable" in box.service("closed").exec(outside).stderr
        for address in ("127.0.0.1", "10.0.2.2"):
            assert not box.exec(f"timeout 5 nc {address} {private}").success
        assert box.record().connections is None

        (helper,) = set(processes(f"/{program}")) - set(before)
        helper.kill()
        support.wait_until(lambda: processes(f"/{program}") == before)
        with pytest.raises(EngineError, match="lost its network"):
            box.exec(outside)


@contextlib.contextmanager
def _on_loopback():
    """A port that only the host should reach."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
