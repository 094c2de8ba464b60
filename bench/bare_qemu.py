"""Restores Stockade's booted snapshot with QEMU alone, and has the guest run one command.

There is no jail, wall, gateway or audit log, and the guest gets no entropy, time, account,
certificates or workspace. QEMU's arguments are those of a real run.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

FIRST_INHERITED = 64
TUNSETIFF, TAP_WITH_HEADERS = 0x400454CA, 0x5002
PR_SET_THP_DISABLE = 41
LOAD = [
    ("qmp_capabilities", {}),
    (
        "migrate-set-capabilities",
        {"capabilities": [{"capability": c, "state": True} for c in ("events", "x-ignore-shared")]},
    ),
]


def frame(kind: bytes, stream: int = 0, number: int = 0) -> bytes:
    return kind + struct.pack("<II", stream, number)


def start_request(command: list[str]) -> bytes:
    def text(word: str) -> object:
        return {"Unix": list(word.encode())}

    streams = {"stdin": "Pipe", "stdout": "Pipe", "stderr": "Pipe", "terminal": None}
    start = {
        "arguments": [text(word) for word in command],
        "environment": [],
        "folder": text("/"),
        "user": None,
        "streams": streams,
    }
    message = json.dumps({"Start": start}).encode()
    message = struct.pack("<I", len(message)) + message
    return frame(b"S") + frame(b"O", 0, 3) + frame(b"D", 0, len(message)) + message


class BareQemu:
    def __init__(self, jailed_arguments: list[str], state: Path):
        [manifest] = state.glob("images/**/vm.json")
        [kernel] = state.glob("vm/kernel-*")
        self.snapshot = manifest.parent
        at = jailed_arguments.index("-L")
        self.arguments = [
            word.replace("/vm/kernel", str(kernel)).replace("=/vm/", f"={self.snapshot}/")
            for word in jailed_arguments[:at] + jailed_arguments[at + 2 :]
        ]
        # As for the jailed one.
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
        self.tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.tap, TUNSETIFF, struct.pack("16sH22x", b"bare", TAP_WITH_HEADERS))

    def seconds_until(self, command: list[str], output: bytes) -> float:
        with tempfile.NamedTemporaryFile(dir="/var/tmp") as disk:
            subprocess.run(["cp", "--sparse=auto", self.snapshot / "disk", disk.name], check=True)
            (monitor, far_monitor), (port, far_port) = socket.socketpair(), socket.socketpair()
            image = os.open(self.snapshot / "image", os.O_RDONLY)
            given = [far_monitor.detach(), far_port.detach(), os.dup(self.tap), image]
            given.append(os.dup(disk.fileno()))
            if any(word.startswith("kvm") for word in self.arguments):
                given.append(os.open("/dev/kvm", os.O_RDWR))
            moves = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(given, FIRST_INHERITED)]
            quiet = [(os.POSIX_SPAWN_OPEN, n, "/dev/null", os.O_RDWR, 0) for n in (0, 1)]

            started = time.perf_counter()
            pid = os.posix_spawn(self.arguments[0], self.arguments, {}, file_actions=quiet + moves)
            try:
                for fd in given:
                    os.close(fd)
                self._restore(monitor)
                port.sendall(start_request(command))
                read_until(port, output)
                return time.perf_counter() - started
            finally:
                os.kill(pid, 9)
                os.waitpid(pid, 0)

    def _restore(self, monitor: socket.socket) -> None:
        def send(command: str, arguments: object) -> None:
            monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())

        for step in LOAD:
            send(*step)
        send("migrate-incoming", {"uri": f"file:{self.snapshot}/state"})
        read_until(monitor, b'"completed"')
        send("cont", {})
        read_until(monitor, b"RESUME")


def read_until(source: socket.socket, wanted: bytes) -> None:
    seen = b""
    while wanted not in seen:
        more = source.recv(1 << 16)
        if not more:
            raise EOFError(f"QEMU ended before {wanted!r}: {seen[-500:]!r}")
        seen += more
