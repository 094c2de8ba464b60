"""What every benchmark shares: its options, a network with no uplink, and interleaved timing."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

WARM_UP_ROUNDS = 5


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
    return {name: _summarise(times[WARM_UP_ROUNDS:]) for name, times in samples.items()}


def _summarise(times: list[float]) -> Timing:
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    return Timing(p50=percentiles[49], p99=percentiles[98])
