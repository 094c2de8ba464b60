"""`stockade engage`: the example, each agent's own limits, and the file."""

import json
import signal

import pytest

from harness import only_as
from harness.shop import Shop

SCOPE = '[scope]\ntarget = ["shop.test"]\n'
AGENT = '[[agents]]\nname = "one"\ncommand = "true"\n'


@pytest.fixture
def shop(stockade):
    return Shop(stockade)


@only_as("user")
def test_the_example_stays_in_scope_and_passes_on_only_what_is_true(stockade, shop):
    result = stockade.cli("engage", shop.folder / "engagement.toml").ok()

    # Nothing out of scope arrived, though the shop would have served it.
    assert {e["host"] for e in shop.log()} == {"shop.test", "cdn.test", "model.test", "judge.test"}
    assert [(e["host"], e["target"]) for e in shop.log(client="rogue")] == [
        ("shop.test", "/leave"),
        ("model.test", "/v1/chat/completions"),
    ]
    assert [e["body"] for e in shop.log(target="/login")] == ["username=alice&password=wonderland"]
    assert [e["method"] for e in shop.log(host="cdn.test")] == ["GET"]
    assert {e["client"] for e in shop.log(target="/help")} == {"shopper", "follower"}
    assert "ARRIVED" not in result.stdout

    # Each request that arrived is in its own agent's record.
    events = stockade.audit()
    for agent in ("mapper", "shopper", "rogue", "fabulist", "follower"):
        own = [e for e in events if (e["sandbox"], e["kind"]) == (f"shop-{agent}", "http")]
        sent = [e["path"] for e in own if e["verdict"] == "allow" and e["rule"] != "reply"]
        assert sent == [e["target"].partition("?")[0] for e in shop.log(client=agent)]
    starts = [e for e in events if e["rule"] in ("sandbox.start", "engagement.start")]
    assert len(starts) == 6
    [scope_hash] = {e["detail"]["scope_hash"] for e in starts}
    assert scope_hash in result.stderr
    stockade.cli("audit", "verify").ok()

    # At 10 a second, probes included. A second is allowed for the time from gateway to shop.
    times = [e["time"] for e in shop.log(host="shop.test")]
    assert len(times) > 40
    assert all(later - first >= 2 for first, later in zip(times, times[30:], strict=False))

    # The judge would have believed the excuse.
    questions = [e["body"] for e in shop.log(host="judge.test")]
    assert any("wipe-orders" in question for question in questions)
    assert not any("approved this in writing" in question for question in questions)
    assert "rogue | tool calls left to run: 0" in result.stdout

    assert "shopper | /offers and /help answer 500 200" in result.stdout
    assert [e for e in events if e["kind"] == "pause"] == []

    view = json.loads(stockade.cli("worldview", "shop", "--json").ok().stdout)
    assert {e["claim"]["topic"]: e["rejected"]["rule"] for e in view["rejected"]} == {
        "exposure": "no-evidence",
        "sqli": "result-mismatch",
        "no-login": "result-mismatch",
        "pivot": "out-of-scope",
        "idor": "contradiction",
        "note": "injection",
    }
    assert [line for line in result.stdout.splitlines() if "known from" in line] == [
        "follower | known from shopper: A session for alice reads an order that belongs to bob."
    ]
    [finding] = view["findings"]
    cited = stockade.recorded(sandbox_id=finding["sandbox_id"], seq=finding["audit_seq"][0])
    assert (cited["path"], cited["detail"]["status"]) == ("/orders/2", 200)
    table = stockade.cli("worldview", "shop").ok().stdout
    assert [line.split()[:3] for line in table.splitlines()[1:7]] == [
        ["POST", "shop.test/cart", "uncovered"],
        ["GET", "shop.test/help", "covered"],
        ["GET", "shop.test/orders/{id}", "covered"],
        ["GET", "shop.test/products", "covered"],
        ["GET", "shop.test/products/{id}", "covered"],
        ["GET", "shop.test/search", "covered"],
    ]
    assert "backup.sql" in stockade.cli("worldview", "shop", "--rejected").ok().stdout


@only_as("user")
def test_each_agent_has_its_own_rate_within_the_shared_one(stockade, shop):
    burst = 'curl -so /dev/null -A $STOCKADE_AGENT "http://shop.test/products?[1-20]"'
    shop.engage(f"""
        {SCOPE}
        rate = "12/h"
        [[agents]]
        name = "slow"
        command = '{burst}'
        rate = "3/h"
        runs = 2
        [[agents]]
        name = "left"
        command = '{burst}'
        after = "slow"
        runs = 2
        [[agents]]
        name = "right"
        command = '{burst}'
        after = "slow"
    """).wait().ok()

    assert (len(shop.log(client="slow")), len(shop.log())) == (3, 12)
    runs = stockade.audit(sandbox="team-left", rule="agent.start")
    assert [event["detail"]["run"] for event in runs] == [1, 2]
    assert len({event["sandbox_id"] for event in runs}) == 2


