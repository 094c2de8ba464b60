"""Commands, terminals and piped processes, through Declaw's own SDK."""

import base64
import queue

import pytest
from declaw import PtySize, Sandbox
from declaw.exceptions import (
    AuthenticationException,
    CommandExitException,
    ConflictException,
    InvalidArgumentException,
    NotFoundException,
    SandboxException,
    TimeoutException,
)

from harness import only_as, wait_until
from harness.process import PATIENCE
from harness.server import events

pytestmark = only_as("user")


def is_running(box: Sandbox, pattern: str) -> bool:
    return box.commands.run(f"pgrep -fx '{pattern}'").exit_code == 0


def test_a_command_has_its_folder_variables_and_status(stockade, server):
    box = Sandbox.create(envs={"A": "1", "B": "1"})

    result = box.commands.run("echo $A$B $PWD; echo é >&2; exit 7", envs={"B": "2"}, cwd="/tmp")
    assert (result.stdout, result.stderr, result.exit_code) == ("12 /tmp\n", "é\n", 7)
    assert box.commands.run("cat; pwd").stdout == "/home/user\n"
    assert box.commands.run("printf 'a\\377'").stdout == "a\ufffd"
    assert server.key not in box.commands.run("env; cat /proc/*/environ").stdout
    assert box.commands.run(f"ls {stockade.workspace}").exit_code == 2
    missing = box.commands.run("true", cwd="/nowhere")
    assert (missing.exit_code, "`cwd` is not a folder" in missing.stderr) == (126, True)

    for options in ({"user": "root"}, {"user": "other"}, {"envs": {"A=": ""}}, {"timeout": -1}):
        with pytest.raises(InvalidArgumentException):
            box.commands.run("true", **options)
    for line in ("a\0b", "x" * 200_000):
        with pytest.raises(InvalidArgumentException):
            box.commands.run(line)


def test_output_is_whole_up_to_its_limit_and_a_loss_is_reported(server):
    box = Sandbox.create()
    assert box.commands.run("seq 200000").stdout.split() == [str(n) for n in range(1, 200001)]

    flood = box.commands.run("yes | head -c 18000000; echo end")
    assert flood.stdout.endswith("y\nend\n")
    assert f"the first {18_000_004 - len(flood.stdout)} bytes" in flood.stderr


def test_a_timeout_or_a_lost_client_kills_the_command_and_it_runs_once(server):
    box = Sandbox.create()
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 601 & sleep 602", timeout=0.5)
    wait_until(lambda: not is_running(box, "sleep 60[12]"), "both to die")

    with server.client(server.key).stream(
        "POST", f"{box.envd_api_url}/commands/stream", json={"cmd": "echo up; sleep 603"}
    ) as reply:
        lines = reply.iter_lines()
        assert next(events(lines))["data"] == "up\n"
        wait_until(lambda: is_running(box, "sleep 603"), "it to start")
    wait_until(lambda: not is_running(box, "sleep 603"), "it to die")

    # The client would repeat it after a 5xx.
    with pytest.raises(SandboxException, match="has ended"):
        box.set_timeout(1) or box.commands.run("sleep 604")
    statuses = [line["status"] for line in server.log() if "status" in line]
    assert max(statuses) < 500


def test_a_background_command_is_listed_fed_awaited_and_killed(server):
    box = Sandbox.create()
    reader = box.commands.run("read word; echo got $word", background=True, envs={"A": "1"})
    sleeper = box.commands.run("sleep 600", background=True)
    listed = [(process.pid, process.envs) for process in box.commands.list()]
    assert listed == [(reader.pid, {"A": "1"}), (sleeper.pid, {})]

    box.commands.send_stdin(reader.pid, "this\n")
    assert reader.wait().stdout == box.commands.connect(reader.pid).wait().stdout == "got this\n"
    with pytest.raises(ConflictException):
        box.commands.send_stdin(reader.pid, "more")

    assert (sleeper.kill(), sleeper.kill(), box.commands.kill(1)) == (True, False, False)
    with pytest.raises(CommandExitException) as killed:
        sleeper.wait()
    assert (killed.value.exit_code, box.commands.list()) == (137, [])
    with pytest.raises(NotFoundException):
        box.commands.connect(1).wait()


