"""Someone stops reading what Stockade sends, and later reads on."""

import itertools
import json
import os
import re
import time
from pathlib import Path

import httpx
import pytest

from harness import only_as, wait_until
from harness.http import curl
from harness.process import Output
from harness.server import events
from mocks import Reply

pytestmark = only_as("user")

# What a process may come to hold for a reader that has stalled.
MAX_GROWTH = 32 << 20
LONG_PATH = "a" * 4000


class Stalled:
    """A command whose standard output (1) or error (2) goes to a pipe that nobody reads yet."""

    def __init__(self, stockade, stream: int, *command, **options):
        os.mkfifo(path := stockade.folder / "stalled")
        stockade.own(path)
        script = f'exec "$@" {stream}> {path}'
        self.process = stockade.host_start("sh", "-c", script, "sh", *command, **options)
        self._pipe = os.open(path, os.O_RDONLY)

    def read_on(self) -> Output:
        return Output(self._pipe)


def memory(pid: int) -> int:
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def at_a_standstill(progress) -> int:
    """The value of `progress` once it has begun, and then stayed the same for a while."""
    seen = wait_until(progress, "a beginning")
    while True:
        time.sleep(0.5)
        if (earlier := seen) == (seen := progress()):
            return earlier


def test_standard_output_holds_up_only_its_writer(stockade, internet, soak):
    site, lines = internet.origin("site.test"), soak.size(500_000, 20_000_000)
    script = (
        f"curl -so /dev/null http://site.test/; seq {lines}; curl -so /dev/null http://site.test/"
    )
    run = Stalled(
        stockade, 1, *stockade.run_command("--name=box", "--allow=site.test", "sh", "-c", script)
    )
    at_a_standstill(lambda: len(site.requests))

    stockade.cli("exec", "box", "--", "curl", "-sSf", "http://site.test/meanwhile").ok()
    assert site.paths == ["/", "/meanwhile"]
    assert memory(run.process.pid) < MAX_GROWTH

    output = run.read_on()
    run.process.wait().ok()
    wait_until(lambda: output.closed, "the end")
    assert (output.text.count("\n"), output.text.endswith(f"\n{lines}\n")) == (lines, True)


@pytest.mark.parametrize(("ending", "status"), [("timeout", 124), ("kill", 137)])
def test_standard_output_holds_up_no_ending(stockade, ending, status):
    limit = "--timeout=1s" if ending == "timeout" else "--timeout=1h"
    run = Stalled(stockade, 1, *stockade.run_command("--name=box", limit, "--", "yes"))

    if ending == "kill":
        stockade.wait_for_event(rule="process.start")
        stockade.cli("kill", "box").ok()

    assert run.process.wait().status == status
    run.read_on()
    assert stockade.recorded(rule="sandbox.end")["detail"]["status"] == status


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_reply_waits_at_the_origin(stockade, internet, soak, version):
    site, sent, pieces = internet.origin("site.test"), [], soak.size(48, 512)

    def download():
        for _ in range(pieces):
            yield bytes(1 << 20)
            sent.append(1)

    site.handler = lambda request: Reply(download() if request.path == "/large" else "small")
    shell = stockade.shell("--allow=site.test")
    assert curl(shell, "https://site.test/").body == "small"
    before = memory(shell.pid)
    reader = f"curl -sS {version} https://site.test/large | (cat /tmp/go; wc -c) > /tmp/size"
    shell.do(f"mkfifo /tmp/go; {reader} &").ok()

    held = at_a_standstill(lambda: len(sent))

    growth = memory(shell.pid) - before
    assert (held < pieces, growth < MAX_GROWTH) == (True, True)
    assert curl(shell, "https://site.test/").body == "small"
    assert int(shell.do(": > /tmp/go; wait; cat /tmp/size").ok().stdout) == pieces << 20
    soak.report(
        f"stalled reply ({version[2:]}): the origin was held at {held} of {pieces} MiB, and "
        f"Stockade grew by {growth / 2**20:.1f} MiB"
    )


def test_audit_follow_holds_up_no_run_and_misses_nothing(stockade, internet, soak):
    site, count = internet.origin("site.test"), soak.size(60, 2500)
    follower = Stalled(stockade, 1, stockade.binary, "audit", "--follow", "--json", "--kind=http")

    flood = f"curl -sSf -o /dev/null 'http://site.test/{LONG_PATH}[1-{count}]'"
    stockade.sh(flood, "--allow=site.test").ok()

    # A reader that kept a transaction open would keep this from being emptied.
    assert (stockade.state / "audit.db-wal").stat().st_size <= 1 << 20
    output = follower.read_on()
    wait_until(lambda: output.text.count("\n") == count, "every event")
    assert [json.loads(line)["path"] for line in output.text.splitlines()] == site.paths


def test_event_streams_hold_up_nobody_and_miss_nothing(server, internet, soak):
    site, count = internet.origin("site.test"), soak.size(60, 2500)
    size = soak.size(16, 128) << 20
    created = server.http.post("/sandboxes", json={"network": {"allow_out": ["site.test"]}})
    box = f"/sandboxes/{created.json()['sandbox_id']}"
    writer = {"cmd": f"yes {LONG_PATH} | head -c {size}; touch written", "timeout": 0}
    flood = {
        "cmd": f"curl -sSf -o /dev/null 'http://site.test/{LONG_PATH}[1-{count}]'",
        "timeout": 0,
    }
    before = memory(server.process.pid)

    with (
        server.http.stream("GET", "/audit/stream?kind=http") as audit,
        server.http.stream("POST", f"{box}/commands/stream", json=writer) as output,
    ):
        assert server.http.post(f"{box}/commands", json=flood).json()["exit_code"] == 0
        assert server.http.post(f"{box}/commands", json={"cmd": "ls"}).json()["stdout"] == ""
        growth = memory(server.process.pid) - before

        heard = itertools.islice(events(audit.iter_lines()), count)
        assert [event["path"] for event in heard] == site.paths
        pieces = list(events(output.iter_lines()))
    assert sum(piece.get("data", "").count("a") for piece in pieces) == size - size // 4001
    assert growth < MAX_GROWTH
    soak.report(
        f"stalled event streams: {count} events and {size >> 20} MiB of output waited, and the "
        f"server grew by {growth / 2**20:.1f} MiB"
    )


def test_the_servers_log_drops_lines_and_says_how_many(stockade):
    command = [stockade.binary, "serve", "--listen=127.0.0.1:0", "--pool=0"]
    server = Stalled(stockade, 2, *command, env={"STOCKADE_API_KEY": "key"})
    url = json.loads(server.process.expect(r"\{.*\}\n")[0])["url"]
    # The method is logged, so these lines are long.
    method, count = "A" * 30_000, 100

    with httpx.Client(base_url=url, headers={"X-API-Key": "key"}, timeout=20, verify=False) as http:
        for _ in range(count):
            http.request(method, "/healthz")
        box = f"/sandboxes/{http.post('/sandboxes', json={'timeout': 1}).json()['sandbox_id']}"
        wait_until(lambda: http.get(box).json()["end_reason"] == "timeout", "the timeout")

        log = server.read_on()
        dropped = int(log.expect(r'"dropped":(\d+)')[1])
        http.get("/metrics").raise_for_status()
        log.expect("/metrics")

    assert 0 < count - log.text.count(method) <= dropped
    assert all(json.loads(line) for line in log.text.splitlines())