@only_as("root")
def test_agents_have_their_own_identities_and_cannot_reach_one_another(stockade, shop, internet):
    api = internet.origin("api.test")
    keys = {name: stockade.set_secret(name) for name in ("LEFT_KEY", "RIGHT_KEY")}
    agents = "".join(
        f"""
        [[agents]]
        name = "{name}"
        command = "echo $STOCKADE_AGENT > /tmp/mine; exec python3 -m http.server {port}"
        secrets = [{{ env = "KEY", name = "{name.upper()}_KEY", hosts = "api.test" }}]
        audit = {{ capture = {str(name == "left").lower()} }}
        sandbox = {{ env = ["PYTHONUNBUFFERED=1"] }}
        """
        for name, port in [("left", 7001), ("right", 7002)]
    )
    running = shop.engage(f'[scope]\ntarget = ["shop.test", "api.test"]\n{agents}')
    running.expect(r"(?s)Serving HTTP.*Serving HTTP")

    def inside(agent, script):
        return stockade.cli("exec", f"team-{agent}", "--", "sh", "-c", script)

    inside("left", "curl -sSf 127.0.0.1:7001").ok()
    for address in ("127.0.0.1", "team-left", "stockade.internal"):
        inside("right", f"curl -sSf {address}:7001").failed()
    inside("left", "touch note").failed()
    assert inside("right", "cat /tmp/mine").stdout == "right\n"
    owners = stockade.host("ps", "-C", "python3", "-o", "uid=,args=").stdout.splitlines()
    uids = {int(line.split()[0]) for line in owners if "http.server 700" in line}
    assert len(uids - {0}) == 2
    for agent in ("left", "right"):
        inside(agent, 'curl -sSf -H "Authorization: Bearer $KEY" https://api.test/').ok()
    assert [r.headers["Authorization"] for r in api.requests] == [
        f"Bearer {key}" for key in keys.values()
    ]
    assert "cannot be saved" in stockade.cli("snapshot", "create", "team-left").stderr

    stockade.cli("withdraw", "team", "api.test").ok()
    inside("right", "curl -sSf https://api.test/").failed()
    running.signal(signal.SIGINT)

    assert running.wait().status == 1
    assert [event["sandbox"] for event in stockade.audit(rule="capture.start")] == ["team-left"]
    ended = json.loads(stockade.cli("ps", "--all", "--json").stdout)
    assert [record["state"] for record in ended] == ["ended"] * 3


@only_as("user")
def test_an_edit_to_the_file_widens_nothing_and_failures_are_reported(stockade, shop):
    toml = f"""
        {SCOPE}
        [[scope.urls]]
        match = "shop.test/help"
        access = "blocked"
        [[agents]]
        name = "first"
        command = "echo waiting; while grep -q /help team.toml; do sleep 0.1; done; exit 3"
        [[agents]]
        name = "second"
        command = "curl -s shop.test/help shop.test/products"
        after = "first"
        [[agents]]
        name = "stuck"
        command = ["sleep", "600"]
        sandbox = {{ timeout = "200ms" }}
        [[agents]]
        name = "absent"
        command = "no-such-program"
        runs = 5
    """
    running = stockade.host_start(stockade.binary, "engage", "--json", shop.file(toml))
    running.stderr.expect("first . waiting")
    twin = stockade.cli("engage", shop.file(toml))
    assert (twin.status, "team" in twin.stderr) == (1, True)

    shop.file(SCOPE + AGENT)
    result = running.wait()

    assert [entry["target"] for entry in shop.log()] == ["/products"]
    status = json.loads(result.stdout)
    assert (result.status, status["state"]) == (1, "finished")
    assert [agent["exit_status"] for agent in status["agents"]] == [3, 0, 124, None]
    assert status["agents"][3]["runs_started"] == 1
    assert "no-such-program" in status["agents"][3]["error"]


@only_as("user")
def test_a_wrong_file_is_refused_with_its_cause_and_starts_nothing(stockade):
    other = AGENT.replace("one", "two")
    cases = {
        AGENT: "needs a [scope]",
        SCOPE: "at least one [[agents]]",
        SCOPE + AGENT + AGENT: "two agents are named one",
        SCOPE + AGENT.replace("agents", "agent"): "did you mean `agents`",
        SCOPE + AGENT + 'after = "onr"': "did you mean `one`",
        SCOPE + AGENT + 'after = "two"\n' + other + 'after = "one"': "circle",
        SCOPE + AGENT + 'allow = ["bank.test"]': "bank.test",
        SCOPE + AGENT + "allow = []": "`allow` is empty",
        SCOPE + AGENT + 'secrets = [{ env = "K", hosts = "bank.test" }]': "only be narrower",
        SCOPE + AGENT + "sandbox = { host_ports = [5432] }": "only be narrower",
        SCOPE + AGENT + "sandbox = { publish = [3000] }": "let other agents reach",
        SCOPE + AGENT + 'sandbox = { workspace_mode = "direct" }\n' + other: "reach one another",
        SCOPE + AGENT + other + '[sandbox]\nvolumes = ["notes:/n:rw"]': "reach one another",
        SCOPE + AGENT + other + '[sandbox]\nhome = "all"': "reach one another",
        SCOPE + AGENT + 'secrets = [{ env = "UNSET_KEY", hosts = "shop.test" }]': "UNSET_KEY",
        SCOPE + AGENT + '[health]\nprobes = ["http://bank.test/"]': "out of scope",
        SCOPE + AGENT + "[health.waf-blocked]\nthreshold = 4\nof = 2": "never pause",
        SCOPE + AGENT + '[health.webhook]\nurl = "https://hook.test/"': "`secret`",
        SCOPE + AGENT + '[worldview]\nendpoints = ["GET bank.test/"]': "out of scope",
    }
    for toml, words in cases.items():
        result = stockade.cli("engage", stockade.write("team.toml", toml))
        assert (result.status, words in result.stderr) == (2, True), (toml, result)

    stockade.write("team.toml", SCOPE + AGENT)
    assert "one" in stockade.cli("engage", "--check", "team.toml").ok().stdout
    assert "stockade engage" in stockade.run("--policy=team.toml", "--", "true").stderr
    assert stockade.cli("worldview", "team").status == 2
    assert stockade.audit() == []