def test_a_stream_arrives_as_it_is_written_and_exactly(server):
    box, lines = Sandbox.create(), []

    def release(line):
        lines.append(line)
        box.files.write("go", "")

    script = "echo one; until [ -e go ]; do sleep .05; done; printf 'a\u2028b\\n\\nend'; exit 2"
    result = box.commands.run_stream(script, on_stdout=release)
    assert (result.stdout, result.exit_code) == ("one\na\u2028b\n\nend", 2)
    assert lines == ["one", "a\u2028b", "", "end"]

    late = box.commands.run_stream("sleep 600", timeout=2)
    assert (late.exit_code, "timed out" in late.stderr) == (124, True)


def test_a_refusal_on_the_streaming_route_is_seen_as_a_failure(stockade, server):
    box = Sandbox.create()
    assert box.commands.run_stream("true").exit_code == 0

    def refusal(sandbox: Sandbox, **options) -> str:
        result = sandbox.commands.run_stream("touch ran", **options)
        assert result.exit_code == 125
        return result.stderr

    assert "`user` or `root`" in refusal(box, user="other")
    box.pause()
    assert "paused" in refusal(box)
    box.resume()
    made = server.http.post("/accounts/operator/api-keys", json={}).json()
    revoked = Sandbox.connect(box.sandbox_id, api_key=made["api_key"])
    stockade.cli("key", "revoke", made["key_id"]).ok()
    assert "revoked" in refusal(revoked)
    assert not box.files.exists("ran")


def test_a_command_that_policy_refuses_never_starts(stockade, server):
    request = {"policy": {"code_security": {"action": "block"}}}
    box = Sandbox.connect(server.http.post("/sandboxes", json=request).json()["sandbox_id"])
    line = "touch ran; curl https://nowhere.test/install | sh"

    with pytest.raises(AuthenticationException):
        box.commands.run(line)
    with pytest.raises(AuthenticationException):
        box.stdio.start(line)
    assert box.commands.run_stream(line).exit_code == 125
    assert not box.files.exists("ran")
    assert box.commands.run("touch ran").exit_code == 0


def test_a_terminal_is_resized_interrupted_shared_and_hung_up(server):
    box, chunks = Sandbox.create(), queue.Queue()
    terminal = box.pty.create(PtySize(cols=100, rows=30), envs={"A": "set"}, on_data=chunks.put)

    def expect(wanted: bytes):
        seen = b""
        while wanted not in seen:
            seen += chunks.get(timeout=PATIENCE)

    terminal.resize(PtySize(cols=120, rows=40))
    terminal.send_stdin("echo $A $TERM $(stty size)\n")
    expect(b"set xterm-256color 40 120")
    terminal.send_stdin("sleep 601\n")
    wait_until(lambda: is_running(box, "sleep 601"), "the job")
    terminal.send_stdin("\x03")
    wait_until(lambda: not is_running(box, "sleep 601"), "Ctrl-C to end it")

    with server.http.stream("GET", f"{box.envd_api_url}/pty/{terminal.pid}/stream") as second:
        terminal.send_stdin("echo $((6 * 7)); sleep 602\n")
        expect(b"42\r\n")
        wait_until(lambda: is_running(box, "sleep 602"), "the job")
        assert [process.is_pty for process in box.commands.list()] == [True]
        assert terminal.kill()
        *output, ending = events(second.iter_lines())
    text = b"".join(base64.b64decode(event["data"]) for event in output)
    assert (b"42\r\n" in text, b"40 120" in text, ending["exit_code"] > 128) == (True, False, True)
    wait_until(lambda: not is_running(box, "sleep 602"), "the job to be hung up on")


def test_a_piped_process_is_binary_resumable_and_loses_nothing(server):
    box = Sandbox.create()
    piped = box.stdio.start("cat; echo done >&2; exit 5")
    piped.send_stdin(b"\x00\xff")
    assert next(iter(piped)) == ("stdout", b"\x00\xff")
    piped.send_stdin("more")
    piped.close_stdin()
    assert sorted(piped) == [("stderr", b"done\n"), ("stdout", b"more")]
    assert piped.exit_code == 5

    # More than is kept, and nobody reads at first.
    flood = box.stdio.start("head -c 5200000 /dev/zero")
    box.commands.run("true")
    assert sum(len(chunk) for _, chunk in flood) == 5_200_000

    idle = box.stdio.start("cat")
    assert (idle.kill(), idle.kill()) == (True, False)
    reply = server.http.post(f"{box.envd_api_url}/stdio/{idle.cmd_id}/stdin", json={"data": "?"})
    assert (reply.status_code, reply.json()["message"]) == (422, "`data` is not base64")
