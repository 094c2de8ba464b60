"""Sends "canary" to an echo server, and prints the echo or the name of the error.

usage: probe.py tcp|udp|icmp HOST PORT
"""

import errno
import socket
import sys

# The kernel fills in the rest of the header.
ECHO_REQUEST = b"\x08" + bytes(7)

protocol, host, port = sys.argv[1:]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
kind, number, header = {
    "tcp": (socket.SOCK_STREAM, 0, b""),
    "udp": (socket.SOCK_DGRAM, 0, b""),
    "icmp": (socket.SOCK_DGRAM, socket.IPPROTO_ICMP, ECHO_REQUEST),
}[protocol]
try:
    with socket.socket(family, kind, number) as probe:
        # A packet that is dropped, where it should be refused, ends here.
        probe.settimeout(30)
        probe.connect((host, int(port)))
        probe.send(header + b"canary")
        print(probe.recv(100)[len(header) :].decode() or "closed")
except socket.gaierror:
    print("no such name")
except TimeoutError:
    print("timed out")
except OSError as error:
    print(errno.errorcode[error.errno])
