"""Local HTTPS hosts, under `.test` names that every program here can look up."""

import os
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

ADDRESS = "192.0.2.80"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def handle(self) -> None:
        # A client that ends resets its idle connections.
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, body: bytes, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def mounted(target: Path, *what: str | Path) -> Iterator[None]:
    """In the benchmark's own mount namespace."""
    subprocess.run(["mount", "--no-mtab", *what, target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--no-mtab", "--lazy", target], check=True)


@contextmanager
def serve(folder: Path, handler: type[Handler], *names: str) -> Iterator[Path]:
    """Yields the certificate of the authority to trust."""
    os.unshare(os.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["ip", "address", "replace", ADDRESS, "dev", "lo"], check=True)
    hosts, certificate = folder / "hosts", folder / "authority.pem"
    hosts.write_text(f"127.0.0.1 localhost\n{ADDRESS} {' '.join(names)}\n")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.write_bytes(authority.cert_pem.bytes())
    authority.issue_cert(*names).configure_cert(tls)
    with mounted(Path("/etc/hosts"), "--bind", hosts), Server((ADDRESS, 443), handler) as server:
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield certificate
        finally:
            server.shutdown()
