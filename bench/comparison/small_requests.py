"""1 KB HTTPS requests on 16 connections, by wrk."""

import shutil
import ssl
import statistics
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sealed import Timing

from comparison import nginx, peers, routes
from comparison.bench import Bench, Row, check
from comparison.routes import MITMPROXY, NGINX, STOCKADE, Route
from comparison.tables import Line, headline

PAGE = "0123456789abcdef" * 64
CONNECTIONS = 16
# Looking at each reply in Lua would slow wrk, and so narrow the gap between the proxies.
REPORT = """
function done(run, latency)
  local e = run.errors
  print(run.requests, run.bytes, run.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status)
end
"""


@dataclass(frozen=True)
class Burst:
    per_second: float
    timing: Timing
    cpu_each: float
    at_origin: int


def prepare(tools: Path) -> None:
    routes.prepare(tools)
    peers.unpack(tools, "wrk", "wrk", "libluajit-5.1-2")


def measure(bench: Bench) -> Iterator[Line]:
    rounds, seconds = (2, 1) if bench.quick else (7, 2)
    project = routes.workspace(bench)
    shutil.copy(bench.tools / "wrk/usr/bin/wrk", project)
    shutil.copy(next(bench.tools.glob("wrk/usr/lib/*/libluajit-5.1.so.2")), project)
    (project / "report.lua").write_text(REPORT)

    with (
        nginx.serving(bench, {"page": PAGE.encode()}) as origin,
        routes.all_routes(bench, origin) as ways,
    ):
        for name, route in ways.items():
            check(route.run(f"curl -sS {route.url}/page") == PAGE, f"{name} changed the page")
        bursts: dict[str, list[Burst]] = {name: [] for name in ways}
        for _ in range(rounds):
            for name, route in ways.items():
                bursts[name].append(burst(route, origin, seconds))
        rates = {}
        for name, route in ways.items():
            middle = statistics.median_low(each.per_second for each in bursts[name])
            median = next(each for each in bursts[name] if each.per_second == middle)
            rates[name] = f"{middle:,.0f}/s", middle
            yield route.details(f"1 KB, {name}", rates[name][0], median.timing, median.cpu_each)
    routes.check_recorded(bench, "/page", 1 + sum(each.at_origin for each in bursts[STOCKADE]))

    yield headline(
        f"1 KB HTTPS requests, {CONNECTIONS} connections",
        rates[STOCKADE][0],
        f"nginx {rates[NGINX][0]}; mitmproxy {rates[MITMPROXY][0]}",
        rates[STOCKADE][1] / rates[NGINX][1],
        at_least=0.6,
    )


def burst(route: Route, origin: nginx.Origin, seconds: int) -> Burst:
    served, cpu = requests_served(origin), route.cpu_seconds()
    wrk = f"LD_LIBRARY_PATH=. ./wrk -t1 -c{CONNECTIONS} -d{seconds}s -s report.lua {route.url}/page"
    requests, size, microseconds, p50, p99, errors = map(int, route.run(wrk).split())
    cpu = route.cpu_seconds() - cpu
    # Less the request that asks.
    at_origin = requests_served(origin) - served - 1
    check(not errors, f"{errors} of {requests} requests to {route.url} failed")
    check(size >= requests * len(PAGE), f"replies from {route.url} were short")
    check(at_origin >= requests, f"{route.url} answered without asking the origin")
    timing = Timing(p50 / 1000, p99 / 1000)
    return Burst(requests / microseconds * 1e6, timing, cpu / max(requests, 1), at_origin)


def requests_served(origin: nginx.Origin) -> int:
    context = ssl.create_default_context(cafile=origin.authority)
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with direct.open(f"https://127.0.0.1:{origin.port}/status") as status:
        return int(status.read().splitlines()[2].split()[2])


ROW = Row(measure, prepare)
