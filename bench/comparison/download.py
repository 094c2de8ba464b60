"""A 67 MB HTTPS download by curl, from its request to its last byte."""

import hashlib
import random
from collections.abc import Iterator

from sealed import summarise

from comparison import nginx, routes
from comparison.bench import Bench, Row, check
from comparison.routes import MITMPROXY, NGINX, STOCKADE, Route
from comparison.tables import Line, headline
from comparison.usage import MB

SIZE = 64 << 20
# curl's flag for each, and what it then reports. The origin speaks HTTP/1.1 to every proxy.
VERSIONS = {"HTTP/1.1": ("--http1.1", "1.1"), "HTTP/2": ("--http2", "2")}
REPORT = "%{http_code} %{size_download} %{http_version} %{time_pretransfer} %{time_total}"


def measure(bench: Bench) -> Iterator[Line]:
    rounds = 5 if bench.quick else 30
    content = random.Random(0).randbytes(SIZE)
    digest = hashlib.sha256(content).hexdigest()
    with (
        nginx.serving(bench, {"large.bin": content}) as origin,
        routes.all_routes(bench, origin) as ways,
    ):
        for version, (flag, _) in VERSIONS.items():
            # Its reverse mode offers the client only what the origin speaks.
            able = {n: way for n, way in ways.items() if (n, flag) != (MITMPROXY, "--http2")}
            for name, route in able.items():
                received = route.run(f"curl -sS {flag} {route.url}/large.bin | sha256sum")
                check(received.startswith(digest), f"{name} changed the file")
            yield from compare(able, version, rounds)
    routes.check_recorded(bench, "/large.bin", len(VERSIONS) * (1 + rounds))


def compare(ways: dict[str, Route], version: str, rounds: int) -> Iterator[Line]:
    cpu = {name: route.cpu_seconds() for name, route in ways.items()}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, route in ways.items():
            times[name].append(download(route, version))
    timings = {name: summarise(each) for name, each in times.items()}
    rates = {name: f"{SIZE / MB / timing.p50 * 1000:,.0f} MB/s" for name, timing in timings.items()}
    for name, route in ways.items():
        cpu_each = (route.cpu_seconds() - cpu[name]) / rounds
        yield route.details(f"67 MB by {version}, {name}", rates[name], timings[name], cpu_each)
    yield headline(
        f"A 67 MB HTTPS download, {version}",
        rates[STOCKADE],
        "; ".join(f"{name} {rate}" for name, rate in rates.items() if name != STOCKADE),
        timings[NGINX].p50 / timings[STOCKADE].p50,
        at_least=1,
    )


def download(route: Route, version: str) -> float:
    """In milliseconds."""
    flag, spoken = VERSIONS[version]
    report = route.run(f"curl -sS {flag} -o /dev/null -w '{REPORT}' {route.url}/large.bin")
    *outcome, started, ended = report.split()
    check(outcome == ["200", str(SIZE), spoken], f"{route.url} gave {outcome}")
    return (float(ended) - float(started)) * 1000


ROW = Row(measure, routes.prepare)
