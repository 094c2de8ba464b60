"""The console's terminal, under output that is meant to break it."""

import json

import pytest
from declaw import Sandbox
from websockets.sync.client import connect

from harness import only_as, wait_until
from harness.process import PATIENCE

pytestmark = only_as("user")

# An emoji widens in the last column of the last row, and a letter is written over it.
FAULT = r"printf '\033[24;80H\342\235\244\357\270\217\033[23;80Hx'"


class Terminal:
    def __init__(self, server, sandbox, socket):
        self._server, self._sandbox, self.socket = server, sandbox, socket

    def type(self, line: str) -> None:
        self.socket.send(json.dumps({"keys": f"{line}\r"}))

    def expect(self, text: str) -> None:
        while text not in self.socket.recv(PATIENCE):
            pass

    def has_shell(self) -> bool:
        return bool(self._server.http.get(f"/sandboxes/{self._sandbox}/commands").json())


@pytest.fixture
def terminal(server):
    sandbox, headers = Sandbox.create().sandbox_id, {"X-API-Key": server.key}
    url = f"ws://{server.domain}/runs/{sandbox}/terminal"
    with connect(url, additional_headers=headers, proxy=None, max_queue=None) as socket:
        yield Terminal(server, sandbox, socket)


def test_output_that_the_emulator_fails_on_clears_the_screen_and_in_the_end_the_shell(terminal):
    terminal.type(f"{FAULT}; printf '%32s\\n' $((6*7))nd")
    terminal.expect("42nd")
    terminal.type(f"while :; do {FAULT}; printf '%32s'; done")
    terminal.expect("cannot draw what the program prints")
    wait_until(lambda: not terminal.has_shell(), "the shell to go")


def test_output_that_is_slow_to_draw_holds_up_no_frame(terminal):
    # It is one write, and so one piece of output.
    terminal.type(r"""python3 -c 'print("Q" + "\033[65535b" * 200 + "Z" + "\033[65535b" * 2)'""")
    while "QQQQ" not in (frame := terminal.socket.recv(PATIENCE)):
        assert "ZZZZ" not in frame
    assert terminal.has_shell()
    terminal.socket.close()
    wait_until(lambda: not terminal.has_shell(), "the shell to go")
