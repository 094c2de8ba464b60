"""On a company network the gateway goes out through the host's HTTPS_PROXY."""

import pytest

from harness import DECOY, new_key
from harness.http import curl
from mocks.company_proxy import CompanyProxy

PASSWORD = "proxy-canary"


@pytest.fixture
def proxy(stockade, internet):
    """On a private address, as such proxies are, and asking for a login."""
    address = internet.host("proxy.test", "10.77.0.8")
    stockade.env["HTTPS_PROXY"] = f"http://me:{PASSWORD}@proxy.test:3128"
    return internet.keep(CompanyProxy(address, login=f"me:{PASSWORD}"))


def test_requests_go_through_the_proxy_and_still_get_their_key(stockade, internet, proxy):
    origin, key = internet.origin("api.test"), new_key()
    shell = stockade.shell("--secret=KEY@api.test", env={"KEY": key})

    assert curl(shell, "--oauth2-bearer", DECOY, "https://api.test/x").body == origin.greeting
    assert PASSWORD not in shell.do("env").ok().stdout
    shell.wait().ok()

    assert len(proxy.targets) == 1
    (request,) = origin.requests
    assert request.headers["Authorization"] == f"Bearer {key}"
    assert "Proxy-Authorization" not in request.headers
    stockade.recorded(kind="http", verdict="allow", host="api.test", path="/x")
    assert PASSWORD not in str(stockade.audit())


def test_a_name_that_only_the_proxy_can_resolve_works(stockade, internet, proxy):
    origin = internet.origin("outside.test")
    proxy.names["outside.test"] = internet.resolver.records.pop("outside.test")[0]

    result = stockade.sh("curl -sS https://outside.test/", "--allow=outside.test")

    assert result.ok().stdout == origin.greeting
    assert proxy.targets == ["outside.test:443"]


def test_the_proxy_is_no_way_round_the_policy(stockade, internet, proxy):
    denied, inner = internet.origin("denied.test"), internet.origin("inner.test", "10.77.0.5")
    shell = stockade.shell("--allow=inner.test")

    shell.do("curl -sS https://denied.test/").failed()
    shell.do(f"curl -sS --proxy me:{PASSWORD}@{proxy.address}:3128 https://denied.test/").failed()
    curl(shell, "https://inner.test/").refused()

    assert (proxy.targets, denied.connections, inner.connections) == ([], 0, 0)
    assert stockade.host("curl", "-sS", "https://denied.test/").stdout == denied.greeting
    assert proxy.targets == ["denied.test:443"]


def test_no_proxy_exempts_a_host(stockade, internet, proxy):
    origin = internet.origin("near.test")

    result = stockade.sh(
        "curl -sS https://near.test/", "--allow=near.test", env={"NO_PROXY": "near.test"}
    )

    assert result.ok().stdout == origin.greeting
    assert proxy.connections == 0


def test_a_wrong_login_is_reported_and_the_proxy_is_not_bypassed(stockade, internet, proxy):
    origin = internet.origin("site.test")
    wrong = {"HTTPS_PROXY": "http://me:wrong-canary@proxy.test:3128"}

    shell = stockade.shell("--allow=site.test", env=wrong)
    answer = curl(shell, "https://site.test/")

    assert answer.status == 502
    assert "407" in answer.body
    assert "wrong-canary" not in answer.body
    assert origin.connections == 0
    summary = shell.wait().stderr
    assert ("site.test:443 (upstream-proxy" in summary, "wrong-canary" in summary) == (True, False)
