"""Sends "canary" to an echo server, and prints the echo or the name of the error.

usage: probe.py tcp|udp HOST PORT
"""

import errno
import socket
import sys

protocol, host, port = sys.argv[1:]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
kind = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}[protocol]
try:
    with socket.socket(family, kind) as probe:
        # A packet that is dropped, where it should be refused, ends here.
        probe.settimeout(30)
        probe.connect((host, int(port)))
        probe.send(b"canary")
        print(probe.recv(100).decode() or "closed")
except socket.gaierror:
    print("no such name")
except TimeoutError:
    print("timed out")
except OSError as error:
    print(errno.errorcode[error.errno])
