"""A WebSocket origin, on the `websockets` library's server."""

import ssl
import threading

from websockets.sync.server import serve


class WebSocketEcho:
    """Returns each message. To "who am i" it replies with the handshake's Authorization header."""

    def __init__(self, address: str, tls: ssl.SSLContext):
        self.handshakes, self.messages = [], []
        self._server = serve(self._echo, address, 443, ssl=tls, max_size=None)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()

    def _echo(self, connection) -> None:
        self.handshakes.append(connection.request)
        for message in connection:
            self.messages.append(message)
            if message == "who am i":
                you = f"you are {connection.request.headers['Authorization']}"
                connection.send(you)
                # An iterable goes out as one message in several frames.
                connection.send([you[:25], you[25:]])
            else:
                connection.send(message)
