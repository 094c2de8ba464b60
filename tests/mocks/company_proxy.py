"""The forward proxy of a company network."""

import base64
import socket
import threading
from http.client import parse_headers

from mocks.sockets import TcpServer, copy


class CompanyProxy(TcpServer):
    """Tunnels CONNECT requests, and lists their targets. It demands Basic auth.

    `names` stands for the proxy's own resolver, which may know names that the host's does not.
    """

    def __init__(self, address: str, login: str):
        self.targets: list[str] = []
        self.names: dict[str, str] = {}
        self._authorization = "Basic " + base64.b64encode(login.encode()).decode()
        super().__init__(address, 3128, self._tunnel)

    def _tunnel(self, client: socket.socket) -> None:
        with client.makefile("rb", buffering=0) as stream:
            method, target, _ = stream.readline().decode().split()
            headers = parse_headers(stream)
        if headers["Proxy-Authorization"] != self._authorization:
            client.sendall(b"HTTP/1.1 407 Login Required\r\nContent-Length: 0\r\n\r\n")
            return
        assert method == "CONNECT"
        self.targets.append(target)
        host, port = target.rsplit(":", 1)
        with socket.create_connection((self.names.get(host, host), int(port))) as origin:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            upload = threading.Thread(target=copy, args=(client, origin), daemon=True)
            upload.start()
            copy(origin, client)
            upload.join()
