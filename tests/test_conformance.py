"""One contract, held on every back end: commands, terminals, files, ports, the wall and control."""

import hashlib
import json
import os
import signal
import socket
import urllib.request

import pytest

from harness import DECOY, new_key, on_each_backend, wait_until
from mocks.sockets import TcpServer, echo

pytestmark = [on_each_backend(), pytest.mark.usefixtures("backend")]


def test_streams_and_statuses_are_the_commands_own(stockade, backend):
    text = "line\n" * 200_000

    result = stockade.sh("cat; echo problem >&2; exit 7", "--quiet", input=text)

    assert (result.status, result.stdout == text) == (7, True)
    assert result.stderr.endswith("problem\n")
    stockade.write("data", "not a program")
    assert stockade.run("--", "no-such-command").status == 127
    assert stockade.run("--", "./data").status == 126
    start = stockade.recorded(rule="sandbox.start")
    assert start["detail"]["backend"] == ("vm" if backend == "vm" else "namespace")


def test_a_signal_to_stockade_reaches_the_command(stockade):
    running = stockade.start("sh", "-c", "trap 'exit 9' TERM; echo ready; sleep 600 & wait")
    running.expect("ready")

    running.signal(signal.SIGTERM)

    assert running.wait().status == 9


def test_a_terminal_resizes_and_interrupts(stockade):
    script = "trap 'stty size' WINCH; stty size; read a; echo got $a; while :; do sleep 0.1; done"
    terminal = stockade.terminal("--", "sh", "-c", script, rows=31, columns=97)
    terminal.expect("31 97")
    terminal.send("typed\r")
    terminal.expect("got typed")

    terminal.resize(40, 120)
    terminal.expect("40 120")
    terminal.send("\x03")

    assert terminal.wait() == 130, terminal.screen.text
    assert terminal.modes() == terminal.initial_modes


def test_the_workspace_is_shared_and_the_rest_of_the_host_is_not(stockade):
    private = stockade.write(stockade.home / "private", "canary")
    blob = os.urandom(300_000)
    for name, content in {"blob": blob, "old": b"x", "sub/edit": b"one\n"}.items():
        stockade.write(name, content)
    shared = stockade.write(stockade.folder / "shared/file", "shared\n").parent
    script = f"""
        set -e; pwd; sha256sum < blob; cat /mnt/shared/file; ! touch /mnt/shared/file || exit 1
        test ! -e {private}; test ! -e {stockade.state}; echo "$PASSED${{HOST_ONLY:-}}"
        rm old; echo two >> sub/edit; ln -s sub/edit link; echo new > sub/new; chmod 755 sub/new
    """

    flags = [f"--mount={shared}:/mnt/shared", "--env=PASSED=yes"]
    lines = stockade.sh(script, *flags, env={"HOST_ONLY": "!"}).ok().stdout.splitlines()

    work = stockade.workspace
    assert lines == [str(work), f"{hashlib.sha256(blob).hexdigest()}  -", "shared", "yes"]
    assert sorted(path.name for path in work.iterdir()) == ["blob", "link", "sub"]
    assert (work / "link").read_text() == "one\ntwo\n"
    made = (work / "sub/new").stat()
    assert (made.st_mode & 0o777, made.st_uid) == (0o755, stockade.account.uid)
    stockade.sh("touch blocked", "--workspace-mode=readonly").failed()
    assert not (work / "blocked").exists()


def test_the_root_is_writable_by_root_and_clean_each_run(stockade):
    script = """
        id -un; test -e /etc/canary && echo left over
        sudo touch /etc/canary && sudo -u nobody id -un
        echo x >> ~/runs; wc -l < ~/runs
    """

    first, second = (stockade.sh(script, "--home=kept").ok().stdout for _ in range(2))

    assert (first, second) == ("agent\nnobody\n1\n", "agent\nnobody\n2\n")
    assert stockade.sh("id -u; echo $HOME; touch /etc/x", "--user=root").ok().stdout == "0\n/root\n"


def test_only_allowed_hosts_are_reached_and_the_key_stays_outside(stockade, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    udp, key = internet.udp_echo("udp.test", 7000), new_key()
    flags = ["--secret=API_KEY@api.test", "--user=root"]
    shell = stockade.shell(*flags, env={"API_KEY": key})

    shell.do('curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/').ok()
    shell.do("curl -sS https://other.test/").failed()
    shell.do(f"curl -sS http://{other.address}/").failed()
    shell.do(f"bash -c 'echo canary > /dev/udp/{udp.address}/7000'")
    environment = shell.do("env").stdout
    summary = shell.wait().ok().stderr

    assert key in api.requests[0]
    assert (other.connections, udp.datagrams) == (0, [])
    assert f"API_KEY={DECOY}" in environment
    assert "--allow other.test" in summary
    stockade.recorded(kind="http", verdict="allow", host="api.test")
    stockade.recorded(kind="connect", verdict="deny", host=other.address)
    stockade.recorded(kind="connect", verdict="deny", port=7000)
    stockade.cli("audit", "verify").ok()


def test_ports_lead_in_and_out_only_where_asked(stockade, internet):
    named, other = (internet.keep(TcpServer("127.0.0.1", 0, echo)) for _ in range(2))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stockade.write("index.html", "from the sandbox")
    shell = stockade.shell(f"--publish={port}:8000", f"--host-port={named.port}")
    call = "bash -c 'exec 3<> /dev/tcp/localhost/{} && echo canary >&3 && head -n1 <&3'"

    assert shell.do(call.format(named.port)).ok().stdout == "canary\n"
    shell.do(call.format(other.port)).failed()
    shell.send("python3 -u -m http.server --bind 127.0.0.1 8000\n")
    shell.expect("Serving HTTP")

    assert urllib.request.urlopen(f"http://localhost:{port}/").read() == b"from the sandbox"
    assert other.connections == 0


def test_exec_pause_resume_and_kill(stockade, internet):
    site, clock = internet.origin("site.test"), internet.origin("clock.test")
    loop = "echo shared > /tmp/file; while :; do curl -sf http://site.test/ > /dev/null; done"
    running = stockade.start("--name=box", "--allow=site.test", "sh", "-c", loop)
    wait_until(lambda: site.requests, "a first request")

    def requests_after_a_while():
        for _ in range(20):
            stockade.host("curl", "-sSf", "http://clock.test/").ok()
        return len(site.requests)

    joined = stockade.cli("exec", "box", "sh", "-c", "cat /tmp/file -; exit 4", input="piped\n")
    assert (joined.status, joined.stdout) == (4, "shared\npiped\n")
    stockade.cli("pause", "box").ok()
    requests = requests_after_a_while()
    assert (requests_after_a_while(), len(clock.requests)) == (requests, 40)
    assert json.loads(stockade.cli("ps", "--json").stdout)[0]["state"] == "paused"
    stockade.cli("resume", "box").ok()
    wait_until(lambda: len(site.requests) > requests, "work to go on")
    stockade.cli("kill", "box").ok()
    assert running.wait().status == 137


def test_a_timeout_gives_124_and_keeps_the_work(stockade):
    result = stockade.sh("echo done > work; trap '' TERM; sleep 600", "--timeout=4s")

    assert result.status == 124
    assert (stockade.workspace / "work").read_text() == "done\n"
