"""The addresses, names and certificates that mocks live behind."""

import ssl
from ipaddress import ip_network

import trustme

from harness.machine import Machine
from mocks.origin import Origin
from mocks.resolver import Resolver
from mocks.sockets import TcpServer, UdpEcho, echo

PUBLIC_NETWORK = "192.0.2.0/24"
PRIVATE_NETWORK = "10.77.0.0/24"
# Stands in for a cloud metadata service. No test ever uses a real one's address.
METADATA_STAND_IN = "169.254.77.77"
RESOLVER_ADDRESS = "192.0.2.253"


class Backbone:
    """What lasts from test to test: the addresses, the resolver and a "public" authority."""

    def __init__(self, machine: Machine):
        for network in (PUBLIC_NETWORK, PRIVATE_NETWORK):
            machine.add_addresses(network.replace(".0/", ".1/"))
        machine.add_addresses(f"{METADATA_STAND_IN}/32")
        self.resolver = Resolver(RESOLVER_ADDRESS)
        machine.replace_file("/etc/resolv.conf", f"nameserver {RESOLVER_ADDRESS}\n")
        self.authority = trustme.CA(organization_name="Mock public authority")
        machine.trust(self.authority.cert_pem.bytes().decode())

    def close(self) -> None:
        self.resolver.close()


class Internet:
    """One test's mocks. Each gets a public address of its own, unless one is given."""

    def __init__(self, backbone: Backbone):
        self.resolver = backbone.resolver
        self.resolver.reset()
        self.authority = backbone.authority
        self._addresses = iter(list(ip_network(PUBLIC_NETWORK).hosts())[9:250])
        self._servers = []

    def host(self, name: str, address: str | None = None) -> str:
        """Registers a name with the resolver, and returns its address."""
        if address is None and name in self.resolver.records:
            return self.resolver.records[name][0]
        address = address or str(next(self._addresses))
        self.resolver.records[name] = [address]
        return address

    def origin(
        self,
        name: str,
        address: str | None = None,
        *,
        http_port: int = 80,
        https_port: int = 443,
        tls: ssl.SSLContext | None = None,
    ) -> Origin:
        """An HTTP/1.1 server, plain and TLS, with a certificate that the host trusts."""
        tls = tls or self.tls(name)
        return self.keep(Origin(name, self.host(name, address), http_port, https_port, tls))

    def tcp_echo(self, name: str, port: int, address: str | None = None) -> TcpServer:
        return self.keep(TcpServer(self.host(name, address), port, echo))

    def udp_echo(self, name: str, port: int) -> UdpEcho:
        return self.keep(UdpEcho(self.host(name), port))

    def tls(self, *names: str, authority: trustme.CA | None = None, **options) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (authority or self.authority).issue_cert(*names, **options).configure_cert(context)
        return context

    def keep[T](self, server: T) -> T:
        """Closes `server` when the test ends."""
        self._servers.append(server)
        return server

    def close(self) -> None:
        for server in reversed(self._servers):
            server.close()
