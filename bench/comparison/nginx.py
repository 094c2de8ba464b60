"""nginx as the origin, and as the proxy that Stockade is compared with."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trustme

from comparison import peers, usage
from comparison.bench import Bench, check

HOST = "origin.test"
START_SECONDS = 60
# No access log, and no limit on the requests of one connection: nginx at its best.
CONFIG = """
daemon off;
worker_processes auto;
pid {folder}/pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    keepalive_requests 100000000;
    ssl_protocols TLSv1.3;
    ssl_certificate {certificate};
    ssl_certificate_key {certificate};
    {servers}
}}
"""
ORIGIN = """
    server {{
        listen 127.0.0.1:{port} ssl reuseport;
        root {files};
        open_file_cache max=16;
        output_buffers 2 256k;
        location = /status {{ stub_status; }}
    }}
"""
PROXY = """
    upstream origin {{
        server 127.0.0.1:{origin_port};
        keepalive 64;
        keepalive_requests 100000000;
    }}
    server {{
        listen 127.0.0.1:{port} ssl http2 reuseport;
        location / {{
            proxy_pass https://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name {host};
            proxy_ssl_trusted_certificate {authority};
            proxy_request_buffering off;
            proxy_buffering off;
            proxy_buffer_size 256k;
            proxy_buffers 4 256k;
            client_body_buffer_size 256k;
            client_max_body_size 0;
        }}
    }}
"""


@dataclass(frozen=True)
class Origin:
    """A TLS server on the loopback."""

    port: int
    authority: Path
    certificate: Path
    """With its key. The peers present it too."""

    @staticmethod
    def new(folder: Path) -> "Origin":
        origin = Origin(free_port(), folder / "authority.pem", folder / "certificate.pem")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(origin.authority)
        leaf = authority.issue_cert(HOST, "127.0.0.1")
        leaf.private_key_and_cert_chain_pem.write_to_path(origin.certificate)
        return origin


def prepare(tools: Path) -> None:
    peers.unpack(tools, "nginx", "nginx")


@contextmanager
def serving(bench: Bench, files: dict[str, bytes]) -> Iterator[Origin]:
    """`/status` counts its requests."""
    origin, root = Origin.new(bench.folder), bench.folder / "files"
    root.mkdir()
    for name, content in files.items():
        (root / name).write_bytes(content)
    with _running(bench, origin, origin.port, ORIGIN.format(port=origin.port, files=root)):
        yield origin


@contextmanager
def proxying(bench: Bench, origin: Origin) -> Iterator[tuple[int, list[int]]]:
    """Yields its port and its processes."""
    port = free_port()
    servers = PROXY.format(
        port=port, origin_port=origin.port, host=HOST, authority=origin.authority
    )
    with _running(bench, origin, port, servers) as master:
        # It listens before it has forked its workers.
        time.sleep(0.2)
        yield port, [master, *usage.children(master)]


@contextmanager
def _running(bench: Bench, origin: Origin, port: int, servers: str) -> Iterator[int]:
    folder = bench.folder / f"nginx-{port}"
    folder.mkdir()
    config = folder / "nginx.conf"
    config.write_text(CONFIG.format(folder=folder, certificate=origin.certificate, servers=servers))
    with listening(
        [bench.tools / "nginx/usr/sbin/nginx", "-e", "stderr", "-c", config], port
    ) as pid:
        yield pid


@contextmanager
def listening(command: list[str | Path], port: int) -> Iterator[int]:
    """Runs a server meanwhile, and yields its pid once it accepts connections."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _accepts(port):
                is_starting = server.poll() is None and time.monotonic() < deadline
                check(is_starting, f"{command[0]} did not start")
                time.sleep(0.02)
            yield server.pid
        finally:
            server.terminate()


def _accepts(port: int) -> bool:
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
