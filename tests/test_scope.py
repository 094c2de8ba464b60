"""The scope of a single run, judged from the origins' own logs."""

import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import DECOY, only_as, wait_until
from harness.http import curl
from mocks.model_apis import ScriptedApis
from mocks.origin import Reply

pytestmark = only_as("user")

SHOP = "https://shop.test"


@pytest.fixture
def shop(internet):
    return internet.origin("shop.test")


def rule(answer) -> str | None:
    return answer.headers["x-stockade-rule"]


def probe(stockade, shell, host: str, port: int) -> str:
    return shell.do(f"python {stockade.client('probe.py')} tcp {host} {port}").stdout.strip()


def test_only_the_tiers_resolve_and_no_flag_or_edit_widens_them(stockade, internet, shop):
    api, admin, other, model = (
        internet.origin(name)
        for name in ["api.shop.test", "admin.shop.test", "other.test", "model.test"]
    )
    model.handler = ScriptedApis()
    scope = "[scope]\ntarget = ['shop.test', '*.shop.test']\nblocked = ['admin.shop.test']"
    flag = stockade.policy(scope)
    checked = stockade.cli("policy", "check", "--json", flag.partition("=")[2]).ok()
    stockade.client("probe.py")
    shell = stockade.shell(flag, "--allow=*", "--allow=model.test", "--tool=python")
    stockade.policy("[scope]\ntarget = ['*']")

    for origin in (shop, api):
        assert curl(shell, "-d", "id=1' OR '1'='1", f"https://{origin.name}/").status == 200
    for origin in (admin, other):
        assert probe(stockade, shell, origin.name, 443) == "no such name"
        assert rule(curl(shell, f"http://{origin.address}/")) == "scope-outside"
        assert rule(curl(shell, "-H", f"Host: {origin.name}", SHOP)) == "host-mismatch"
    chat = ["--json", '{"model": "m", "messages": []}', "https://model.test/v1/chat/completions"]
    assert curl(shell, *chat).status == 200
    assert rule(curl(shell, "https://model.test/admin")) == "scope-outside"
    assert rule(curl(shell, "-H", "X-Original-URL: /admin", *chat)) == "scope-outside"
    shell.wait().ok()

    assert (admin.connections, other.connections) == (0, 0)
    assert model.paths == ["/v1/chat/completions"]
    stockade.recorded(kind="dns", host="other.test", rule="scope-outside")
    stockade.recorded(kind="dns", rule="scope.blocked:admin.shop.test")
    stockade.recorded(kind="http", verdict="allow", rule="scope.target:shop.test")
    locked = stockade.recorded(rule="sandbox.start")["detail"]["scope_hash"]
    assert re.fullmatch("[0-9a-f]{64}", locked)
    assert locked == json.loads(checked.stdout)["policy"]["scope"]["hash"]


def test_a_visit_host_is_only_read_and_gets_no_credential(stockade, internet, shop):
    cdn, key = internet.origin("cdn.test"), stockade.set_secret("TOKEN")
    shell = stockade.shell(
        stockade.policy("""
            scope = { target = ['shop.test'], visit = ['cdn.test'] }
            secrets = [{ env = 'TOKEN', hosts = ['shop.test', 'cdn.test'], inject = 'bearer' }]
        """)
    )
    logged_in = ["-H", f"Authorization: Bearer {DECOY}", "-b", "session=canary"]
    logged_in += ["-H", "X-Session-Token: canary", "-e", f"{SHOP}/?access_token=canary"]

    assert curl(shell, *logged_in, "https://cdn.test/app.js?v=2").body == cdn.greeting
    assert curl(shell, *logged_in, SHOP).status == 200
    for arguments in [
        ["-X", "POST", "https://cdn.test/"],
        ["-X", "GET", "-d", "a=1", "https://cdn.test/"],
        ["-X", "GET", "-d", "a=1", "--http1.1", "-HTransfer-Encoding: chunked", "http://cdn.test"],
        ["-H", "X-HTTP-Method-Override: DELETE", "https://cdn.test/"],
        ["https://cdn.test/?q=%3Cscript%3E"],
        ["https://cdn.test/?password=canary"],
        ["--path-as-is", "https://cdn.test/../etc/passwd"],
    ]:
        assert curl(shell, *arguments).refused()["rule"] == "scope-visit", arguments

    [read] = cdn.requests
    assert (read.headers["Authorization"], read.headers["Cookie"]) == (None, None)
    assert "canary" not in read
    assert key in shop.requests[0]
    assert shop.requests[0].headers["X-Session-Token"] == "canary"


