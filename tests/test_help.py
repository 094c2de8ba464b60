"""Completions, man pages and colour."""

import pytest

from harness import only_as

pytestmark = only_as("user")


def test_bash_completes_commands_and_flags(stockade):
    script = stockade.write("complete.bash", stockade.cli("completions", "bash").ok().stdout)

    def offers(*words):
        ask = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        ask += '_stockade stockade "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return stockade.host("bash", "-c", ask, script, "stockade", *words).ok().stdout.split()

    assert offers("aud") == ["audit"]
    assert offers("run", "--workspace-") == ["--workspace-mode"]
    for shell in ("zsh", "fish"):
        assert "workspace-mode" in stockade.cli("completions", shell).ok().stdout


def test_each_command_has_a_man_page(stockade):
    stockade.cli("man", "pages/man1").ok()

    pages = stockade.workspace / "pages/man1"
    assert {"stockade.1", "stockade-audit-verify.1"} <= {page.name for page in pages.iterdir()}
    text = stockade.host("groff", "-man", "-Tascii", "-P-cbou", pages / "stockade-run.1").ok()
    assert "--allow" in text.stdout
    assert "stockade run -- bash" in text.stdout
    assert "Name a folder of your own" in stockade.cli("man", "/proc/none").failed().stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_followed_log_is_live_and_heeds_no_color(stockade, no_color, coloured):
    env = {"TERM": "xterm", "NO_COLOR": no_color}
    follower = stockade.host_terminal(stockade.binary, "audit", "--follow", env=env)
    shell = stockade.shell()

    shell.do("getent hosts refused.test").failed()

    follower.expect(r"deny +refused\.test")
    assert ("\x1b[31m" in follower.screen.text) == coloured
    assert "\x1b" not in stockade.cli("audit", env=env).ok().stdout


@pytest.mark.parametrize("words", [["audit"], ["secret", "list"], ["policy", "init"]], ids=" ".join)
def test_a_reader_of_remarks_that_has_gone_changes_no_status(stockade, words):
    unread = (
        "import os, subprocess, sys; reader, writer = os.pipe(); os.close(reader); "
        "sys.exit(subprocess.call(sys.argv[1:], stderr=writer))"
    )
    stockade.host("python3", "-c", unread, stockade.binary, *words).ok()
