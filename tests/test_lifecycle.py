"""ps, exec, pause, resume, kill, timeouts, and behaviour 30."""

import json
import signal

import pytest

from harness import DECOY, new_key, wait_until
from harness.aftermath import cgroups_of, descendants, is_alive
from mocks.sockets import TcpServer


def listed(stockade, *flags):
    sandboxes = json.loads(stockade.cli("ps", "--json", *flags).ok().stdout)
    return {sandbox["name"]: sandbox["state"] for sandbox in sandboxes}


def test_ps_follows_a_sandbox_from_start_to_end(stockade):
    assert listed(stockade) == {}
    shell = stockade.shell("--name=box")

    assert listed(stockade) == {"box": "running"}
    assert stockade.cli("ps").ok().stdout.splitlines()[1].split()[:2] == ["box", "running"]
    assert stockade.sh("true", "--name=box").status == 125

    shell.wait().ok()
    assert (listed(stockade), listed(stockade, "--all")) == ({}, {"box": "ended"})


def test_exec_joins_the_same_sandbox_under_the_same_policy(stockade, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    key = stockade.set_secret("API_KEY")
    shell = stockade.shell("--name=box", "--secret=API_KEY@api.test")
    shell.do("echo shared > /tmp/file").ok()
    script = """
        cat /tmp/file -; echo $API_KEY $HOST_ONLY; curl -s https://other.test/
        curl -sSfo /dev/null -H "Authorization: Bearer $API_KEY" https://api.test/; exit 9
    """

    result = stockade.cli(
        "exec", "box", "--", "sh", "-c", script, input="piped\n", env={"HOST_ONLY": new_key()}
    )

    assert (result.status, result.stdout) == (9, f"shared\npiped\n{DECOY}\n")
    assert key in api.requests[0]
    assert other.connections == 0
    assert stockade.cli("exec", "box", "--", "no-such-command").status == 127
    stockade.wait_for_event(kind="command", rule="exec")
    shell.do("true").ok()


def test_exec_has_a_terminal_of_its_own(stockade):
    main = stockade.terminal("--name=box", "--", "sh", "-c", "echo ready; read line")
    main.expect("ready")

    script = "stty size; read line; echo got $line; exec sleep 600"
    second = stockade.host_terminal(stockade.binary, "exec", "box", "sh", "-c", script, rows=50)
    second.expect("50 80")
    second.send("typed\r")
    second.expect("got typed")
    second.send("\x03")

    assert second.wait() == 130
    main.send("\r")
    assert main.wait() == 0


def test_pause_stops_work_and_traffic_until_resume(stockade, internet):
    origin, clock = internet.origin("site.test"), internet.origin("clock.test")
    loop = "until test -e stop; do curl -sSf http://site.test/ > /dev/null || echo failed; done"
    running = stockade.start("--name=box", "--allow=site.test", "sh", "-c", loop)
    wait_until(lambda: origin.requests, "a first request")

    def let_time_pass():
        for _ in range(10):
            stockade.host("curl", "-sSf", "http://clock.test/").ok()

    stockade.cli("pause", "box").ok()
    let_time_pass()
    requests, processes = len(origin.requests), descendants(running.pid)
    let_time_pass()

    assert len(clock.requests) == 20
    assert (len(origin.requests), descendants(running.pid)) == (requests, processes)
    assert listed(stockade) == {"box": "paused"}
    assert "stockade resume box" in stockade.cli("exec", "box", "--", "true").stderr

    stockade.cli("resume", "box").ok()
    wait_until(lambda: len(origin.requests) > requests + 1, "work to go on")
    # A kill closes the gate first, and so could fail the last request.
    stockade.write("stop", "")
    assert running.wait().ok().stdout == ""
    assert [event["rule"] for event in stockade.audit(kind="pause")] == [
        "operator.pause",
        "operator.resume",
    ]


@pytest.mark.parametrize("paused", [False, True])
def test_kill_ends_everything_and_seals_the_log(stockade, paused):
    script = "trap '' TERM INT HUP; setsid sleep 600 & echo ready; sleep 600"
    running = stockade.start("--name=box", "--", "sh", "-c", script)
    running.expect("ready")
    processes = descendants(running.pid)
    if paused:
        stockade.cli("pause", "box").ok()

    stockade.cli("kill", "box").ok()

    assert processes
    assert not any(map(is_alive, processes))
    assert listed(stockade, "--all") == {"box": "ended"}
    assert running.wait().status == 137
    stockade.cli("audit", "verify").ok()


@pytest.mark.parametrize("command", ["pause", "resume", "kill"])
def test_an_unknown_sandbox_is_named_in_the_error(stockade, command):
    result = stockade.cli(command, "nothing")

    assert result.status == 2
    assert "nothing" in result.stderr
    assert "stockade ps" in result.stderr


def test_a_timeout_gives_124(stockade):
    timed_out = stockade.sh("trap '' TERM; sleep 600", "--timeout=1s")

    assert timed_out.status == 124
    assert "timed out" in timed_out.stderr
    stockade.sh("true", "--timeout=10m").ok()


def test_background_processes_end_with_the_command(stockade):
    running = stockade.start("--", "sh", "-c", "setsid sleep 600 & echo ready; read line")
    running.expect("ready")
    processes = descendants(running.pid)

    running.wait("\n").ok()

    assert processes
    assert not any(map(is_alive, processes))
    assert cgroups_of(running.pid) == []


@pytest.mark.parametrize("paused", [False, True])
def test_nothing_survives_the_supervisor(stockade, paused):
    running = stockade.start("--name=box", "sh", "-c", "setsid sleep 600 & echo ready; sleep 600")
    running.expect("ready")
    processes = descendants(running.pid)
    if paused:
        stockade.cli("pause", "box").ok()
    assert processes
    assert all(map(is_alive, processes))

    running.signal(signal.SIGKILL)

    assert running.wait().status == -signal.SIGKILL
    wait_until(lambda: not any(map(is_alive, processes)), "every descendant to die")
    assert list(stockade.state.rglob("*.sock"))
    assert listed(stockade, "--all") == {"box": "crashed"}

    stockade.sh("true", "--name=box").ok()
    assert list(stockade.state.rglob("*.sock")) == []
    assert list((stockade.state / "run").iterdir()) == []
    assert cgroups_of(running.pid) == []


def test_orphans_leave_no_zombies(stockade):
    shell = stockade.shell()

    shell.do("for i in $(seq 300); do (true &); done").ok()

    def zombies():
        return shell.do("cat /proc/[0-9]*/status | grep -c 'State:.Z'").stdout.split()[-1]

    wait_until(lambda: zombies() == "0", "the orphans to be reaped")
    shell.do("sh -c 'sleep 0.2 & exec sleep 600' & true").ok()
    wait_until(lambda: zombies() == "1", "a zombie whose parent never waits")


# It wakes itself every 20 ms, which undoes a pause that is made with signals.
WAKEFUL = """
import ctypes, os, signal, socket, struct, sys, time
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, struct.pack("Pii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
libc.timer_settime(timer, 0, struct.pack("4l", 0, 20_000_000, 0, 20_000_000), None)
"""


def test_a_pause_holds_open_connections_too(stockade, internet):
    received = bytearray()

    def collect(connection):
        while data := connection.recv(4096):
            received.extend(data)

    def amount_after_a_while():
        for _ in range(10):
            stockade.cli("ps").ok()
        return len(received)

    port = internet.keep(TcpServer("127.0.0.1", 0, collect)).port
    sender = (
        f"s = socket.create_connection(('localhost', {port}))\nwhile s.send(b'x'): time.sleep(.005)"
    )
    stockade.start("--name=box", f"--host-port={port}", "python", "-c", WAKEFUL + sender)
    wait_until(lambda: received, "the first byte")

    stockade.cli("pause", "box")

    held = amount_after_a_while()
    assert amount_after_a_while() == held
    stockade.cli("resume", "box").ok()
    wait_until(lambda: len(received) > held, "more bytes")


def test_the_timeout_holds_when_the_guest_has_its_supervisor_suspended(stockade):
    stockade.write("wake.py", WAKEFUL + "os.kill(os.getpid(), signal.SIGSTOP)\ntime.sleep(600)")
    terminal = stockade.host_terminal("bash", "--norc", "-i")

    terminal.send(" ".join(stockade.run_command("--timeout=3s", "python", "wake.py")) + "\n")

    assert stockade.wait_for_event(rule="sandbox.end")["detail"]["outcome"] == "timeout"


def test_a_paused_run_ends_on_a_signal(stockade):
    shell = stockade.shell("--name=box")
    stockade.cli("pause", "box").ok()

    shell.signal(signal.SIGTERM)

    assert shell.wait().status == 137
