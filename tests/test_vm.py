"""The VM back end: commands, streams, terminals, ports, limits and the life cycle."""

import hashlib
import json
import os
import shlex
import signal
import socket
import termios
import time
import urllib.request

import pytest

from harness import DECOY, only_as, wait_until
from harness.vm_kit import is_alive, qemu_of
from mocks.sockets import TcpServer, echo


def test_a_command_runs_on_a_kernel_of_its_own(vm):
    script = "uname -r; id -u; sudo id -u; hostname; echo complaint >&2; exit 3"

    result = vm.sh(script, "--name=box")

    start = vm.recorded(rule="sandbox.start")["detail"]
    assert (result.status, result.stdout.split()) == (3, [start["kernel"], "1000", "0", "box"])
    assert (start["backend"], start["accelerator"]) == ("vm", "tcg")
    assert start["image"] == vm.add_base_image()
    for words in ("complaint", "emulation is no security boundary", "vm sandbox", "tcg"):
        assert words in result.stderr
    assert vm.audit(verdict="deny") == []


@only_as("user")
def test_a_key_is_brokered_and_the_certificate_is_in_date(vm, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    key = vm.set_secret("API_KEY")
    script = """
        date +%s; echo $API_KEY; curl -s https://other.test/
        curl -sSfo /dev/null -H "Authorization: Bearer $API_KEY" https://api.test/
    """

    before = time.time()
    now, decoy = vm.sh(script, "--secret=API_KEY@api.test").ok().stdout.split()

    assert before - 1 <= int(now) <= time.time()
    assert decoy == DECOY
    assert key in api.requests[0]
    assert other.connections == 0


@only_as("user")
def test_streams_behave_as_they_do_outside(vm):
    vm.shell("--name=box")
    lines = [
        "printf 'b\\na\\n' | RUN sort",
        "RUN sh -c 'echo out; echo err >&2' 2>&1 >/dev/null",
        "RUN sh -c 'for i in 1 2 3; do echo out $i; echo err $i >&2; done' 2>&1",
        "RUN sh -c 'echo by name > /dev/stdout' | cat",
        "RUN yes | head -n 2; echo ${PIPESTATUS[0]}",
        "yes | RUN head -n 2",
        "seq 3 | while read n; do RUN echo $n; done",
        "seq 3 | { RUN sh -c 'read a; echo got $a'; cat; }",
        "RUN sh -c 'sleep 3 & echo left behind'",
        "RUN printf '%s|' '' 'a b' $'\\xff' | od -c",
        "RUN sh -c 'kill -TERM $$'; echo $?",
        "RUN no-such-command; echo $?",
        "RUN /etc/passwd; echo $?",
    ]
    for line in lines:
        plain, inside = (
            vm.host("bash", "-c", line.replace("RUN", launcher)).stdout
            for launcher in ("", f"{vm.binary} exec box --")
        )
        assert plain
        assert (line, inside) == (line, plain)


@only_as("user")
def test_binary_data_passes_whole_in_both_directions(vm):
    data = os.urandom(4 << 20)
    source = vm.write(vm.folder / "data", data)
    launcher = shlex.join(vm.run_command("--", "cat"))

    result = vm.host("sh", "-c", f"cat {source} | {launcher} | sha256sum").ok()

    assert result.stdout.split()[0] == hashlib.sha256(data).hexdigest()


@only_as("user")
def test_a_signal_gets_past_input_that_is_not_read(vm):
    script = "trap 'echo caught; exit 7' TERM; echo ready; sleep 600 <&- & wait"
    running = vm.start("--", "sh", "-c", script)
    running.send("unread" * 5000)
    running.expect("ready")

    running.signal(signal.SIGTERM)

    result = running.wait()
    assert (result.status, result.stdout) == (7, "ready\ncaught\n")


def test_a_terminal_has_a_size_keys_and_job_control(vm):
    terminal = vm.terminal("--env=PS1=guest> ", "--", "bash", "--norc", "-i", rows=31, columns=97)
    terminal.expect("guest> ")
    # The sleeper speaks for itself, since bash loses a Ctrl-C that comes while it starts one.
    terminal.send("stty size; cat; sh -c 'echo $((6*7)); exec sleep 600'\r")
    terminal.expect("31 97\r\n")
    terminal.send("typed\r")
    terminal.expect("typed\r\ntyped\r\n")
    terminal.send("\x04")
    terminal.expect("42\r\n")
    terminal.resize(40, 120)
    terminal.send("\x03")
    terminal.expect("guest> ")
    terminal.send("sh -c 'stty size; read line'\r")
    terminal.expect("40 120")
    terminal.send("\x1a")
    terminal.expect("Stopped")
    terminal.expect("guest> ")

    terminal.send("fg; exit 5\r")
    terminal.expect("read line")
    terminal.send("\n")

    assert terminal.wait() == 5
    assert terminal.modes() == terminal.initial_modes


@only_as("user")
def test_in_a_pipeline_the_terminal_follows_the_guests_modes(vm):
    terminal = vm.host_terminal("bash", "--norc", "--noediting", "-i", env={"PS1": "host> "})
    terminal.expect("host> ")
    modes, run = terminal.modes(), shlex.join(vm.run_command("--quiet", "--"))
    script = "echo $((6*7)).; read a; stty -echo; echo $((5*5)).; read b; echo got $a ${#b}"
    terminal.send(f"{run} sh -c '{script}' | cat\n")
    terminal.expect(r"42\.")
    assert terminal.modes() == modes

    terminal.send("shown\n")
    wait_until(lambda: not terminal.modes()[3] & termios.ECHO, "the echo to be turned off")
    terminal.send("hidden\n")

    terminal.expect("got shown 6")
    assert terminal.screen.text.count("shown") == 2
    assert "hidden" not in terminal.screen.text


def test_ports_are_published_and_only_the_named_host_port_is_reached(vm, internet):
    named, other = (internet.keep(TcpServer("127.0.0.1", 0, echo)) for _ in range(2))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = os.urandom(1 << 20)
    vm.write("page", page)
    shell = vm.shell(f"--publish={port}:8000", f"--host-port={named.port}")

    def echoed(host, server):
        script = f"exec 3<>/dev/tcp/{host}/{server.port} && echo canary >&3 && head -n1 <&3"
        return "canary\n" in shell.do(f"bash -c '{script}'").stdout

    assert echoed("localhost", named)
    assert not echoed("localhost", other)
    assert not echoed("192.0.0.3", other)
    assert (named.connections, other.connections) == (1, 0)
    shell.send("python3 -um http.server --bind 127.0.0.1 8000\n")
    shell.expect("Serving HTTP")
    with urllib.request.urlopen(f"http://localhost:{port}/page") as reply:
        assert reply.read() == page


@only_as("user")
def test_the_shape_follows_policy_and_large_writes_go_to_disk(vm):
    # A guest unpacks the binary into memory, and a debug build does not fit the least, 384 MiB.
    policy = vm.policy("[sandbox]\nmemory = '448MiB'\ncpus = 1\ndisk = '600MiB'\nprocesses = 20")
    shell = vm.shell(policy)

    cpus, _, kilobytes, _ = shell.do("nproc; grep MemTotal /proc/meminfo").ok().stdout.split()
    assert (cpus, 364 << 10 < int(kilobytes) < 448 << 10) == ("1", True)
    shell.do("dd if=/dev/zero of=/tmp/large bs=1M count=450").ok()
    assert "No space left" in shell.do("fallocate -l 200M /tmp/more").failed().stdout
    assert shell.do("dd if=/dev/zero of=/dev/null bs=500M count=1").status != 0
    spawn = "sh -c 'for i in $(seq {}); do sleep 600 & set -- $@ $!; done; kill $@; wait'"
    shell.do(spawn.format(10)).ok()
    assert "Cannot fork" in shell.do(spawn.format(30)).stdout

    summary = shell.wait().stderr
    assert "memory 448 MiB, cpus 1" in summary
    assert "disk 600 MiB, processes 20" in summary
    vm.sh("test ! -e /tmp/large", policy).ok()


@only_as("user")
def test_pause_stops_the_cpus_and_the_clock_is_right_afterwards(vm):
    shell = vm.shell("--name=box", "--user=root")
    # As stale as after a long sleep, without the wait.
    shell.do("date -s '1 hour ago'; (while :; do :; done) & true").ok()
    qemu = qemu_of(shell.pid)

    def guest_ticks():
        return sum(map(int, (qemu / "stat").read_text().split()[13:15]))

    def is_still():
        before = guest_ticks()
        time.sleep(0.3)
        return guest_ticks() == before

    wait_until(lambda: not is_still(), "the loop to take CPU time")
    vm.cli("pause", "box").ok()
    wait_until(is_still, "the CPUs to stop")
    shell.send("kill $!; date +now=%s\n")
    before = time.time()
    vm.cli("resume", "box").ok()

    assert before - 1 <= int(shell.expect(r"now=(\d+)\n").group(1)) <= time.time()


@only_as("user")
@pytest.mark.parametrize("how", ["timeout", "kill", "pause and kill"])
def test_an_end_from_outside_still_copies_the_changes_out(vm, how):
    script = "trap '' TERM HUP; echo kept > file; setsid sleep 600 & echo ready; sleep 600"
    flags = ["--timeout=10s"] if how == "timeout" else []
    running = vm.start("--name=box", *flags, "--", "sh", "-c", script)
    running.expect("ready")
    qemu = qemu_of(running.pid)

    for command in how.split(" and ") if how != "timeout" else []:
        vm.cli(command, "box").ok()

    assert running.wait().status == (124 if how == "timeout" else 137)
    assert not is_alive(qemu)
    assert (vm.workspace / "file").read_text() == "kept\n"


def test_qemu_and_its_disk_go_with_a_killed_supervisor(vm):
    shell = vm.shell("--name=box")
    shell.do("for i in $(seq 100); do (true &); done").ok()
    zombies = "! grep -q 'State:.Z' /proc/[0-9]*/status"
    wait_until(lambda: shell.do(zombies).status == 0, "the orphans to be reaped")
    qemu = qemu_of(shell.pid)

    shell.signal(signal.SIGKILL)

    assert shell.wait().status == -signal.SIGKILL
    wait_until(lambda: not is_alive(qemu), "QEMU to die")
    vm.sh("true").ok()
    assert list((vm.state / "run").iterdir()) == []
    listed = json.loads(vm.cli("ps", "--json", "--all").ok().stdout)
    assert sorted(sandbox["state"] for sandbox in listed) == ["crashed", "ended"]
