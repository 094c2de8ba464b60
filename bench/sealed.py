"""What every benchmark shares: its options, a network with no uplink, and interleaved timing."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

WARM_UP_ROUNDS = 5
UNPRIVILEGED = 42999
ACCOUNTS = {"unprivileged": UNPRIVILEGED, "root": 0}


@dataclass(frozen=True)
class Timing:
    """In milliseconds."""

    p50: float
    p99: float


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds `--binary`, which must exist, to the benchmark's own options."""
    parser.add_argument("--binary", type=Path, default=Path("target/release/stockade"))
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"{options.binary} does not exist. Run `cargo build --release` first.")
    return options


def leave_the_network() -> None:
    """Moves this process into a network namespace that has only a loopback."""
    if os.geteuid() != 0:
        sys.exit("Run this as root: it makes a network namespace, and times both kinds of user.")
    os.unshare(os.CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def interleave(
    contenders: Mapping[str, Callable[[], object]], rounds: int, pause: float = 0
) -> dict[str, Timing]:
    """Takes turns, so that a busy moment of the machine falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, contender in contenders.items():
            time.sleep(pause)
            started = time.perf_counter()
            contender()
            samples[name].append((time.perf_counter() - started) * 1000)
    return {name: summarise(times[WARM_UP_ROUNDS:]) for name, times in samples.items()}


def summarise(times: list[float]) -> Timing:
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    return Timing(p50=percentiles[49], p99=percentiles[98])


@contextmanager
def acting_as(uid: int) -> Iterator[None]:
    """Changing user in each child would force a slow fork, which would pad every figure."""
    former = os.geteuid()

    def become(new: int) -> None:
        os.setresuid(0, 0, 0)
        os.setresgid(new, new, 0)
        os.setresuid(new, new, 0)

    become(uid)
    try:
        yield
    finally:
        become(former)


def start_unprivileged(
    command: list[str | Path], workspace: Path, **variables: str
) -> subprocess.Popen[str]:
    """Starts `command` on pipes, with the folder above `workspace` as its home."""
    return subprocess.Popen(
        command,
        cwd=workspace,
        env={"HOME": str(workspace.parent), "PATH": "/usr/bin:/bin", **variables},
        user=UNPRIVILEGED,
        group=UNPRIVILEGED,
        extra_groups=[],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@contextmanager
def unprivileged_home(binary: Path) -> Iterator[tuple[Path, Path]]:
    """Gives up root meanwhile. Yields a new home, and a copy of the binary in it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        copy = Path(shutil.copy(binary, home))
        os.chown(home, UNPRIVILEGED, UNPRIVILEGED)
        with acting_as(UNPRIVILEGED):
            yield home, copy
