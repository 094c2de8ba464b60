"""The sandbox's resolver: which names exist, and what the upstream resolver gets to hear."""

import pytest

from harness.http import curl

ASK_RAW = """
    import socket, struct
    server = open("/etc/resolv.conf").read().split("nameserver")[1].split()[0]
    for labels in %r:
        name = b"".join(bytes([len(label)]) + label for label in labels)
        query = struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + name + b"\\0" + struct.pack(">2H", 1, 1)
        with socket.socket(type=socket.SOCK_DGRAM) as resolver:
            resolver.settimeout(30)
            resolver.sendto(query, (server, 53))
            print(struct.unpack(">6H", resolver.recv(512)[:12])[3])
"""


def test_a_denied_name_is_never_asked_upstream(stockade, internet):
    allowed, denied = internet.origin("allowed.test"), internet.origin("denied.test")
    shell = stockade.shell("--allow=allowed.test")

    assert "Could not resolve" in shell.do("curl -sS https://denied.test/").failed().stdout
    for options in ("A", "AAAA", "TXT", "MX", "+tcp A"):
        assert "status: NXDOMAIN" in shell.do(f"dig {options} canary.denied.test").ok().stdout
    # Through the proxy: by the Host header, by the server name, and by asking it for a tunnel.
    curl(shell, "-H", "Host: denied.test", "http://allowed.test/").refused()
    shell.do("curl -sSf --connect-to ::allowed.test: https://denied.test/").failed()
    shell.do("curl -sSf --proxy http://allowed.test:80 https://denied.test/").failed()
    shell.do("curl -sSf --proxy http://allowed.test:80 http://denied.test/").failed()
    assert curl(shell, "https://allowed.test/").body == allowed.greeting
    shell.wait().ok()

    assert set(internet.resolver.queries) == {"allowed.test"}
    assert (len(allowed.requests), denied.connections) == (1, 0)
    stockade.recorded(kind="dns", verdict="deny", host="denied.test")
    stockade.recorded(kind="dns", verdict="deny", host="canary.denied.test")


def test_a_lookup_alone_goes_nowhere_even_for_an_allowed_name(stockade, internet):
    real_address = internet.host("site.test")

    answer = stockade.sh("dig +short site.test", "--allow=site.test").ok().stdout.strip()

    assert answer not in ("", real_address)
    assert internet.resolver.queries == []
    stockade.recorded(kind="dns", verdict="allow", host="site.test")


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_addressing_another_resolver_reaches_nothing(stockade, internet, transport):
    address = internet.host("canary.test")
    over_tcp = internet.tcp_echo("resolver.test", 53, internet.resolver.address)
    ask = ["dig", "+short", "+tries=1", f"@{internet.resolver.address}", "canary.test"]

    result = stockade.run("--allow=site.test", "--", *ask, transport)

    assert address not in result.stdout
    assert (internet.resolver.queries, over_tcp.connections) == ([], 0)
    stockade.recorded(verdict="deny")
    assert stockade.host(*ask).ok().stdout.strip() == address


def test_malformed_names_get_no_address_even_under_a_wildcard(stockade, internet):
    honest = [b"a", b"site", b"test"]
    malformed = [
        [b"a\0b", b"site", b"test"],
        [b"a b", b"site", b"test"],
        [b"a\n", b"site", b"test"],
        [b"\x1b[31m", b"site", b"test"],
        [b"\xff", b"site", b"test"],
        [b"a.site", b"test"],
        [b"a", b"site", b"test\0"],
    ]

    result = stockade.python(ASK_RAW % ([honest, *malformed],), "--allow=*.site.test").ok()

    assert [int(count) for count in result.stdout.split()] == [1] + [0] * len(malformed)
    assert internet.resolver.queries == []
    assert stockade.audit(kind="dns", verdict="deny")
    for shown in (result.stderr, stockade.cli("audit").ok().stdout):
        assert "\x1b" not in shown
        assert "\0" not in shown


@pytest.mark.parametrize("entry", ["site.test", "SITE.Test", "site.test.", "https://site.test/"])
def test_case_and_a_trailing_dot_do_not_change_a_verdict(stockade, internet, entry):
    origin, other = internet.origin("site.test"), internet.origin("other.test")
    shell = stockade.shell("--allow", entry)

    for spelling in ("site.test", "SITE.TEST", "site.test."):
        assert curl(shell, f"https://{spelling}/").body == origin.greeting
    for spelling in ("OTHER.TEST", "other.test."):
        shell.do(f"curl -sS https://{spelling}/").failed()
    shell.wait().ok()

    assert other.connections == 0
    assert [event["host"] for event in stockade.audit(kind="http")] == ["site.test"] * 3


def test_a_wildcard_matches_whole_labels_and_deny_wins(stockade, internet):
    allowed = [internet.origin(name) for name in ("a.site.test", "a.b.site.test")]
    names = ("badsite.test", "site.test.other.test", "ads.site.test")
    refused = [internet.origin(name) for name in names]
    policy = stockade.policy('network = { allow = ["*.site.test"], deny = ["ADS.site.test."] }')
    shell = stockade.shell(policy, "--allow=ads.site.test")

    for origin in allowed:
        assert curl(shell, f"https://{origin.name}/").body == origin.greeting
    for origin in refused:
        shell.do(f"curl -sS https://{origin.name}/").failed()
    shell.wait().ok()

    assert set(internet.resolver.queries) == {origin.name for origin in allowed}
    for origin in refused:
        assert origin.connections == 0
        stockade.recorded(kind="dns", verdict="deny", host=origin.name)


def test_a_wildcard_warns_that_labels_can_carry_data_out(stockade):
    assert "data" in stockade.run("--allow=*.site.test", "--", "true").ok().stderr
    assert "data" not in stockade.run("--allow=site.test", "--", "true").ok().stderr
