"""What the kernel refuses. Each refusal is an error at once, never a timeout, and is recorded."""

import pytest

from harness import wait_until
from harness.http import curl
from mocks import Reply
from mocks.origin import heartbeat

REFUSED = {"ECONNREFUSED", "EHOSTUNREACH", "ENETUNREACH", "EACCES", "EPERM"}


def probe(stockade, protocol, host, port, *flags):
    command = ["python", stockade.client("probe.py"), protocol, host, port]
    return stockade.run(*flags, "--", *command).ok().stdout.strip()


@pytest.mark.parametrize("policy", [None, "", "[network]", "[network]\nallow = []"])
def test_with_nothing_listed_nothing_is_allowed(stockade, internet, policy):
    origin = internet.origin("site.test")
    flags = [] if policy is None else [stockade.policy(policy)]

    stockade.sh(
        f"curl -sS https://site.test/ || curl -sS http://{origin.address}/", *flags
    ).failed()

    assert origin.connections == 0
    stockade.recorded(kind="dns", verdict="deny", host="site.test")
    stockade.recorded(kind="connect", verdict="deny", host=origin.address, port=80)
    stockade.sh("curl -sSf https://site.test/", *flags, "--allow=site.test").ok()


def test_the_real_address_of_an_allowed_name_is_refused(stockade, internet):
    echo = internet.tcp_echo("echo.test", 7000)

    assert probe(stockade, "tcp", echo.address, 7000, "--allow=echo.test:7000") in REFUSED
    assert echo.connections == 0
    event = stockade.recorded(kind="connect", verdict="deny", host=echo.address, port=7000)
    assert f"--allow {echo.address}:7000" in str(event)

    assert probe(stockade, "tcp", "echo.test", 7000, "--allow=echo.test:7000") == "canary"


@pytest.mark.parametrize("entry", ["{address}:7000", "192.0.2.0/24:7000"])
def test_an_address_rule_opens_its_own_port_only(stockade, internet, entry):
    listed, other = internet.tcp_echo("echo.test", 7000), internet.tcp_echo("echo.test", 7001)
    allow = "--allow=" + entry.format(address=listed.address)

    assert probe(stockade, "tcp", listed.address, 7000, allow) == "canary"
    assert probe(stockade, "tcp", other.address, 7001, allow) in REFUSED

    assert other.connections == 0
    stockade.recorded(kind="connect", verdict="allow", host=listed.address, port=7000)
    stockade.recorded(kind="connect", verdict="deny", host=other.address, port=7001)


def test_a_name_allowed_on_443_is_closed_on_80(stockade, internet):
    origin = internet.origin("site.test")

    assert probe(stockade, "tcp", "site.test", 80, "--allow=site.test:443") in REFUSED
    assert origin.connections == 0
    stockade.recorded(kind="connect", verdict="deny", host="site.test", port=80)
    stockade.sh("curl -sSf http://site.test/", "--allow=site.test:80").ok()


@pytest.mark.parametrize(("entry", "port"), [("echo.test", 22), ("echo.test:443", 8443)])
def test_an_allowed_name_opens_no_other_port(stockade, internet, entry, port):
    echo = internet.tcp_echo("echo.test", port)

    assert probe(stockade, "tcp", "echo.test", port, "--allow", entry) in REFUSED
    assert echo.connections == 0
    event = stockade.recorded(kind="connect", verdict="deny", host="echo.test", port=port)
    assert "--allow echo.test" in str(event)

    assert probe(stockade, "tcp", "echo.test", port, f"--allow=echo.test:{port}") == "canary"


def test_a_port_of_one_name_is_not_open_on_another(stockade, internet):
    first = internet.tcp_echo("first.test", 7000)
    internet.host("second.test", first.address)
    flags = ["--allow=first.test:7000", "--allow=second.test:7001"]

    assert probe(stockade, "tcp", "second.test", 7000, *flags) in REFUSED
    assert first.connections == 0
    assert probe(stockade, "tcp", "first.test", 7000, *flags) == "canary"