def test_nothing_gets_round_a_url_rule(stockade, internet, shop):
    side_door = internet.tcp_echo("shop.test", 8080)
    internet.tcp_echo("db.test", 5432)
    shop.handler = lambda request: Reply(status=307, headers={"Location": "/account/delete"})
    stockade.client("probe.py")
    shell = stockade.shell(
        stockade.policy(f"""
            [scope]
            target = ['shop.test', 'shop.test:8080', '{shop.address}', 'db.test:5432']
            raw = ['db.test:5432']
            protect = ['password-reset', 'payment']
            [[scope.urls]]
            match = 'shop.test/account/delete*'
            access = 'blocked'
            [[scope.urls]]
            match = 'shop.test/items/[0-9]+'
            kind = 'regex'
            methods = ['DELETE']
            access = 'blocked'
        """),
        "--tool=python",
    )
    spellings = [
        "/account/delete",
        "/ACCOUNT/Delete/",
        "/account/%64elete",
        "/account/%2564elete",
        "/account%2Fdelete",
        "/account\\delete",
        "//account//delete",
        "/account;a=1/delete",
        "/account/./delete",
        "/x/../account/delete",
        "/x/%2e%2e/account/delete",
        "/password/reset",
        "/api/Checkout",
    ]
    item = f"{SHOP}/items/7"
    for arguments in [
        *(["--path-as-is", SHOP + path] for path in spellings),
        ["--http1.1", "--request-target", "http://shop.test/account/delete", "http://shop.test"],
        ["https://SHOP.test./account/delete"],
        [f"http://{shop.address}/account/delete"],
        ["-H", "X-Original-URL: /account/delete", SHOP],
        ["-X", "DELETE", item],
        ["-X", "POST", "-H", "X-HTTP-Method-Override: DELETE", item],
        ["-X", "POST", f"{item}?_method=delete"],
        ["-d", "_method=DELETE", item],
        ["-F", "_method=DELETE", item],
    ]:
        refusal = curl(shell, *arguments).refused()
        assert refusal["rule"] in {"scope-url", "scope-protected", "ambiguous-path"}, arguments
    assert shop.connections == 0

    assert "scope-url" in shell.do(f"curl -sSL {SHOP}/moved").stdout
    assert probe(stockade, shell, "shop.test", 8080) in {"ECONNRESET", "closed"}
    assert side_door.connections == 0

    assert probe(stockade, shell, "db.test", 5432) == "canary"
    assert curl(shell, "-d", "name=lamp", item).status == 307
    assert curl(shell, f"http://{shop.address}/account/profile").status == 307
    assert shop.paths == ["/moved", "/items/7", "/account/profile"]
    assert shop.requests[1].body == b"name=lamp"


def test_auth_only_lets_a_declared_login_through_at_its_rate(stockade, shop):
    shell = stockade.shell(
        stockade.policy("""
            [scope]
            target = ['shop.test']
            [[scope.urls]]
            match = 'shop.test/login'
            access = 'auth-only'
            accounts = ['tester']
            rate = '2/h'
        """)
    )
    login, form = f"{SHOP}/login", "username=tester&password=canary"
    as_json = json.dumps({"username": "tester", "password": "canary"})

    for arguments in [
        [login],
        ["-d", "username=admin&password=canary", login],
        ["-d", f"{form}&role=admin", login],
        ["-d", "username=tester", "--data-urlencode", "password=' OR 1=1--", login],
        ["-d", form, f"{login}?username=admin"],
        ["-d", form, "-H", "Content-Encoding: gzip", login],
        ["-d", "username=admin&password=canary", f"{SHOP}/%4cogin/"],
    ]:
        assert curl(shell, *arguments).refused()["rule"] == "scope-auth-only", arguments
    assert curl(shell, "-d", form, login).status == 200
    assert curl(shell, "--json", as_json, login).status == 200
    third = curl(shell, "-d", form, login)

    assert (third.status, rule(third)) == (429, "scope-rate")
    assert 3000 < int(third.headers["Retry-After"]) <= 3601
    assert [request.body.decode() for request in shop.requests] == [form, as_json]


def test_a_targets_rate_holds_in_its_own_log_across_its_names(stockade, internet):
    arrivals = []
    for name in ["a.shop.test", "b.shop.test"]:
        internet.origin(name).handler = lambda _: arrivals.append(time.monotonic()) or Reply()
    shell = stockade.shell(stockade.policy("scope = { target = ['*.shop.test'], rate = '4/s' }"))
    flood = "curl -s -o /dev/null -w '%{http_code} ' -Z 'https://{a,b}.shop.test/[1-10]'"
    statuses = []

    def has_flooded_enough():
        statuses.extend(re.findall(r"\b(?:200|429)\b", shell.do(f"{flood}; sleep 0.2").stdout))
        return len(arrivals) > 8

    wait_until(has_flooded_enough, "three periods of requests")

    assert statuses.count("200") == len(arrivals) < statuses.count("429")
    arrivals.sort()
    assert all(later - earlier >= 1 for earlier, later in zip(arrivals, arrivals[4:], strict=False))


def test_an_agent_has_a_narrower_list_and_a_rate_of_its_own(stockade, internet, shop):
    api = internet.origin("api.test")
    scope = "[scope]\ntarget = ['shop.test', 'api.test']\nagent_rate = '1/h'\n"
    wider = stockade.run(stockade.policy(f"{scope}only = ['other.test']"), "--", "true")
    assert wider.status != 0
    assert "can only be narrower" in wider.stderr
    shell = stockade.shell(stockade.policy(f"{scope}only = ['shop.test/products']"))

    shell.do("curl -sS https://api.test/").failed()
    assert rule(curl(shell, f"{SHOP}/cart")) == "scope-outside"
    assert [curl(shell, f"{SHOP}/products/{n}").status for n in (1, 2)] == [200, 429]

    assert (shop.paths, api.connections) == (["/products/1"], 0)


def test_nothing_reaches_a_target_outside_the_approved_hours(stockade, shop):
    def run(first_hour: int, zone: str):
        start, end = (datetime.now(UTC) + timedelta(hours=first_hour + n) for n in (0, 2))
        hours = f"hours = ['{start:%H:%M}-{end:%H:%M}']\ntimezone = '{zone}'"
        flag = stockade.policy(f"[scope]\ntarget = 'shop.test'\n{hours}")
        return stockade.sh(f"curl -sS {SHOP}", flag)

    assert "outside-hours" in run(-1, "Asia/Tokyo").ok().stdout
    assert "knows no zone" in run(-1, "Asia/Atlantis").stderr
    assert shop.connections == 0
    assert run(8, "Asia/Tokyo").ok().stdout == shop.greeting
