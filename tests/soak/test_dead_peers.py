"""The resolver, an origin or a judge refuses or falls silent, and comes back."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from harness import only_as, wait_until
from harness.http import curl
from harness.injection import CHAT
from mocks import Reply
from mocks.http2 import Http2Origin
from mocks.internet import RESOLVER_ADDRESS
from mocks.sockets import TcpServer, UdpServer

pytestmark = only_as("user")

DEAD_RESOLVER = "192.0.2.252"
JUDGE = "{ url = 'https://judge.test/v1', model = 'j', timeout = '%s'%s }"


def say_nothing(connection) -> None:
    while connection.recv(1 << 16):
        pass


@contextmanager
def dead_resolver(machine, is_silent: bool):
    silent = UdpServer(DEAD_RESOLVER, 53, lambda _: None) if is_silent else None
    machine.replace_file("/etc/resolv.conf", f"nameserver {DEAD_RESOLVER}\n")
    try:
        yield
    finally:
        machine.replace_file("/etc/resolv.conf", f"nameserver {RESOLVER_ADDRESS}\n")
        if silent:
            silent.close()


def timed_refusal(shell, *arguments: str) -> tuple[dict, str]:
    began = time.monotonic()
    answer = curl(shell, *arguments)
    refusal = json.loads(answer.body) | {"status": answer.status}
    return refusal, f"{answer.status} {refusal['rule']} after {time.monotonic() - began:.1f} s"


def give_up_on(shell, url: str, once) -> None:
    shell.do(f"curl -sS {url} &").ok()
    wait_until(once, "the request to arrive")
    shell.do("kill $!; wait").ok()


@pytest.mark.parametrize("fault", ["refusing", "silent"])
def test_a_dead_resolver(stockade, internet, machine, soak, fault):
    site = internet.origin("site.test")
    patience = soak.size({"RES_OPTIONS": "timeout:1 attempts:1"}, {})
    shell = stockade.shell("--allow=site.test", env=patience)

    with dead_resolver(machine, fault == "silent"):
        refusal, outcome = timed_refusal(shell, "https://site.test/")

    assert (refusal["status"], "cannot resolve" in refusal["reason"]) == (502, True)
    assert curl(shell, "https://site.test/").body == site.greeting
    stockade.wait_for_event(rule=refusal["rule"])
    soak.report(f"{fault} resolver: {outcome}, then recovered")


def test_lookups_that_hang_take_none_of_the_servers_threads(serve, internet, machine, soak):
    site = internet.origin("site.test")
    server = serve(env={"RES_OPTIONS": "timeout:3 attempts:1"})
    pid, lookups = server.process.pid, 32
    network = {"network": {"allow_out": ["site.test"]}}
    created = [server.http.post("/sandboxes", json=network) for _ in range(soak.size(1, 20))]
    boxes = [f"/sandboxes/{reply.json()['sandbox_id']}/commands" for reply in created]

    def waiting() -> int:
        """Lookups, on threads that end with them."""
        names = subprocess.check_output(["ps", "-T", "-o", "comm=", str(pid)], text=True)
        return names.split().count("lookup")

    with dead_resolver(machine, is_silent=True):
        flood = f"curl -sZ --parallel-immediate 'http://site.test/[1-{lookups}]'"
        for box in boxes:
            server.http.post(box, json={"cmd": flood, "background": True}).raise_for_status()
        wait_until(lambda: waiting() >= lookups, "the lookups to hang")
        assert server.http.post(boxes[0], json={"cmd": "true"}).json()["exit_code"] == 0

    wait_until(lambda: not waiting(), "their threads to end")
    fetched = server.http.post(boxes[0], json={"cmd": "curl -sS http://site.test/"})
    assert fetched.json()["stdout"] == site.greeting


def test_a_dead_origin(stockade, internet, soak):
    address = internet.host("site.test")
    shell = stockade.shell("--allow=site.test")
    faults = {"refusing": None, "hanging up": lambda _: None}
    # This one takes the handshake's whole time limit.
    faults |= soak.size({}, {"silent": say_nothing})

    for fault, serve in faults.items():
        dead = serve and TcpServer(address, 443, serve)
        refusal, outcome = timed_refusal(shell, 'https://site.test/a"b%5Cc')
        if dead:
            dead.close()
        assert (refusal["status"], "site.test" in str(refusal)) == (502, True)

        site = internet.origin("site.test")
        assert curl(shell, "https://site.test/").body == site.greeting
        site.close()
        soak.report(f"{fault} origin: {outcome}, then recovered")


def test_an_origin_that_never_replies_is_let_go_with_its_client(stockade, internet):
    site, woken = internet.origin("site.test"), threading.Event()
    site.handler = lambda request: Reply("") if request.path != "/hang" or woken.wait() else None
    shell = stockade.shell("--allow=site.test")
    assert curl(shell, "https://site.test/").status == 200

    give_up_on(shell, "https://site.test/hang", once=lambda: "/hang" in site.paths)

    assert curl(shell, "https://site.test/").status == 200
    woken.set()
    wait_until(lambda: site.https.open_connections == 1, "the stuck connection to close")


def test_an_http2_connection_that_falls_silent_is_not_used_again(stockade, internet):
    site = internet.keep(Http2Origin(internet.host("site.test"), internet.tls("site.test")))
    shell = stockade.shell("--allow=site.test")
    for _ in range(2):
        assert curl(shell, "https://site.test/before").body == "/before"
    assert site.connections == 1

    site.silence_open_connections()
    # Longer than any frame that is left of the earlier requests.
    give_up_on(shell, f"https://site.test/{'a' * 200}", once=lambda: site.ignored_bytes > 100)

    assert curl(shell, "https://site.test/after").body == "/after"
    assert site.connections == 2


@pytest.mark.parametrize(
    ("table", "more", "verdict", "rule"),
    [
        ("injection", ", when = 'always'", "safe", "judge-unavailable"),
        ("guardian", "", "allow", "guardian-unavailable"),
    ],
    ids=["injection", "guardian"],
)
def test_a_dead_judge(stockade, internet, soak, table, more, verdict, rule):
    model, address = internet.origin("model.test"), internet.host("judge.test")
    site = internet.origin("site.test")
    model.handler = lambda _: Reply.json({"choices": []})
    allowed = "network.allow = ['model.test', 'site.test']"
    shell = stockade.shell(stockade.policy(f"{allowed}\n{table}.judge = {JUDGE % ('2s', more)}"))
    scripted = {"choices": [{"message": {"content": json.dumps({"verdict": verdict})}}]}

    for done, (fault, serve) in enumerate({"refusing": None, "silent": say_nothing}.items()):
        chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": fault}]})
        call = ["--json", chat, CHAT if table == "injection" else f"https://site.test/{fault}"]
        dead = serve and TcpServer(address, 443, serve)
        refusal, outcome = timed_refusal(shell, *call)
        if dead:
            dead.close()
        assert (refusal["status"], refusal["rule"]) == (503, rule)
        assert len(model.requests + site.requests) == done

        judge = internet.origin("judge.test")
        judge.handler = lambda _: Reply.json(scripted)
        assert curl(shell, *call).status == 200
        judge.close()
        soak.report(f"{fault} {table} judge (scripted, timeout 2 s): {outcome}, then recovered")
