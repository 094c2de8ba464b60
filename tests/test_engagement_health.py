"""The health monitor, seen from the example shop's own log."""

import base64
import hmac
import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from harness import only_as, wait_until
from harness.shop import Shop
from mocks.origin import Reply

PASSING = ["target-unhealthy", "site-unavailable", "rate-limited"]
LASTING = ["account-locked", "captcha-blocked", "waf-blocked", "auth-failed"]
# One request at a time, so none is under way when a reply causes a pause.
# Its second thread needs no network, and stops only if the processes are frozen.
WORKER = """
    import threading, time
    from kit import get, sign_in

    def beat():
        while not time.sleep(0.05):
            print("beat", flush=True)

    threading.Thread(target=beat).start()
    while not time.sleep(0.03):
        try:
            get("/products"), sign_in("alice", "wonderland")
        except OSError:
            pass
"""
TEAM = """
    [[agents]]
    name = "worker"
    command = ["python3", "worker.py"]
    [scope]
    target = ["shop.test"]
"""


@pytest.fixture
def shop(stockade):
    return Shop(stockade)


def seconds(event: dict) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


def states(stockade) -> dict[str, str]:
    return {row["name"]: row["state"] for row in json.loads(stockade.cli("ps", "--json").stdout)}


@pytest.mark.starts_first
@pytest.mark.parametrize(("stockade", "backend"), [("root", "host"), ("user", "vm")], indirect=True)
def test_each_reason_pauses_everything_and_work_goes_on_afterwards(
    stockade, backend, shop, internet
):
    hook, key = internet.origin("hook.test"), b"harmless-signing-key"
    hook.handler = lambda _: Reply(status=500 if len(hook.requests) == 1 else 200)
    stockade.env["HOOK_KEY"] = f"whsec_{base64.b64encode(key).decode()}"
    sandbox = 'isolation = "vm"\nemulate = true' if backend == "vm" else ""
    running = shop.engage(
        f"""
        {TEAM}
        [health]
        probes = ["http://shop.test/health"]
        interval = "150ms"
        timeout = "60s"
        failures = 1000
        cooldown = "100ms"
        webhook = {{ url = "https://hook.test/in", secret = "HOOK_KEY" }}
        [sandbox]
        {sandbox}
        """,
        worker=WORKER,
    )
    shop.wait_for(2, client="worker")

    for count, reason in enumerate([*PASSING, *LASTING, "operator"], 1):
        if reason == "operator":
            stockade.cli("pause", "team").ok()
        else:
            shop.set_fault(reason)
        running.stderr.expect(f"team is paused: {reason}")
        frozen = {"sandbox": "team-worker", "kind": "pause", "verdict": "flag"}
        wait_until(lambda: len(stockade.audit(**frozen)) == count, "the freeze")  # noqa: B023
        if reason not in PASSING:
            shop.set_fault("none")
        shop.wait_for(2, target="/health")
        before = len(shop.from_agents()), running.stdout.text

        # Well past the cool-down. The probes go on, and nothing else does.
        shop.wait_for(3, target="/health")
        assert states(stockade) == {"team": "paused", "team-worker": "paused"}
        if reason == "waf-blocked":
            assert "whole engagement" in stockade.cli("resume", "team-worker").stderr
            assert "whole engagement" in stockade.cli("exec", "team-worker", "true").stderr
        assert (len(shop.from_agents()), running.stdout.text) == before

        if reason in PASSING:
            shop.set_fault("none")
        else:
            stockade.cli("resume", "team").ok()
        running.stderr.expect(f"team is running again after {reason}")
        shop.wait_for(2, client="worker")
        wait_until(lambda: running.stdout.text != before[1], "a beat")  # noqa: B023

    stockade.cli("pause", "team").ok()
    stockade.cli("kill", "team").ok()
    assert running.wait().status == 1
    assert states(stockade) == {}
    start = stockade.recorded(rule="sandbox.start")
    assert start["detail"]["backend"] == ("vm" if backend == "vm" else "namespace")

    # The gate closed with the reply that caused each pause, before any freeze.
    pauses = stockade.audit(sandbox="team", kind="pause")[:14]
    for paused, resumed in zip(pauses[::2], pauses[1::2], strict=True):
        assert not [e for e in shop.from_agents() if seconds(paused) < e["time"] < seconds(resumed)]

    for request in hook.requests:
        signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode()
        signature = base64.b64encode(hmac.digest(key, signed + request.body, "sha256")).decode()
        assert request.headers["webhook-signature"] == f"v1,{signature}"
    refused, *told, last = (json.loads(request.body) for request in hook.requests)
    assert refused == told[0]
    assert [(message["type"], message["data"]["reason"]) for message in told[:14]] == [
        (f"engagement.{kind}", reason)
        for reason in [*PASSING, *LASTING]
        for kind in ("paused", "resumed")
    ]
    assert (last["type"], last["data"]["outcome"]) == ("engagement.ended", "killed")


