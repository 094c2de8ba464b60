"""The wall clock jumps forwards and backwards under a running Stockade."""

import json
from datetime import datetime

import pytest

from harness import only_as, wait_until
from harness.clock import DAY
from harness.http import curl
from mocks.subscription import Subscription

pytestmark = only_as("user")

YEAR = 365 * DAY
JUMPS = [3600, 30 * DAY, 20 * YEAR, 0, -3600, -30 * DAY, -20 * YEAR, 0]


def test_https_works_and_the_log_keeps_its_order(stockade, internet, clock, soak):
    site = internet.origin("site.test")
    shell = stockade.shell("--allow=site.test", env=clock.env)
    jumps = JUMPS + [soak.random.randint(-20 * YEAR, 20 * YEAR) for _ in range(soak.size(0, 50))]

    for number, ahead in enumerate(jumps):
        clock.set(ahead)
        shell.do(clock.inside(f"curl -sSf https://site.test/{number}")).ok()
        if ahead == 20 * YEAR:
            # The control: a client that stayed in the present does check the dates.
            assert "not yet valid" in shell.do("curl -sS https://site.test/").failed().stdout
    shell.wait().ok()

    events = stockade.audit(kind="http")
    assert [event["path"] for event in events] == site.paths == [f"/{n}" for n in range(len(jumps))]
    times = [datetime.fromisoformat(event["time"]).timestamp() for event in events]
    assert [when - times[3] for when in times] == pytest.approx(jumps, abs=600)
    stockade.cli("audit", "verify").ok()
    soak.report(
        f"clock: {len(jumps)} jumps of up to 20 years in one sandbox; HTTPS worked after each"
    )


def test_an_origin_that_the_clock_makes_invalid_is_refused_until_it_is_right(
    stockade, internet, clock
):
    site = internet.origin(
        "site.test", tls=internet.tls("site.test", not_after=datetime(2100, 1, 1))
    )
    shell = stockade.shell("--allow=site.test", env=clock.env)

    clock.set(100 * YEAR)
    refusal = json.loads(shell.do("curl -sSk https://site.test/").ok().stdout)
    clock.set(0)

    assert ("expired" in refusal["reason"], site.requests) == (True, [])
    assert curl(shell, "https://site.test/").body == site.greeting


@pytest.mark.parametrize("ahead", [YEAR, -YEAR])
def test_timeouts_and_rates_pay_no_heed(stockade, serve, internet, clock, ahead):
    site = internet.origin("site.test")
    server = serve(env=clock.env)
    policy = stockade.policy("[scope]\ntarget = ['site.test']\nrate = '1/h'")
    shell = stockade.shell(policy, "--timeout=1h", env=clock.env)
    assert curl(shell, "http://site.test/").status == 200
    created = [server.http.post("/sandboxes", json={"timeout": seconds}) for seconds in (3600, 1)]
    long, short = (f"/sandboxes/{reply.json()['sandbox_id']}" for reply in created)
    brief = stockade.start("--timeout=1s", "--", "sleep", "600", env=clock.env)
    wait_until(lambda: len(stockade.audit(kind="command", rule="run")) == 2, "it to start")

    clock.set(ahead)

    assert brief.wait().status == 124
    wait_until(lambda: server.http.get(short).json()["end_reason"] == "timeout", "the timeout")
    assert server.http.post(f"{long}/commands", json={"cmd": "true"}).json()["exit_code"] == 0
    assert (curl(shell, "http://site.test/").status, len(site.requests)) == (429, 1)


def test_a_prune_on_a_clock_that_is_ahead_spares_what_runs(stockade, clock):
    stockade.sh("true", "--name=ended").ok()
    shell = stockade.shell("--name=running")

    clock.set(YEAR)
    stockade.cli("audit", "prune", "--before=30d", env=clock.env).ok()

    shell.wait().ok()
    assert {event["sandbox"] for event in stockade.audit()} == {"running", "@operator"}
    stockade.cli("audit", "verify").ok()


def test_a_login_that_was_refreshed_in_the_future_is_refreshed_again(stockade, internet, clock):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")
    subscription.store(stockade, seconds_left=3600)

    def refreshes_after_a_request(ahead: int) -> int:
        clock.set(ahead)
        call = 'curl -sSfk --oauth2-bearer "$CLAUDE_CODE_OAUTH_TOKEN" https://api.test/'
        stockade.sh(call, "--secret=CLAUDE_CODE_OAUTH_TOKEN@api.test", env=clock.env).ok()
        assert subscription.access in api.requests[-1]
        return subscription.refreshes

    assert [refreshes_after_a_request(ahead) for ahead in (0, YEAR, 0, 0)] == [0, 1, 2, 2]


def test_apply_takes_the_later_run_though_the_clock_went_back(stockade, clock):
    stockade.use_review()
    clock.set(DAY)
    stockade.sh("touch earlier", env=clock.env).ok()
    stockade.sh("touch later").ok()

    stockade.cli("apply").ok()

    assert [path.name for path in stockade.workspace.iterdir()] == ["later"]


def test_an_edit_that_seems_older_than_the_run_is_not_overwritten(stockade, clock):
    stockade.use_review()
    mine, other = stockade.write("mine", "old\n"), stockade.write("other", "old\n")
    # To Stockade, the file system's clock has gone back since the launch.
    clock.set(DAY)
    shell = stockade.shell(env=clock.env)
    shell.do("echo agent > mine; echo agent > other").ok()

    def is_watched() -> bool:
        stockade.write("probe", "")
        return any(stockade.state.glob("reviews/*/*/host-changes"))

    wait_until(is_watched, "the workspace to be watched")
    mine.write_text("user\n")
    shell.wait().ok()

    assert stockade.cli("apply").status == 1
    assert (mine.read_text(), other.read_text()) == ("user\n", "agent\n")
