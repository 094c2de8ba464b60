"""An entry with a path opens that prefix and nothing beside it."""

import pytest

from harness.http import curl

ALLOW = "--allow=site.test/public"
ODD_BUT_INSIDE = ["/public", "/public/", "/public//a", "/public/a;v=1", "/public/a%2Fb%20%63.txt"]
ESCAPES = [
    "/private",
    "/publicity",
    "/public/../private",
    "/public/%2e%2e/private",
    "/public/%2E./private",
    "/public/..%2fprivate",
    "/public/..%5cprivate",
    "/public/..\\private",
    "/public/..;/private",
    "/public;x/../private",
    "/public/a/../../private",
    "/public//../private",
    "//private",
    "/private?/public",
    "/private;/public",
]


def get(shell, target, *options):
    return curl(shell, *options, "--request-target", target, "https://site.test")


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_no_spelling_leaves_the_prefix(stockade, internet, version):
    origin = internet.origin("site.test")
    shell = stockade.shell(ALLOW)

    for target in ESCAPES:
        get(shell, target, version).refused()
    assert get(shell, "/public/page", version).body == origin.greeting
    shell.wait().ok()

    assert origin.paths == ["/public/page"]
    assert "site.test/private" in str(stockade.recorded(verdict="deny", path="/private"))


def test_the_path_that_was_judged_is_the_path_that_is_forwarded(stockade, internet):
    origin = internet.origin("site.test")
    shell = stockade.shell(ALLOW)

    for path in ODD_BUT_INSIDE:
        assert get(shell, path).status == 200
    shell.wait().ok()

    assert origin.paths == ODD_BUT_INSIDE
    assert [event["path"] for event in stockade.audit(kind="http")] == ODD_BUT_INSIDE


def test_a_refusal_names_the_same_rule_in_its_header_its_body_and_the_log(stockade, internet):
    internet.origin("site.test")
    shell = stockade.shell(ALLOW)

    answer = get(shell, "/private")
    shell.wait().ok()

    assert "--allow site.test/private" in str(answer.refused())
    stockade.recorded(verdict="deny", path="/private", rule=answer.headers["x-stockade-rule"])


def test_a_host_limited_by_path_relays_nothing_that_is_not_http(stockade, internet):
    echo = internet.tcp_echo("echo.test", 7000)
    probe = ["--", "python", stockade.client("probe.py"), "tcp", "echo.test", 7000]

    assert "canary" not in stockade.run("--allow=echo.test:7000/public", *probe).ok().stdout
    assert echo.connections == 0
    assert stockade.run("--allow=echo.test:7000", *probe).ok().stdout == "canary\n"
