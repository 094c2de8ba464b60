"""The ground that the other tests stand on."""

import errno
import socket

import pytest


def test_the_tests_have_no_route_beyond_their_mocks():
    # Connecting a datagram socket looks up the route and sends nothing.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(("192.0.2.10", 9))
        with pytest.raises(OSError, match=rf"\[Errno {errno.ENETUNREACH}\]"):
            probe.connect(("198.51.100.1", 9))


def test_a_mock_looks_like_a_public_host_from_outside_the_sandbox(stockade, internet):
    origin = internet.origin("site.test")

    assert stockade.host("curl", "-sS", "https://site.test/a").ok().stdout == origin.greeting
    assert origin.paths == ["/a"]
    assert "site.test" in internet.resolver.queries


def test_each_account_is_real_and_can_run_the_tools(stockade):
    script = "id -un; id -u; python -c 'import httpx'; cargo -V >&2; stockade --help >&2"

    name, uid = stockade.host("sh", "-ec", script).ok().stdout.split()

    assert (name, int(uid)) == (stockade.account.name, stockade.account.uid)


def test_a_terminal_is_the_controlling_terminal_of_its_process(stockade):
    terminal = stockade.host_terminal("sh", "-c", "stty size </dev/tty; read x; exit $x", rows=31)

    terminal.expect("31 80")
    terminal.send("7\n")
    assert terminal.wait() == 7
