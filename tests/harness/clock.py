"""A wall clock that a test can set for chosen processes, with libfaketime.

The machine's clock is never set. Monotonic clocks and files' times stay true.
"""

import subprocess
from pathlib import Path

import pytest

from harness.stockade import Stockade

DAY = 24 * 3600


class Clock:
    """Processes that are given `env` follow it."""

    def __init__(self, stockade: Stockade):
        self._file = stockade.folder / "clock"
        self._library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        self.set(0)
        self.env = {
            "LD_PRELOAD": str(self._library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set(self, ahead: int) -> None:
        """In seconds from the true time."""
        self._ahead = ahead
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{ahead:+}\n")
        draft.replace(self._file)

    def inside(self, command: str) -> str:
        """A shell command for a guest, which in life shares the host's clock."""
        return f"LD_PRELOAD={self._library} FAKETIME={self._ahead:+} {command}"


@pytest.fixture
def clock(stockade):
    # The library leaves files there when a process is killed.
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    yield Clock(stockade)
    subprocess.run(["umount", "--lazy", "/dev/shm"], check=True)
