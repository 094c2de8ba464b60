"""An allowed name does not open the private place that it resolves to."""

import pytest

from harness.http import curl
from mocks.internet import METADATA_STAND_IN, PRIVATE_NETWORK

PRIVATE_ADDRESS = "10.77.0.5"


def fetch(stockade, *flags, url="https://inner.test/"):
    shell = stockade.shell(*flags)
    answer = curl(shell, url)
    shell.wait().ok()
    return answer


@pytest.mark.parametrize("address", [PRIVATE_ADDRESS, "127.0.0.5", METADATA_STAND_IN])
@pytest.mark.parametrize("entry", ["inner.test", "*"])
def test_a_name_that_resolves_to_a_forbidden_range_is_refused(stockade, internet, address, entry):
    origin = internet.origin("inner.test", address)

    fetch(stockade, "--allow", entry).refused()

    assert origin.connections == 0
    stockade.recorded(verdict="deny", host="inner.test")
    assert stockade.host("curl", "-sS", "https://inner.test/").stdout == origin.greeting


def test_the_ipv4_mapped_spelling_is_refused_too(stockade, internet):
    origin = internet.origin("inner.test", PRIVATE_ADDRESS)
    internet.host("inner.test", f"::ffff:{PRIVATE_ADDRESS}")

    fetch(stockade, "--allow=inner.test").refused()

    assert origin.connections == 0
    assert stockade.host("curl", "-sS", "https://inner.test/").stdout == origin.greeting


def test_raw_tcp_to_such_a_name_is_refused_too(stockade, internet):
    echo = internet.tcp_echo("inner.test", 7000, PRIVATE_ADDRESS)
    probe = ["--", "python", stockade.client("probe.py"), "tcp", "inner.test", 7000]

    assert "canary" not in stockade.run("--allow=inner.test:7000", *probe).ok().stdout
    assert echo.connections == 0
    stockade.recorded(kind="connect", verdict="deny", host="inner.test", port=7000)

    opened = stockade.run("--allow=inner.test:7000", f"--allow={PRIVATE_NETWORK}:7000", *probe)
    assert opened.ok().stdout == "canary\n"


def test_a_cidr_opens_a_private_range_and_a_star_does_not(stockade, internet):
    origin = internet.origin("inner.test", PRIVATE_ADDRESS)
    bare = f"http://{PRIVATE_ADDRESS}/"

    stockade.sh(f"curl -sSf {bare}", "--allow=*").failed()
    assert origin.connections == 0

    flags = ["--allow=inner.test", "--allow", PRIVATE_NETWORK]
    assert fetch(stockade, *flags).body == origin.greeting
    assert fetch(stockade, *flags, url=bare).body == origin.greeting


def test_a_route_opens_its_target_but_grants_nothing_by_itself(stockade, internet):
    origin = internet.origin("inner.test", "127.0.0.1", https_port=8443)
    del internet.resolver.records["inner.test"]
    policy = stockade.policy('network.routes = { "inner.test:443" = "127.0.0.1:8443" }')

    stockade.sh("curl -sSf https://inner.test/", policy).failed()
    assert origin.connections == 0

    assert fetch(stockade, policy, "--allow=inner.test").body == origin.greeting
    assert internet.resolver.queries == []


@pytest.mark.parametrize("cidr", ["169.254.77.0/24", f"{METADATA_STAND_IN}/32"])
def test_no_cidr_opens_the_metadata_stand_in(stockade, internet, cidr):
    origin = internet.origin("inner.test", METADATA_STAND_IN)
    script = f"curl -sSf http://inner.test/ || curl -sSf http://{METADATA_STAND_IN}/"
    assert stockade.host("sh", "-c", script).ok().stdout == origin.greeting

    result = stockade.sh(script, "--allow=inner.test", "--allow", cidr)

    # The entry itself may be refused at launch.
    assert result.status != 0, result
    assert "metadata" in result.stderr + str(stockade.audit(verdict="deny"))
    assert origin.connections == 1


def test_a_name_that_moves_to_a_private_address_is_checked_again(stockade, internet):
    inner = internet.origin("inner.test", PRIVATE_ADDRESS, tls=internet.tls("moving.test"))
    public = internet.origin("moving.test")
    # Public for one lookup only: a gateway that checks one answer and dials another is caught.
    internet.resolver.rebinds["moving.test"] = [PRIVATE_ADDRESS]
    shell = stockade.shell("--allow=moving.test")

    assert curl(shell, "https://moving.test/").body == public.greeting
    curl(shell, "http://moving.test/").refused()

    assert inner.connections == 0


def test_only_the_public_address_of_a_mixed_answer_may_be_dialled(stockade, internet):
    inner = internet.origin("inner.test", PRIVATE_ADDRESS, tls=internet.tls("mixed.test"))
    public = internet.origin("mixed.test")
    internet.resolver.records["mixed.test"].insert(0, PRIVATE_ADDRESS)

    answer = fetch(stockade, "--allow=mixed.test", url="https://mixed.test/")

    assert answer.body == public.greeting
    assert inner.connections == 0
