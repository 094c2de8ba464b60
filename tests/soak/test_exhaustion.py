"""One sandbox of a server uses something up, and its neighbour carries on.

Every hog counts what it takes, so that a limit that failed could not hurt the machine.
"""

import gzip
import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import brotli
import pytest
from declaw import Volumes

from harness import new_key, only_as, wait_until
from mocks.origin import Reply

MIB = 1 << 20
SITE = "https://site.test"
MODEL = f"{SITE}/v1/chat/completions"


class Box:
    """A served sandbox with a native policy."""

    def __init__(self, server, volumes=(), **policy):
        self.http = server.http
        policy = {"network": {"allow": ["site.test", "echo.test:7000"]}} | policy
        reply = self.http.post("/sandboxes", json={"policy": policy, "volumes": list(volumes)})
        assert reply.status_code == 201, reply.text
        self.name = reply.json()["sandbox_id"]
        self.path = f"/sandboxes/{self.name}"

    def ask(self, line: str, **options):
        return self.http.post(f"{self.path}/commands", json={"cmd": line} | options)

    def run(self, line: str, **options) -> dict:
        reply = self.ask(line, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def output(self, line: str) -> str:
        result = self.run(line)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def write(self, name: str, content: bytes) -> None:
        url = f"{self.path}/files/raw"
        self.http.put(url, params={"path": name}, content=content).raise_for_status()

    def post(self, url: str, file: str, *headers: str) -> tuple[int, str]:
        flags = " ".join(f"-H '{header}'" for header in headers)
        line = f"curl -s {flags} --data-binary @{file} -w '\n%{{http_code}}' {url}"
        body, _, status = self.run(line)["stdout"].rpartition("\n")
        return int(status), body

    def info(self) -> dict:
        return self.http.get(self.path).json()


class Neighbour(Box):
    def works(self) -> None:
        assert self.output(f"curl -sSf {SITE}/neighbour") == "hello from site.test"

    @contextmanager
    def working(self):
        """It must answer commands, and get replies over HTTPS, all the while and afterwards."""
        done = threading.Event()

        def keep_on():
            self.works()
            while not done.wait(0.3):
                self.works()

        with ThreadPoolExecutor() as threads:
            work = threads.submit(keep_on)
            try:
                yield
            finally:
                done.set()
            work.result()
        self.works()
        assert not any("limit" in warning for warning in self.info()["warnings"])


@pytest.fixture
def site(internet):
    return internet.origin("site.test")


@pytest.fixture
def neighbour(server, site):
    return Neighbour(server)


def perl(program: str) -> str:
    return f"exec perl -e {shlex.quote(program)}"


def on_record(stockade, box: Box, name: str) -> dict:
    """The detail of the one event for that limit, which no other sandbox has."""
    stockade.wait_for_event(rule=f"limit.{name}")
    [event] = stockade.audit(rule=f"limit.{name}")
    assert event["sandbox"] == box.name
    return event["detail"]


def peak_memory(server) -> int:
    with open(f"/proc/{server.ready['pid']}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def test_processes(stockade, server, neighbour, soak):
    limit = soak.size(short=20, full=500)
    hog = Box(server, sandbox={"processes": limit})

    def forks(count):
        child = "close STDOUT; close STDERR; sleep 120; exit"
        return perl(f"for (1..{count}) {{ $pid = fork // exit 1; unless ($pid) {{ {child} }} }}")

    with neighbour.working():
        assert hog.run(forks(5))["stderr"] == ""
        stopped = hog.run(forks(2 * limit))

    assert stopped["exit_code"] == 1
    assert f"limit of {limit} processes" in stopped["stderr"]
    assert "`sandbox.processes`" in hog.info()["warnings"][-1]
    assert on_record(stockade, hog, "processes")["limit"] == limit
    soak.report(f"processes, as {stockade.account.name}: forks refused at {limit}")


def test_memory(stockade, server, neighbour, soak):
    limit = soak.size(short=256, full=1024)
    hog = Box(server, sandbox={"memory": f"{limit}MiB"})
    # Each stays far below the limit, so only their sum can pass it.
    take = f"vec($held, {limit * MIB // 4}, 8) = 1"

    def allocate(processes, seconds):
        child = f"unless (fork) {{ {take}; sleep {seconds}; exit }}"
        return perl(f"for (1..{processes}) {{ {child} }} wait; exit($? ? 1 : 0)")

    with neighbour.working():
        hog.output(allocate(2, 0))
        stopped = hog.ask(allocate(6, 50))

    # A cgroup kills one process. Without one, the meter ends the sandbox.
    assert stopped.status_code == (200 if stockade.is_root else 410)
    assert f"memory limit of {limit} MiB" in stopped.json()["stderr"]
    assert hog.info()["end_reason"] == (None if stockade.is_root else "out_of_memory")
    assert "`sandbox.memory`" in on_record(stockade, hog, "memory")["remedy"]
    soak.report(f"memory, as {stockade.account.name}: stopped at {limit} MiB")


@pytest.mark.parametrize(
    ("stockade", "place"), [("root", "/data"), ("user", ".")], indirect=["stockade"]
)
def test_disk(stockade, serve, site, soak, place):
    stockade.add_base_image()
    server, limit = serve(), soak.size(short=16, full=256)
    volume = Volumes.ingest("data", gzip.compress(bytes(1024)))
    neighbour = Neighbour(server, sandbox={"disk": f"{limit}MiB"})
    mounts = [volume.attach("/data", mode="mount").to_dict()]
    hog = Box(server, mounts, sandbox={"disk": f"{limit}MiB"})

    def write(name, mebibytes):
        return f"head -c {mebibytes}M /dev/zero > {place}/{name}"

    with neighbour.working():
        neighbour.output(f"head -c {limit // 2}M /dev/zero > kept")
        hog.output(write("first", limit // 2))
        stopped = hog.ask(f"{write('second', 3 * limit)}; sleep 50")

    assert stopped.status_code == 410
    assert "larger `sandbox.disk`" in stopped.json()["message"]
    assert hog.info()["end_reason"] == "out_of_disk"
    assert on_record(stockade, hog, "disk")["limit"] == limit * MIB
    soak.report(f"disk, as {stockade.account.name}: ended at {limit} MiB")


@only_as("user")
def test_connections(stockade, serve, site, internet, soak):
    descriptors = soak.size(short=512, full=4096)
    share, echo = descriptors // 16, internet.tcp_echo("echo.test", 7000)
    wrapper = f'#!/bin/sh\nexec prlimit --nofile={descriptors} {stockade.binary} "$@"\n'
    stockade.binary = stockade.write(stockade.folder / "few-descriptors", wrapper, 0o755)
    server = serve()
    neighbour, hog = Neighbour(server), Box(server)

    def connect(count, then):
        return perl(f"""
            use Socket; $to = pack_sockaddr_in(7000, inet_aton("echo.test"));
            for (1..{count}) {{
                socket(my $one, PF_INET, SOCK_STREAM, 0) or die; $one->blocking(0);
                connect($one, $to); push @all, $one
            }}
            {then}
        """)

    talk = "for (@all) { $_->blocking(1); syswrite $_, qq(\\0); sysread $_, $byte, 1 or die }"
    hog.output(connect(share - 1, talk))
    wait_until(lambda: echo.open_connections == 0, "the control's connections to close")
    with neighbour.working():
        # Unchecked, at two descriptors each, these would take more than the server has.
        held = hog.run(connect(descriptors * 3 // 4, "sleep 100"), background=True)
        detail = on_record(stockade, hog, "connections")
        wait_until(lambda: echo.open_connections == share, "the hog's share")
        Neighbour(server).works()
        assert echo.open_connections == share

    assert (detail["limit"], "open files" in detail["remedy"]) == (share, True)
    hog.http.delete(f"{hog.path}/commands/{held['pid']}").raise_for_status()
    assert hog.output(f"curl -sSf {SITE}") == site.greeting
    soak.report(f"connections: held to {share} of a server with {descriptors} descriptors")


@only_as("user")
def test_log_quota(stockade, server, site, neighbour, soak):
    quota = soak.size(short=4, full=16)
    hog = Box(server, audit={"quota": f"{quota}MiB"})
    site.handler = lambda request: Reply(site.greeting if request.path == "/neighbour" else "")
    if not soak.full:
        # A command's line is on record too, and is the quicker way to fill most of it.
        for _ in range(56):
            hog.output(": " + " " * 60_000)
    # Each is on record with its 4 KB of path.
    flood = f"curl -s -Z --parallel-max 8 '{SITE}/hog/[1-{soak.size(short=200, full=5000)}]/"

    with neighbour.working():
        hog.output(f"curl -sSf {SITE}/hog/control")
        refusals = hog.output(flood + "-" * 4000 + "' | tail -c 400")

    assert f"audit quota of {quota} MiB" in refusals
    refused = hog.ask("true")
    assert (refused.status_code, "`audit.quota`" in refused.json()["message"]) == (409, True)
    assert on_record(stockade, hog, "audit")["limit"] == quota * MIB
    hog.http.delete(hog.path).raise_for_status()
    reached = sum(path.startswith("/hog/") for path in site.paths)
    assert 1 < reached <= len(stockade.audit(sandbox=hog.name, kind="http", verdict="allow"))
    stockade.cli("audit", "verify").ok()
    soak.report(f"log quota: refused at {quota} MiB, after {reached} requests, all on record")


@only_as("user")
def test_compression_bombs(stockade, server, site, neighbour, soak):
    hog = Box(server)
    expanded = soak.size(short=256, full=2048)
    hog.write("bomb", gzip.compress(bytes(MIB)) * expanded)
    hog.write("control", gzip.compress(b"{}"))
    whole, streamed = ["Content-Encoding: gzip"], ["Transfer-Encoding: chunked"]
    opaque = [*whole, *streamed, "Content-Type: application/octet-stream"]
    before = peak_memory(server)

    with neighbour.working():
        assert hog.post(MODEL, "control", *whole)[0] == 200
        assert hog.post(f"{SITE}/upload", "control", *opaque)[0] == 200
        status, body = hog.post(MODEL, "bomb", *whole)
        assert (status, f"larger than {32 * MIB} bytes" in body) == (403, True), body
        if soak.full:
            # It is scanned as it expands, for 32 MiB or more, which is slow in a debug build.
            hog.post(f"{SITE}/upload", "bomb", *opaque)
            stockade.wait_for_event(rule="body-too-large", path="/upload")

    stockade.wait_for_event(rule="body-too-large", sandbox=hog.name)
    assert len([request for request in site.requests if request.body]) == 2
    growth = (peak_memory(server) - before) // MIB
    assert growth < 128
    soak.report(f"compression: bombs of {expanded} MiB refused; the server grew by {growth} MiB")


@only_as("user")
def test_stalled_decoders_cannot_fill_the_servers_memory(stockade, server, site, neighbour):
    hog = Box(server)
    # A few hundred bytes that fill the largest window. The uploads never end.
    packer = brotli.Compressor(quality=2, lgwin=24)
    hog.write("bomb", packer.process(bytes(2 * MIB)) + packer.flush())
    flags = "-s -T . -H Expect: -H 'Content-Encoding: br' -H 'Content-Type: application/zip'"
    one = f"(cat bomb; sleep 50) | curl {flags} {SITE}/upload"

    with neighbour.working():
        hog.run(f"for n in $(seq 20); do {one} & done; wait", background=True)
        refusal = stockade.wait_for_event(sandbox=hog.name, rule="overloaded")

    assert "256 MiB" in refusal["detail"]["reason"]
    assert len(stockade.audit(rule="overloaded")) <= 4


@only_as("user")
def test_deeply_nested_json(stockade, server, site, neighbour, soak):
    screened, unscreened, key = Box(server, injection={"action": "block"}), Box(server), new_key()
    depth = soak.size(short=20_000, full=500_000)

    def send(hog, text, depth):
        hog.write(".env", f"API_KEY={key}\n".encode())
        messages = json.dumps([{"role": "user", "content": text}])
        hog.write("body", f'{{"messages":{messages},"x":{"[" * depth}{"]" * depth}}}'.encode())
        return hog.post(MODEL, "body", "Content-Type: application/json")

    with neighbour.working():
        assert send(screened, f"hello {key}", 100)[0] == 200
        assert send(unscreened, f"hello {key}", depth)[0] == 200
        status, refusal = send(screened, "hello", depth)
        to_the_api = server.http.post("/sandboxes", content='{"policy":' + "[" * depth)

    assert (status, "128 levels" in refusal) == (403, True)
    assert len([request for request in site.requests if request.body]) == 2
    assert not any(key in request for request in site.requests)
    assert (to_the_api.status_code, "recursion limit" in to_the_api.text) == (400, True)
    soak.report(f"nested JSON: {depth} levels get past no check")


def test_a_served_sandbox_has_limits_by_default(stockade, server, site):
    Box(server)

    limits = stockade.wait_for_event(rule="sandbox.start")["detail"]["limits"]
    values = {entry["limit"]: entry["value"] for entry in limits}
    assert values == {"memory": 2 << 30, "disk": 20 << 30, "processes": 4096}
    assert ("no cgroup" in server.process.stderr.text) != stockade.is_root
