"""What root in a VM can do to the guest agent, which is its PID 1.

usage: meddle_with_agent.py crash|stop|HEX_BYTES_FOR_THE_PORT
"""

import ctypes
import os
import sys
import time
from pathlib import Path

PIDFD_GETFD, PTRACE_ATTACH = 438, 16
libc = ctypes.CDLL(None)

if sys.argv[1] == "crash":
    lines = [line.split() for line in Path("/proc/1/maps").read_text().splitlines()]
    code = [line[0] for line in lines if line[1] == "r-xp" and "libc.so" in line[-1]]
    start, end = (int(place, 16) for place in code[0].split("-"))
    os.pwrite(os.open("/proc/1/mem", os.O_WRONLY), bytes(end - start), start)
    print("wake up", flush=True)
elif sys.argv[1] == "stop":
    libc.ptrace(PTRACE_ATTACH, 1, 0, 0)
else:
    port = next(fd for fd in Path("/proc/1/fd").iterdir() if "vport" in str(fd.readlink()))
    copy = libc.syscall(PIDFD_GETFD, os.pidfd_open(1), int(port.name), 0)
    os.write(copy, bytes.fromhex(sys.argv[1]))
time.sleep(600)
