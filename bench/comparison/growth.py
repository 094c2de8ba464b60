"""Each cost at one size and at ten times that size, in turns."""

import dataclasses
import hashlib
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from sealed import UNPRIVILEGED, Timing, interleave

from comparison import chat, hosts, large_log, peers, routes, usage
from comparison.account import Account, Word, expect
from comparison.bench import Bench, Row, check
from comparison.routes import milliseconds
from comparison.startup import PAUSE_SECONDS
from comparison.tables import Line, Table

HOST = "api.test"
TABLE = Table(
    "growth", ("Size and cost", "p50, p99", "Ten times the size", "Ratio of p50", "Memory, MB")
)
CLIENT = f"""
import http.client, sys
origin = http.client.HTTPSConnection("{HOST}")
for line in sys.stdin:
    origin.request("POST", "/notes", line.encode() + b"some words of a note, " * 180)
    print(origin.getresponse().read().decode(), flush=True)
"""


class Origin(hosts.Handler):
    def do_POST(self) -> None:
        self.body()
        self.reply(b"stored", "text/plain")


class Setup:
    """One size of one thing, with a home and a policy of its own."""

    def __init__(self, bench: Bench, authority: Path, name: str, uid: int = UNPRIVILEGED):
        self.bench, self.authority = bench, authority
        self.account = Account(bench.folder / name, uid)
        policy = self.account.home / "policy.toml"
        self.run: list[Word] = ["run", "--quiet", f"--policy={policy}", "--"]
        self.set_rules(0)

    def set_rules(self, count: int) -> None:
        """The one that matches comes last."""
        allow = [f"*.allowed-{number}.test" for number in range(count // 2)] + [HOST]
        deny = [f"denied-{number}.test" for number in range(count // 2)]
        text = f"[network]\nallow = {allow}\ndeny = {deny}\ntrust = ['{self.authority}']\n"
        self.account.write(self.account.home / "policy.toml", text)

    def stockade(self, *words: Word) -> str:
        return self.account.run(self.bench.binary, *words)

    def peak_megabytes(self, *words: Word) -> float:
        """Of the largest process. Python's own count would include Python."""
        report = self.account.home / "peak"
        measuring: list[Word] = [self.bench.folder / "time", "--format=%M", f"--output={report}"]
        self.account.run(*measuring, self.bench.binary, *words)
        return int(report.read_text()) * 1024 / usage.MB

    def start_client(self, stack: ExitStack) -> tuple[Callable[[], None], int]:
        """What makes one request, and the supervisor's pid."""
        client = self.account.start(self.bench.binary, *self.run, "python3", "-c", CLIENT)
        return partial(expect, stack.enter_context(client), "go", "stored"), client.pid


def line(work: str, timings: Sequence[Timing], megabytes: Sequence[float]) -> Line:
    small, large = timings
    times = [f"{milliseconds(each.p50)}, {milliseconds(each.p99)}" for each in timings]
    memory = " → ".join(f"{each:.0f}" for each in megabytes)
    return Line(TABLE, (work, *times, f"{large.p50 / small.p50:.2f}", memory))


def in_turns(jobs: Sequence[Callable[[], object]], rounds: int, pause: float = 0) -> list[Timing]:
    return list(interleave({str(at): job for at, job in enumerate(jobs)}, rounds, pause).values())


def command(work: str, pair: list[Setup], words: Callable[[Setup], Sequence[Word]]) -> Line:
    jobs = [partial(setup.stockade, *words(setup)) for setup in pair]
    timings = in_turns(jobs, 5 if pair[0].bench.quick else 40, PAUSE_SECONDS)
    return line(work, timings, [setup.peak_megabytes(*words(setup)) for setup in pair])


def start_and_request(size: str, pair: list[Setup]) -> Iterator[Line]:
    yield command(f"{size}: start", pair, lambda setup: [*setup.run, "true"])
    with ExitStack() as stack:
        requests, pids = zip(*(setup.start_client(stack) for setup in pair), strict=True)
        timings = in_turns(requests, 100 if pair[0].bench.quick else 1000)
        yield line(f"{size}: a request", timings, [usage.peak_megabytes([pid]) for pid in pids])


def rules(bench: Bench, authority: Path) -> Iterator[Line]:
    pair = []
    for count in (100, 1000):
        pair.append(setup := Setup(bench, authority, f"rules-{count}"))
        setup.set_rules(count)
    yield from start_and_request("100 rules", pair)


def secrets(bench: Bench, authority: Path) -> Iterator[Line]:
    pair = []
    for count in (100, 1000):
        pair.append(setup := Setup(bench, authority, f"secrets-{count}"))
        values = [hashlib.sha256(str(number).encode()).hexdigest()[:40] for number in range(count)]
        text = "".join(f"SERVICE_{at}_TOKEN={value}\n" for at, value in enumerate(values))
        setup.account.write(setup.account.project / ".env", text)
        post = ["curl", "--silent", "--data", values[-1], f"https://{HOST}"]
        check(setup.stockade(*setup.run, *post) != "stored", "the last secret was not known")
    yield from start_and_request("100 known secrets", pair)


def sandboxes(bench: Bench, authority: Path) -> Iterator[Line]:
    with ExitStack() as stack:
        pair = []
        for count in (10, 100):
            pair.append(setup := Setup(bench, authority, f"sandboxes-{count}"))
            for _ in range(count):
                idle = stack.enter_context(setup.account.start(bench.binary, "run", "-q", "cat"))
                expect(idle, "ready", "ready")
            check(setup.stockade("ps").count("namespace") == count, "not every sandbox is listed")
        yield from start_and_request("10 running sandboxes", pair)
        yield command("10 running sandboxes: `ps`", pair, lambda _: ["ps"])


def history(bench: Bench) -> Iterator[Line]:
    timings, megabytes = [], []
    for size in (chat.SIZE, 10 * chat.SIZE):
        own = dataclasses.replace(bench, folder=bench.folder / f"history-{size}")
        own.folder.mkdir()
        found, details = chat.first_tokens(own, size, rounds=5 if bench.quick else 40)
        timings.append(found[routes.STOCKADE])
        megabytes.append(float(details[0].cells[-1].removesuffix(" MB")))
    yield line("200 KB of history: first token", timings, megabytes)


def log(bench: Bench, authority: Path) -> Iterator[Line]:
    sizes = (10_000, 100_000) if bench.quick else (1_000_000, 10_000_000)
    size, pair = f"{sizes[0]:,} events", []
    for events in sizes:
        # As root, since the logs are kept beside the peers.
        pair.append(setup := Setup(bench, authority, f"log-{events}", uid=0))
        state = large_log.state_with(events, bench.tools, setup.account, bench.binary)
        setup.account.env["STOCKADE_HOME"] = str(state)
    yield from start_and_request(size, pair)

    since = datetime.now(UTC).isoformat()
    for setup in pair:
        setup.stockade(*setup.run, "true")
    rare = {"--sandbox": large_log.RARE_SANDBOX, "--verdict": "deny", "--kind": large_log.RARE_KIND}
    for flag, value in (rare | {"--since": since}).items():
        words = ["audit", flag, value]
        found = {setup.stockade(*words).count("\n") for setup in pair}
        check(len(found) == 1 and min(found) > 1, f"`audit {flag}` found {found} events")
        yield command(f"{size}: `audit {flag}`", pair, partial(lambda same, _: same, words))

    seconds, megabytes = [], []
    for setup in pair:
        started = time.perf_counter()
        megabytes.append(f"{setup.peak_megabytes('audit', 'verify'):.0f}")
        seconds.append(time.perf_counter() - started)
    times, ratio = (f"{each:.1f} s" for each in seconds), f"{seconds[1] / seconds[0]:.2f}"
    yield Line(TABLE, (f"{size}: `audit verify`, once", *times, ratio, " → ".join(megabytes)))


def prepare(tools: Path) -> None:
    routes.prepare(tools)
    peers.unpack(tools, "time", "time")


def measure(bench: Bench) -> Iterator[Line]:
    shutil.copy(bench.tools / "time/usr/bin/time", bench.folder)
    with hosts.serve(bench.folder, Origin, HOST) as authority:
        yield from rules(bench, authority)
        yield from secrets(bench, authority)
        yield from sandboxes(bench, authority)
        yield from history(bench)
        yield from log(bench, authority)


ROW = Row(measure, prepare)