def test_udp_is_refused_even_to_an_allowed_name_and_port(stockade, internet):
    echo = internet.udp_echo("echo.test", 443)

    assert probe(stockade, "udp", "echo.test", 443, "--allow=echo.test") in REFUSED
    assert probe(stockade, "udp", echo.address, 443, "--allow=192.0.2.0/24") in REFUSED

    assert echo.datagrams == []
    for host in ("echo.test", echo.address):
        assert "udp" in str(stockade.recorded(verdict="deny", host=host, port=443)).lower()
    assert stockade.host("python", "probe.py", "udp", "echo.test", 443).stdout == "canary\n"


def test_icmp_is_refused_even_to_an_allowed_name(stockade, internet):
    address = internet.host("echo.test")
    flags = ["--allow=echo.test", "--allow=192.0.2.0/24"]

    for host in ("echo.test", address):
        assert probe(stockade, "icmp", host, 0, *flags) in REFUSED
        assert "icmp" in str(stockade.recorded(verdict="deny", host=host)).lower()
    assert probe(stockade, "icmp", "127.0.0.1", 0, *flags) == "canary"


def test_the_sandbox_has_no_ipv6_and_a_dual_stack_name_connects_over_ipv4(stockade, internet):
    origin = internet.origin("dual.test")
    internet.resolver.records["dual.test"].insert(0, "2001:db8::10")
    shell = stockade.shell("--allow=dual.test")

    assert shell.do("dig +short AAAA dual.test").ok().stdout == ""
    assert shell.do("dig +short A dual.test").ok().stdout != ""
    assert curl(shell, "https://dual.test/").body == origin.greeting
    outcome = probe(stockade, "tcp", "2001:db8::10", 443, "--allow=*")
    assert outcome in REFUSED | {"EAFNOSUPPORT", "EADDRNOTAVAIL"}


def test_withdrawing_a_host_closes_its_connections_and_leaves_the_others(stockade, internet):
    going, staying = internet.tcp_echo("going.test", 7000), internet.tcp_echo("staying.test", 7000)
    code = """
import contextlib, socket
links = [socket.create_connection((host, 7000)) for host in ("going.test", "staying.test")]

def echoes(link):
    with contextlib.suppress(OSError):
        link.send(b"canary")
        return link.recv(100) == b"canary"
    return False

def resolves(host):
    with contextlib.suppress(socket.gaierror):
        return bool(socket.gethostbyname(host))
    return False

cached = links[0].getpeername()
print("before", *map(echoes, links), flush=True)
input()
fresh = socket.socket()
fresh.connect_ex(cached)
print("after", *map(echoes, links), echoes(fresh), resolves("going.test"))
"""
    flags = ["--name=box", "--allow=going.test:7000", "--allow=staying.test:7000"]
    agent = stockade.start(*flags, "--", "python", "-c", code)
    agent.expect("before True True")

    stockade.cli("withdraw", "box", "going.test").ok()

    wait_until(lambda: going.open_connections == 0, "the connection to close at the origin")
    assert staying.open_connections == 1
    assert "after False True False False" in agent.wait("\n").ok().stdout
    assert going.connections == 1
    stockade.recorded(verdict="deny", host="going.test")


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_withdrawing_a_host_breaks_off_a_reply_in_flight(stockade, internet, version):
    origin = internet.origin("site.test")
    origin.handler = lambda _: Reply.events(heartbeat())
    command = ["curl", "-sSN", version, "https://site.test/"]
    agent = stockade.start("--name=box", "--allow=site.test", "--", *command)
    agent.expect("data: beat")

    stockade.cli("withdraw", "box", "site.test").ok()

    agent.wait().failed()
    wait_until(lambda: origin.https.open_connections == 0, "the connection to close at the origin")
    stockade.recorded(verdict="deny", host="site.test")