@only_as("user")
def test_probes_alone_pause_every_agent_and_none_starts_meanwhile(stockade, shop):
    running = shop.engage(f"""
        {TEAM.replace('["python3", "worker.py"]', '"echo up; sleep 600"')}
        [[agents]]
        name = "idle"
        command = "echo up; sleep 600"
        [[agents]]
        name = "next"
        command = "curl -sSf -A next shop.test/products"
        after = "worker"
        [health]
        probes = ["http://shop.test/health"]
        interval = "100ms"
        timeout = "60s"
        cooldown = "100ms"
    """)
    running.expect(r"(?s)up.*up")

    shop.set_fault("site-unavailable")
    running.stderr.expect(r"paused: site-unavailable at shop.test \(3 probes in a row\)")
    stockade.cli("kill", "team-worker").ok()
    shop.wait_for(6, target="/health")
    assert states(stockade) == {"team": "paused", "team-idle": "paused"}

    shop.set_fault("none")
    running.expect("next . <title>Products")


@pytest.mark.starts_first
@only_as("user")
def test_outside_the_approved_hours_not_even_a_probe_arrives(stockade, shop):
    # A zone where it is about noon, so that no window crosses midnight.
    offset = 12 - datetime.now(UTC).hour
    now = datetime.now(timezone(timedelta(hours=offset))).replace(microsecond=0)
    closes, opens = now + timedelta(seconds=5), now + timedelta(seconds=13)
    running = shop.engage(
        f"""
        {TEAM}
        hours = ["06:00-{closes:%T}", "{opens:%T}-18:00"]
        timezone = "Etc/GMT{-offset:+}"
        [health]
        probes = ["http://shop.test/health"]
        interval = "500ms"
        timeout = "60s"
        """,
        worker=WORKER,
    )

    running.stderr.expect("team is paused: outside-hours")
    assert "nothing widens" in stockade.cli("resume", "team").failed().stderr
    running.stderr.expect("team is running again after outside-hours")
    shop.wait_for(2, client="worker")

    # A second is allowed for what was already on its way.
    assert not [e for e in shop.log() if closes.timestamp() + 1 < e["time"] < opens.timestamp()]


@only_as("user")
def test_a_name_that_never_answered_and_a_flag_that_is_off_pause_nothing(stockade, shop, internet):
    site = internet.origin("site.test")
    site.handler = lambda _: Reply.json({"user": "alice", "account_locked": False})
    running = shop.engage("""
        [scope]
        target = ["site.test", "*.site.test"]
        [[agents]]
        name = "worker"
        command = '''
            curl -s -d user=alice https://site.test/login
            curl -s "https://guess.site.test/[1-5]"
            echo; echo done; sleep 600
        '''
    """)
    running.expect("done")
    assert stockade.audit(kind="pause") == []

    site.handler = lambda _: Reply.json({"account_locked": True})
    login = ["curl", "-sd", "user=alice", "https://site.test/login"]
    stockade.host_start(stockade.binary, "exec", "team-worker", "--", *login)
    running.stderr.expect("team is paused: account-locked")
