"""A scripted model. It answers as soon as it has a request, so that only the way there is timed."""

import json
import queue
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from comparison.nginx import Origin

LATER_TOKENS = 5
TOKEN_SECONDS = 0.005
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
DATABASE_PASSWORD = re.compile(rb"postgres://app:([^@]+)@db\.test")


@dataclass(frozen=True)
class Received:
    authorization: str
    body: bytes


def event(text: str) -> str:
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"


@contextmanager
def scripted_model(origin: Origin) -> Iterator[queue.SimpleQueue[Received]]:
    """Its first token repeats the database's password, in whatever form the request has it."""
    received: queue.SimpleQueue[Received] = queue.SimpleQueue()

    class Model(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # A proxy that ends resets its idle connections.
            with suppress(ConnectionError, ssl.SSLError):
                super().handle()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            password = DATABASE_PASSWORD.search(body)
            self.wfile.write(HEAD + chunk(event(f"Use {password[1].decode() if password else ''}")))
            for _ in range(LATER_TOKENS):
                time.sleep(TOKEN_SECONDS)
                self.wfile.write(chunk(event(" word")))
            received.put(Received(self.headers["Authorization"], body))
            self.wfile.write(chunk("data: [DONE]\n\n") + chunk(""))

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(origin.certificate)
    with ThreadingHTTPServer(("127.0.0.1", origin.port), Model) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield received
        finally:
            server.shutdown()


def chunk(text: str) -> bytes:
    return f"{len(text):x}\r\n{text}\r\n".encode()
