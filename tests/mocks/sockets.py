"""Small threaded servers that the other mocks are built on."""

import contextlib
import socket
import threading
from collections.abc import Callable


class TcpServer:
    """Calls `serve` on a thread for each connection. Port 0 picks a free one."""

    def __init__(self, address: str, port: int, serve: Callable[[socket.socket], None]):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=1024)
        self.address, self.port = self._listener.getsockname()[:2]
        self.connections = 0
        self._open: set[socket.socket] = set()
        self._acceptor = threading.Thread(target=self._accept, args=(serve,), daemon=True)
        self._acceptor.start()

    @property
    def open_connections(self) -> int:
        return len(self._open)

    def hang_up(self) -> None:
        """Ends every open connection, and goes on listening."""
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.hang_up()

    def _accept(self, serve) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections += 1
                self._open.add(connection)
                threading.Thread(target=self._serve, args=(serve, connection), daemon=True).start()

    def _serve(self, serve, connection: socket.socket) -> None:
        # `serve` gets a copy, because wrapping a socket in TLS takes it away from `hang_up`.
        with connection, connection.dup() as copy, contextlib.suppress(OSError):
            try:
                serve(copy)
            finally:
                self._open.discard(connection)


class UdpServer:
    """Answers each datagram with what `answer` returns, unless that is None."""

    def __init__(self, address: str, port: int, answer: Callable[[bytes], bytes | None]):
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((address, port))
        self.address, self.port = self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, args=(answer,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        # This reports "not connected", yet wakes the reader.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def _serve(self, answer) -> None:
        with contextlib.suppress(OSError):
            while (received := self._socket.recvfrom(1 << 16))[1]:
                if (reply := answer(received[0])) is not None:
                    self._socket.sendto(reply, received[1])


class UdpEcho(UdpServer):
    def __init__(self, address: str, port: int):
        self.datagrams: list[bytes] = []
        super().__init__(address, port, self._echo)

    def _echo(self, datagram: bytes) -> bytes:
        self.datagrams.append(datagram)
        return datagram


def echo(connection: socket.socket) -> None:
    copy(connection, connection)


def copy(source: socket.socket, sink: socket.socket) -> None:
    """Copies one direction until it ends, and passes the end on."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
