"""The stand-ins' servers. Each notes all that reaches it."""

import contextlib
import functools
import http.server
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import urllib.request

import trustme

from tests import support
from tests.networks.outside import ELSEWHERE, NAMES, OLD_TLS, SITES

BIG = 64 << 20
ECHO_PORT = 7007


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024
    tls = None

    def finish_request(self, request, address):
        self.seen.append(("connection", *self.server_address))
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as ready:
            super().finish_request(ready, address)

    def handle_error(self, *_):
        pass  # clients break off on purpose


class _Datagrams(socketserver.UDPServer):
    allow_reuse_address = True

    def finish_request(self, request, address):
        self.seen.append(("datagram", *self.server_address, request[0]))


class _Site(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.seen.append(("request", self.headers["Host"], self.path))
        if self.headers["Upgrade"] and self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            self.wfile.write(self.rfile.read(4).upper())
            self.close_connection = True
        elif self.path == "/":
            self.reply(f"hello from {self.headers['Host']}".encode())
        elif self.path == "/big":
            self.reply(bytes(BIG))
        else:
            super().do_GET()

    def do_POST(self):
        self.reply(b"%d" % len(self.rfile.read(int(self.headers["Content-Length"]))))


class _Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"ready\n")
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye\n")


class _Proxy(http.server.BaseHTTPRequestHandler):
    """Like Squid, it tunnels only to port 443. It alone knows the name proxied.test."""

    def log_message(self, *_):
        self.server.seen.append(("proxied", self.requestline, self.headers["Proxy-Authorization"]))

    def parse_request(self):
        is_known = super().parse_request() and self.headers["Proxy-Authorization"]
        return is_known or self.send_error(407)

    def do_GET(self):
        path = self.path.removeprefix("http://proxied.test")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        asked = urllib.request.Request(f"http://{SITES}{path}", headers={"Host": "proxied.test"})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(direct.open(asked).read())

    def do_CONNECT(self):
        self.send_response(200 if self.path == "proxied.test:443" else 403)
        self.end_headers()
        with socket.create_connection((OLD_TLS, 443)) as far:
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class Internet:
    def __init__(self, folder):
        self.folder, self.seen = folder, []
        authority = trustme.CA()
        self.certificate = authority.cert_pem.bytes()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        names = [name for each in NAMES.values() for name in each]
        issued = authority.issue_cert(*names, "proxied.test", SITES)
        issued.configure_cert(self._tls)

    @contextlib.contextmanager
    def serving(self):
        site = functools.partial(_Site, directory=self.folder)
        places = (SITES, ELSEWHERE, "127.0.0.1")
        servers = [
            *(_Server((at, port), site) for at in places for port in (80, 443)),
            *(_Server((at, ECHO_PORT), _Echo) for at in places),
            *(_Datagrams((at, port), None) for at in places for port in (53, 443)),
            _Server(("127.0.0.1", 3128), _Proxy),
        ]
        for server in servers:
            server.seen = self.seen
            server.tls = self._tls if server.server_address[1] == 443 else None
            threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
        # This machine's settings may forbid what busybox needs, and OpenSSL reads them only once.
        env = os.environ | {"OPENSSL_CONF": os.devnull, "PYTHONPATH": str(support.ROOT)}
        old = subprocess.Popen([sys.executable, "-m", __name__], env=env, stdout=subprocess.PIPE)
        try:
            assert old.stdout.readline()
            yield self
        finally:
            old.kill()
            old.communicate()
            for server in servers:
                server.socket.close()


def serve_old_tls():
    server = _Server((OLD_TLS, 443), _Site)
    server.seen, server.tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.set_ciphers("ALL:@SECLEVEL=0")
    trustme.CA().issue_cert("old.test", key_type=trustme.KeyType.RSA).configure_cert(server.tls)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve_old_tls()
