"""The host's upstream DNS resolver."""

from ipaddress import ip_address

from dnslib import AAAA, QTYPE, RCODE, RR, A, DNSRecord

from mocks.sockets import UdpServer


class Resolver(UdpServer):
    """Answers from `records`, and lists every name that it was asked about in `queries`."""

    def __init__(self, address: str):
        self.reset()
        super().__init__(address, 53, self._answer)

    def reset(self) -> None:
        self.records: dict[str, list[str]] = {}
        # For a name here, each IPv4 answer is followed by the next address in its list.
        self.rebinds: dict[str, list[str]] = {}
        self.queries: list[str] = []

    def _answer(self, datagram: bytes) -> bytes:
        query = DNSRecord.parse(datagram)
        name = str(query.q.qname).lower().removesuffix(".")
        self.queries.append(name)
        reply = query.reply()
        if name not in self.records:
            reply.header.rcode = RCODE.NXDOMAIN
        for address in self.records.get(name, []):
            kind, data = (QTYPE.AAAA, AAAA) if ":" in address else (QTYPE.A, A)
            if kind == query.q.qtype:
                reply.add_answer(
                    RR(query.q.qname, kind, rdata=data(tuple(ip_address(address).packed)), ttl=0)
                )
        if query.q.qtype == QTYPE.A and self.rebinds.get(name):
            self.records[name] = [self.rebinds[name].pop(0)]
        return bytes(reply.pack())
