"""An HTTP/1.1 origin that records each request and gives tests control of each byte."""

import json
import socket
import ssl
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

from mocks.sockets import TcpServer


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    tls: bool
    body: bytes = field(default=b"", repr=False)

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    def __contains__(self, text: str) -> bool:
        """Whether `text` is anywhere in the request."""
        return (
            text in self.target or text in str(self.headers.items()) or text.encode() in self.body
        )


@dataclass
class Reply:
    """A body that is an iterable goes out chunk by chunk. If it raises `Crash`, the origin dies."""

    body: str | bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    reason: str | None = None

    @classmethod
    def json(cls, value, status: int = 200) -> "Reply":
        return cls(json.dumps(value), status, {"Content-Type": "application/json"})

    @classmethod
    def events(cls, chunks: Iterable[bytes]) -> "Reply":
        return cls(chunks, headers={"Content-Type": "text/event-stream"})


class Crash(ConnectionError):
    """Drops the connection where it stands."""


def heartbeat() -> Iterable[bytes]:
    """Events without end, for a test that stops the stream from the other side."""
    while True:
        yield b"data: beat\n\n"
        time.sleep(0.05)


class Origin:
    """Replies with `greeting`, unless a test sets `handler`."""

    def __init__(
        self, name: str, address: str, http_port: int, https_port: int, tls: ssl.SSLContext
    ):
        self.name, self.address = name, address
        self.greeting = f"hello from {name}"
        self.handler: Callable[[Request], Reply] = lambda _: Reply(self.greeting)
        self.requests: list[Request] = []
        self._tls = tls
        self.http = TcpServer(address, http_port, self._serve)
        self.https = TcpServer(address, https_port, self._serve_tls)

    @property
    def connections(self) -> int:
        return self.http.connections + self.https.connections

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.requests]

    def serve_files(self, files: dict[str, Reply]) -> None:
        self.handler = lambda request: files.get(request.path, Reply(status=404))

    def close(self) -> None:
        self.http.close()
        self.https.close()

    def _serve(self, connection: socket.socket) -> None:
        _Exchange(connection, ("", 0), self)

    def _serve_tls(self, connection: socket.socket) -> None:
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            self._serve(secured)


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        # Not `self.path`, which has had its leading slashes merged.
        target = self.requestline.split()[1]
        tls = isinstance(self.connection, ssl.SSLSocket)
        request = Request(self.command, target, self.headers, tls)
        self.server.requests.append(request)
        request.body = self._read_body()
        self._send(self.server.handler(request))

    do_DELETE = do_GET = do_HEAD = do_OPTIONS = do_PATCH = do_POST = do_PUT = do_TRACE = answer

    def log_message(self, *_) -> None:
        pass

    def _read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = bytearray()
        while size := self._read_chunk_size():
            body += self.rfile.read(size)
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return bytes(body)

    def _read_chunk_size(self) -> int:
        line = self.rfile.readline()
        if not line:
            raise ConnectionError("the body was cut short")
        return int(line.split(b";")[0], 16)

    def _send(self, reply: Reply) -> None:
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers = dict(reply.headers)
        if isinstance(body, bytes):
            headers.setdefault("Content-Length", str(len(body)))
            body = [body]
        chunked = "Content-Length" not in headers
        if chunked:
            headers["Transfer-Encoding"] = "chunked"

        self.send_response(reply.status, reply.reason)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for chunk in filter(None, body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")
