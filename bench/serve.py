"""Measures `stockade serve` with namespaces: latency beside bubblewrap, a burst and memory."""

import argparse
import codecs
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from comparison.startup import bubblewrap
from sealed import ACCOUNTS, acting_as, interleave, leave_the_network, parse_options

KEY = "benchmark"
# For the pool to be refilled, and for the kernel to tear namespaces down.
PAUSE_SECONDS = 0.1
# What the kernel itself holds for sandboxes, and the files in their memory-backed folders.
KERNEL_FIELDS = ("SUnreclaim", "KernelStack", "PageTables", "Percpu", "Shmem")


class Client:
    """One connection that is kept open, as an SDK's is."""

    def __init__(self, address: str):
        self._connection = HTTPConnection(address)
        self.created: list[str] = []

    def call(self, method: str, path: str, body: object = None) -> Any:
        self._connection.request(method, path, json.dumps(body).encode(), {"X-API-Key": KEY})
        reply = self._connection.getresponse()
        answer = json.load(reply)
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {answer}")
        return answer

    def first_answer(self) -> None:
        name = self.call("POST", "/sandboxes", {"timeout": 3600})["sandbox_id"]
        self.created.append(name)
        answer = self.call("POST", f"/sandboxes/{name}/commands", {"cmd": "echo ready"})
        if answer["stdout"] != "ready\n":
            raise RuntimeError(f"the command gave {answer}")

    def kill_all(self) -> None:
        self.call("POST", "/sandboxes/kill-many", {"sandbox_ids": self.created})
        self.created.clear()


@contextmanager
def server(binary: Path, *flags: str) -> Iterator[tuple[str, int]]:
    """Gives the address and the pid of a server with a state folder of its own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        command = [str(binary), "serve", "--listen=127.0.0.1:0", "--exit-with-stdin", *flags]
        environment = {"HOME": home, "PATH": "/usr/bin:/bin", "STOCKADE_API_KEY": KEY}
        with (
            open(f"{home}/log", "w") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment
            ) as process,
        ):
            assert process.stdout is not None
            yield json.loads(process.stdout.readline())["address"], process.pid


def latency(binary: Path, rounds: int) -> None:
    with server(binary) as (warm, _), server(binary, "--pool=0") as (cold, _):
        clients = [Client(warm), Client(cold)]
        bare = [*bubblewrap(binary.parent), "--", "true"]
        contenders: dict[str, Callable[[], object]] = {
            "bubblewrap, `true`": partial(subprocess.run, bare, check=True, capture_output=True),
            "Create to first answer, warm": clients[0].first_answer,
            "Create to first answer, cold": clients[1].first_answer,
        }
        kills = {"kill warm": clients[0].kill_all, "kill cold": clients[1].kill_all}
        timings = interleave({**contenders, **kills}, rounds, PAUSE_SECONDS)
    base = timings["bubblewrap, `true`"].p50
    for name in contenders:
        p50, p99 = timings[name].p50, timings[name].p99
        print(f"| {name} | p50 {p50:.1f} ms, p99 {p99:.1f} ms: {p50 / base:.2f} times bubblewrap |")


def burst(binary: Path, count: int) -> int:
    def attempt(client: Client) -> float | None:
        started = time.perf_counter()
        try:
            client.first_answer()
        except (OSError, RuntimeError) as error:
            print(error, file=sys.stderr)
            return None
        return (time.perf_counter() - started) * 1000

    with server(binary) as (address, _), ThreadPoolExecutor(count) as threads:
        outcomes = list(threads.map(attempt, [Client(address) for _ in range(count)]))
    times = [outcome for outcome in outcomes if outcome is not None]
    figures = f"p50 {statistics.median(times or [0]):.0f} ms, last {max(times, default=0):.0f} ms"
    print(f"| A burst of {count} | {count - len(times)} failed; {figures} |")
    return count - len(times)


def memory(binary: Path, count: int) -> None:
    with server(binary, "--pool=0", f"--max-per-owner={count + 1}") as (address, pid):
        client = Client(address)
        client.first_answer()
        before = processes_kib(pid), kernel_kib()
        for _ in range(count):
            client.first_answer()
        time.sleep(2)
        after = processes_kib(pid), kernel_kib()
    own, kernel = ((new - old) * 1024 / 1e6 / count for old, new in zip(before, after, strict=True))
    parts = f"{own:.2f} in processes, {kernel:.2f} in the kernel"
    print(f"| Each of {count} idle sandboxes | {own + kernel:.2f} MB: {parts} |")


def processes_kib(server_pid: int) -> int:
    """The proportional set size of the server and of its children, the guest agents."""
    listing = ["ps", "-o", "pid=", "-p", str(server_pid), "--ppid", str(server_pid)]
    pids = subprocess.run(listing, check=True, capture_output=True, text=True).stdout.split()
    with acting_as(0):
        return sum(fields(Path(f"/proc/{pid}/smaps_rollup"))["Pss"] for pid in pids)


def kernel_kib() -> int:
    counts = fields(Path("/proc/meminfo"))
    return sum(counts[name] for name in KERNEL_FIELDS)


def fields(path: Path) -> dict[str, int]:
    rows = [line.split() for line in path.read_text().splitlines() if line.endswith(" kB")]
    return {name.rstrip(":"): int(value) for name, value, _ in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--burst", type=int, default=100)
    parser.add_argument("--idle", type=int, default=200)
    parser.add_argument("--account", choices=ACCOUNTS, default="unprivileged")
    options = parse_options(parser)
    leave_the_network()
    # Python would load it late, when the unprivileged account may be unable to.
    codecs.lookup("idna")

    print("| Measure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        binary = Path(shutil.copy(options.binary, folder))
        with acting_as(ACCOUNTS[options.account]):
            latency(binary, options.rounds)
            failures = burst(binary, options.burst)
            memory(binary, options.idle)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
