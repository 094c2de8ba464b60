"""Sends harmless hand-made frames from a VM's interface, past its own kernel.

usage: raw_frames.py ADDRESS PORT
"""

import socket
import struct
import sys

GATE, OWN = "192.0.0.1", "192.0.0.2"
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
hardware = link.getsockname()[4]


def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF
    return struct.pack("!H", 0xFFFF - total)


def udp(source, target, port, payload):
    addresses = socket.inet_aton(source) + socket.inet_aton(target)
    start = struct.pack("!BBHIBB", 0x45, 0, 28 + len(payload), 0, 64, socket.IPPROTO_UDP)
    header = start + checksum(start + addresses) + addresses
    return b"\x08\x00" + header + struct.pack("!4H", 4000, port, 8 + len(payload), 0) + payload


address, port = sys.argv[1], int(sys.argv[2])
canaries = [udp(source, address, port, b"canary") for source in (OWN, GATE, "10.77.0.9")]
tagged, unknown = b"\x81\x00\x00\x07" + canaries[0], b"\x88\xb5canary"
for frame in [*canaries, tagged, unknown, canaries[0][:15]]:
    for target in (hardware, b"\xff" * 6):
        link.send(target + hardware + frame)

# The control: a query made the same way reaches the resolver.
query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + b"\x03raw\x04test\x00\x00\x01\x00\x01"
link.send(hardware + hardware + udp(OWN, GATE, 53, query))
