"""Origins that speak nothing but HTTP/2."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import trustme
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived, StreamEnded

from mocks.sockets import TcpServer


class Http2Origin(TcpServer):
    """Replies with the request's path and body. `requests` holds each one's headers."""

    def __init__(self, address: str, tls: ssl.SSLContext):
        self.requests: list[dict[str, str]] = []
        self._tls = tls
        self._silenced = 0
        self.ignored_bytes = 0
        tls.set_alpn_protocols(["h2"])
        super().__init__(address, 443, self._converse)

    def silence_open_connections(self) -> None:
        self._silenced = self.connections

    def _converse(self, connection: socket.socket) -> None:
        number = self.connections
        protocol = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        protocol.initiate_connection()
        replies: dict[int, bytes] = {}
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            while data := secured.recv(1 << 16):
                if number <= self._silenced:
                    self.ignored_bytes += len(data)
                    continue
                for event in protocol.receive_data(data):
                    if isinstance(event, RequestReceived):
                        self.requests.append(headers := dict(event.headers))
                        replies[event.stream_id] = headers[":path"].encode()
                    elif isinstance(event, DataReceived):
                        replies[event.stream_id] += event.data
                    elif isinstance(event, StreamEnded):
                        protocol.send_headers(event.stream_id, [(":status", "200")])
                        protocol.send_data(event.stream_id, replies[event.stream_id], True)
                secured.sendall(protocol.data_to_send())


class GrpcEcho:
    """A real gRPC server. /echo.Echo/Chat answers each message in capitals, given the key."""

    def __init__(self, name: str, address: str, authority: trustme.CA, key: str):
        self.metadata: list[dict[str, str]] = []
        self._key = key
        methods = {"Chat": grpc.stream_stream_rpc_method_handler(self._chat)}
        handler = grpc.method_handlers_generic_handler("echo.Echo", methods)
        self._server = grpc.server(ThreadPoolExecutor(2), [handler])
        leaf = authority.issue_cert(name)
        pair = (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())
        self._server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([pair]))
        self._server.start()

    def close(self) -> None:
        self._server.stop(grace=None).wait()

    def _chat(self, messages, context):
        self.metadata.append(metadata := dict(context.invocation_metadata()))
        if metadata.get("authorization") != f"Bearer {self._key}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")
        count = 0
        for message in messages:
            count += 1
            yield message.upper()
        context.set_trailing_metadata([("x-messages", str(count)), ("x-your-key", self._key)])
