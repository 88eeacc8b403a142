"""A real registry on loopback, behind a proxy that can be slow, flaky or down."""

import collections
import contextlib
import gzip
import hashlib
import http.client
import http.server
import io
import json
import random
import socket
import subprocess
import tarfile
import threading
import time

from tests.support.engine import BUSYBOX, image_archive
from tests.support.host import require_isolated, wait_until

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def serve_registry(folder):
    """Gives its port."""
    require_isolated()
    port = free_port()
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    argv = ["docker-registry", "serve", folder / "registry.yml"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_up)
            yield port
        finally:
            server.terminate()


class Registry:
    """`address` is the proxy's. `before(path)` may wait, and give a status or "cut" as a fault."""

    def __init__(self, port):
        self._port = port
        self.before = lambda path: None
        self.bytes_a_second = None  # for each connection
        # By repository: how often its own layer was sent whole, and every path asked for.
        self.pulls = collections.Counter()
        self.requests = []
        self._own_layers, self._uploaded = {}, {}
        with tarfile.open(image_archive(BUSYBOX)) as saved:
            (manifest,) = json.load(saved.extractfile("manifest.json"))
            self._config = saved.extractfile(manifest["Config"]).read()
            self._base = saved.extractfile(manifest["Layers"][0]).read()
        self._packed_base = gzip.compress(self._base, 1)
        self._proxy = _Server(("127.0.0.1", 0), _Relay)
        self._proxy.registry = self
        self.address = f"127.0.0.1:{self._proxy.server_port}"
        threading.Thread(target=self._proxy.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._proxy.shutdown()
        self._proxy.server_close()

    def settings_in(self, folder):
        """What lets Podman speak plain HTTP to it."""
        file = folder / "registries.conf"
        file.write_text(f'[[registry]]\nlocation = "{self.address}"\ninsecure = true\n')
        return {"CONTAINERS_REGISTRIES_CONF": file}

    def publish(self, name, size=1000, mark=None, **settings):
        """Busybox and a layer with `size` bytes and /mark. Gives its name, and its name pinned."""
        mark = mark or name
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as archive:
            files = {"mark": mark.encode(), "filler": random.Random(mark).randbytes(size)}
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        config = json.loads(self._config)
        config["config"] |= settings
        config["rootfs"]["diff_ids"].append(digest_of(layer.getvalue()))
        config["history"].append({"created": config["created"], "created_by": mark})
        kind = "application/vnd.docker.image.rootfs.diff.tar.gzip"
        layers = [self._packed_base, gzip.compress(layer.getvalue(), 1)]
        self._own_layers[digest_of(layers[1])] = name
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._upload(
                name, json.dumps(config).encode(), "application/vnd.docker.container.image.v1+json"
            ),
            "layers": [self._upload(name, each, kind) for each in layers],
        }
        data = json.dumps(manifest).encode()
        self._ask("PUT", f"/v2/{name}/manifests/1", data, {"Content-Type": MANIFEST})
        return f"{self.address}/{name}:1", f"{self.address}/{name}:1@{digest_of(data)}"

    def is_own_layer(self, path):
        return path.rpartition("/")[2] in self._own_layers

    def _upload(self, name, data, kind):
        digest, start = digest_of(data), f"/v2/{name}/blobs/uploads/"
        if source := self._uploaded.get(digest):
            self._ask("POST", f"{start}?mount={digest}&from={source}")
        else:
            self._ask("PUT", f"{self._ask('POST', start)['Location']}&digest={digest}", data)
            self._uploaded[digest] = name
        return {"mediaType": kind, "size": len(data), "digest": digest}

    def _ask(self, method, path, data=None, headers=None):
        answer, body = self.forward(method, path, data, headers or {})
        assert answer.status < 300, body
        return answer.headers

    def forward(self, method, path, data, headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, data, headers)
            answer = connection.getresponse()
            return answer, answer.read()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class _Relay(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        if self.request.recv(1, socket.MSG_PEEK) == b"\x16":  # clients try TLS first
            self.request.recv(1 << 16)
            self.request.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        registry = self.server.registry
        registry.requests.append(self.path)
        fault = registry.before(self.path)
        if isinstance(fault, int):
            return self.send_error(fault)
        headers = {"Accept": ", ".join(self.headers.get_all("Accept") or ["*/*"])}
        answer, body = registry.forward(self.command, self.path, None, headers)
        self.send_response(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        body, piece = body[: len(body) // 2] if fault == "cut" else body, 1 << 16
        for start in range(0, len(body), piece):
            if registry.bytes_a_second:
                time.sleep(min(piece, len(body) - start) / registry.bytes_a_second)
            self.wfile.write(body[start : start + piece])
        if body and not fault and registry.is_own_layer(self.path):
            registry.pulls[registry._own_layers[self.path.rpartition("/")[2]]] += 1

    do_HEAD = do_GET


@contextlib.contextmanager
def open_registry(folder):
    with serve_registry(folder) as port, contextlib.closing(Registry(port)) as registry:
        yield registry


def flaky(seed, share):
    """For `before`: that share of the requests for a layer fail, in one of three ways."""
    draws = random.Random(seed)

    def before(path):
        if "/blobs/" in path and draws.random() < share:
            return draws.choice([503, 502, "cut"])

    return before
