"""The memory and processor time of running processes."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

MB = 1_000_000


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in lists for child in file.read_text().split()]


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def proportional_megabytes(pids: Iterable[int]) -> float:
    """What is resident now. A page that several processes share is divided among them."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    sizes = (size for rollup in rollups for size in re.findall(r"\bPss:\s+(\d+)", rollup))
    return sum(map(int, sizes)) * 1024 / MB


def peak_megabytes(pids: Iterable[int]) -> float:
    """The sum of each one's highest resident size, which includes the pages of its program."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) for status in statuses) * 1024 / MB


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time so far, of all their threads."""
    return sum(time.clock_gettime(_cpu_clock(pid)) for pid in pids)


def _cpu_clock(pid: int) -> int:
    """As `clock_getcpuclockid` gives it on Linux. /proc counts only hundredths of a second."""
    return (~pid << 3) | 2
