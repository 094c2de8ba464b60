"""The state folder's file system fills up, and is then given room again."""

import json
from contextlib import contextmanager, suppress

import pytest
from declaw import VaultClient, VaultScope

from harness import DECOY, new_key, only_as, wait_until
from harness.aftermath import WORKING_FOLDERS
from harness.http import curl
from mocks.subscription import Subscription

pytestmark = only_as("user")

PAGE = 4096


@pytest.fixture(autouse=True)
def _small_state(stockade, machine):
    with machine.small_disk(stockade.mkdir(stockade.state), "24m"):
        yield


@contextmanager
def full(stockade, room: int = 0):
    filler = stockade.state / "filler"
    with filler.open("wb", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        file.truncate(file.tell() - room)
    yield
    filler.unlink()


def names_the_cause(text: str) -> bool:
    return "space" in text


def leftovers(stockade) -> list:
    patterns = ["*.new", *(f"{name}/*" for name in WORKING_FOLDERS)]
    return [path for pattern in patterns for path in stockade.state.glob(pattern)]


def test_a_running_sandbox_is_refused_and_carries_on_afterwards(stockade, internet, soak):
    site = internet.origin("site.test")
    shell = stockade.shell("--name=box", "--allow=site.test")
    rounds = soak.size(1, 20)

    for number in range(rounds):
        with full(stockade):
            # The write-ahead log is written over in place, so it may have room for a while.
            answer = wait_until(
                lambda: (a := curl(shell, "https://site.test/full")).status != 200 and a,
                "a refusal",
            )
            heard = len(site.requests)
            assert curl(shell, "https://site.test/full").status == 503
            assert len(site.requests) == heard
        assert (answer.status, answer.headers["x-stockade-rule"]) == (503, "audit-unavailable")
        assert names_the_cause(answer.body), answer
        assert curl(shell, f"https://site.test/{number}").body == site.greeting
    shell.wait().ok()

    assert [event["path"] for event in stockade.audit(kind="http", verdict="allow")] == site.paths
    assert len(stockade.audit(rule="audit.unrecorded")) >= rounds
    stockade.cli("audit", "verify").ok()
    soak.report(f"full disk: {rounds} times under one sandbox; refused with 503, then recovered")


@pytest.mark.parametrize("is_first_use", [True, False])
def test_commands_work_or_name_the_cause_with_any_amount_of_room(
    stockade, internet, soak, is_first_use
):
    stockade.use_review()
    site, outcomes = internet.origin("site.test"), []
    rooms = [0, *soak.random.sample(range(1, 60), soak.size(1, 25)), 2000]

    for number, pages in enumerate(rooms):
        if is_first_use:
            stockade.host("find", stockade.state, "-mindepth", "1", "-delete").ok()
        else:
            stockade.sh("true").ok()
        name, key = f"KEY_{number}", new_key()
        with full(stockade, pages * PAGE):
            stored = stockade.cli("secret", "set", name, input=key)
            ran = stockade.sh(f"echo work > file-{number}")
        for result in (stored, ran):
            assert result.status == 0 or names_the_cause(result.stderr), (pages, result)
            outcomes.append(result.status == 0)

        if stored.status:
            stockade.cli("secret", "set", name, input=key).ok()
        stockade.cli("apply")
        assert ran.status or (stockade.workspace / f"file-{number}").read_text() == "work\n"
        call = ["curl", "-sSf", "--oauth2-bearer", DECOY, "https://site.test/"]
        stockade.run(f"--secret={name}@site.test", "--", *call).ok()
        assert key in site.requests[-1]
        stockade.cli("audit", "verify").ok()
        assert leftovers(stockade) == []

    assert (outcomes[:2], outcomes[-2:]) == ([False, False], [True, True])
    soak.report(
        f"full disk, {'new' if is_first_use else 'used'} state folder: {len(outcomes)} commands, "
        f"{outcomes.count(False)} refused with the cause"
    )


def test_changes_outlast_an_exit_on_a_full_disk(stockade):
    stockade.use_review()
    shell = stockade.shell()
    shell.do("echo work > file").ok()

    with full(stockade):
        assert "No space" in shell.do("cp /etc/passwd more").failed().stdout
        ended = shell.wait()
    assert (ended.status, names_the_cause(ended.stderr)) == (125, True)

    stockade.cli("apply").ok()
    assert (stockade.workspace / "file").read_text() == "work\n"
    stockade.cli("audit", "verify").ok()


def test_the_operator_can_still_look_pause_and_kill(stockade):
    shell = stockade.shell("--name=box")

    with full(stockade):
        assert "box" in stockade.cli("ps").ok().stdout
        stockade.cli("pause", "box").ok()
        stockade.cli("kill", "box").ok()
        assert shell.wait().status == 137
        stockade.recorded(sandbox="box", rule="run")
        stockade.cli("audit", "verify").ok()


def test_an_apply_that_fills_the_workspace_can_be_finished(stockade, machine):
    stockade.use_review()
    with machine.small_disk(stockade.workspace, "1m"):
        file, ballast = stockade.write("file", "old"), stockade.write("ballast", bytes(800_000))
        stockade.sh("head -c 500000 /dev/zero > file").ok()

        refused = stockade.cli("apply")

        assert (refused.status, names_the_cause(refused.stderr)) == (1, True)
        assert (file.read_text(), len(list(stockade.workspace.iterdir()))) == ("old", 2)
        ballast.unlink()
        stockade.cli("apply").ok()
        assert file.read_bytes() == bytes(500_000)


def test_a_prune_makes_room_on_a_disk_that_the_log_has_filled(stockade, internet, soak):
    internet.origin("site.test")
    shell = stockade.shell("--allow=site.test")
    shell.do("curl -sSfZ 'http://site.test/[1-300]'").ok()

    with full(stockade, soak.size(1, 12) << 20):
        shell.do(f"curl -sSf --fail-early 'http://site.test/{'a' * 4000}[1-99999]'").failed()
        shell.wait()
        assert names_the_cause(stockade.sh("true").stderr)
        stockade.cli("audit", "prune", "--before=30d").ok()
        assert (stockade.state / "audit.reserve").exists()

        stockade.cli("audit", "prune", "--before=now").ok()

        stockade.sh("curl -sSf http://site.test/", "--allow=site.test").ok()
        stockade.cli("audit", "verify").ok()


def test_a_refreshed_login_is_kept_until_it_can_be_stored(stockade, internet):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")
    subscription.store(stockade)
    subscription.may_answer.clear()
    bind = "--secret=CLAUDE_CODE_OAUTH_TOKEN@api.test"
    call = 'curl -sS --oauth2-bearer "$CLAUDE_CODE_OAUTH_TOKEN" https://api.test/'
    agent = stockade.start(bind, "--", "sh", "-c", f"{call}; read _; {call}")
    wait_until(lambda: subscription.refreshes, "the refresh to begin")

    with full(stockade):
        subscription.may_answer.set()
        assert names_the_cause(agent.expect(r"\{.*\}")[0])

    assert api.greeting in agent.wait("\n").stdout
    stockade.sh(call, bind).ok()
    assert (subscription.access in api.requests[-1], len(subscription.origin.requests)) == (True, 1)


def test_a_server_refuses_work_still_kills_and_recovers(stockade, server, internet):
    site = internet.origin("site.test")

    def create():
        return server.http.post("/sandboxes", json={"network": {"allow_out": ["site.test"]}})

    def run(sandbox: str):
        work = {"cmd": "curl -sSf https://site.test/"}
        return server.http.post(f"/sandboxes/{sandbox}/commands", json=work)

    kept, doomed = (create().json()["sandbox_id"] for _ in range(2))
    with VaultClient() as vault:
        secret = vault.create_secret(new_key(), name="site", scopes=[VaultScope("site.test")])
    team = server.http.get("/teams").json()["teams"][0]["team_id"]
    rotate = f"/teams/{team}/vault/secrets/{secret.secret_id}/rotate"

    with full(stockade):
        refusals = [create(), run(kept), server.http.post(rotate, json={"value": new_key()})]
        refusals.append(server.http.post("/accounts/team/api-keys", json={}))
        assert server.http.delete(f"/sandboxes/{doomed}").json() == {"killed": True}
        listed = server.http.get("/sandboxes").json()["sandboxes"]

    for refusal in refusals:
        assert (refusal.status_code, names_the_cause(refusal.text)) == (503, True), refusal.text
    assert ([info["sandbox_id"] for info in listed], site.requests) == ([kept], [])
    assert run(kept).json()["stdout"] == site.greeting
    assert run(create().json()["sandbox_id"]).json()["stdout"] == site.greeting
    server.http.post(rotate, json={"value": new_key()}).raise_for_status()
    ended = server.http.get("/sandboxes?state=killed").json()["sandboxes"]
    assert [info["sandbox_id"] for info in ended] == [doomed]
    server.stop().ok()
    assert json.loads(stockade.cli("audit", "verify", "--json").ok().stdout)["ok"]
    assert leftovers(stockade) == []
