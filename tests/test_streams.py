"""Pipes, files, signals and exit codes behave as they do without a sandbox."""

import hashlib
import os
import shlex
import signal

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "printf 'b\\na\\n' | RUN sort",
        "RUN sh -c 'echo out; echo err >&2' 2>/dev/null",
        "RUN sh -c 'echo out; echo err >&2' 2>&1 >/dev/null",
        "RUN sh -c 'for i in 1 2 3; do echo out $i; echo err $i >&2; done' 2>&1",
        "RUN sh -c 'echo by name > /dev/stdout' | cat",
        "echo first > ../log; RUN echo second >> ../log; cat ../log",
        "RUN yes | head -n 2; echo ${PIPESTATUS[0]}",
        "yes | RUN head -n 2",
        "RUN cat < /dev/null; RUN true <&-; echo $?",
        "RUN sh -c 'test -t 0 || test -t 1 || echo no terminal'",
        "RUN printf '%s|' '' 'a b' --help $'\\xff' | od -c",
        "RUN sh -c 'exit 42'; echo $?",
        "RUN sh -c 'kill -TERM $$'; echo $?",
        "RUN no-such-command; echo $?",
        "touch plain; RUN ./plain; echo $?",
    ],
)
def test_a_shell_line_gives_the_same_result(stockade, line):
    def result(launcher):
        return stockade.host("bash", "-c", line.replace("RUN", launcher)).stdout

    plain = result("")
    assert plain
    assert result(shlex.join(stockade.run_command("--quiet", "--"))) == plain


@pytest.mark.parametrize("source", ["seq 3 | {{ {loop}; }}", "seq 3 > list; {loop} < list"])
def test_input_that_the_command_did_not_read_is_left(stockade, source):
    loop = f"while read n; do {shlex.join(stockade.run_command('--', 'echo'))} $n; done"

    assert stockade.host("bash", "-c", source.format(loop=loop)).ok().stdout == "1\n2\n3\n"


def test_binary_data_passes_whole_in_both_directions(stockade):
    data = os.urandom(8 << 20)
    source = stockade.write(stockade.folder / "data", data)
    launcher = shlex.join(stockade.run_command("--", "cat"))

    result = stockade.host("sh", "-c", f"cat {source} | {launcher} | sha256sum").ok()

    assert result.stdout.split()[0] == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_reach_the_command(stockade, number):
    script = f"trap 'echo caught; exit 7' {int(number)}; echo ready; sleep 600 & wait"
    running = stockade.start("--", "sh", "-c", script)
    running.expect("ready")

    running.signal(number)

    result = running.wait()
    assert (result.status, result.stdout) == (7, "ready\ncaught\n")


def test_stockade_talks_on_standard_error_unless_quiet(stockade):
    told, quiet = stockade.sh("echo out", "--name=told"), stockade.sh("echo out", "--quiet")

    assert told.stdout == quiet.stdout == "out\n"
    assert "told exited with 0" in told.stderr
    assert "told" not in quiet.stderr
    assert "exited" not in quiet.stderr
