"""A process on a pseudo-terminal, as if a person had typed its command."""

import os
import re
import signal
import subprocess
import termios

from harness.process import PATIENCE, Output


class Terminal:
    """The process leads a new session, and this is its controlling terminal."""

    def __init__(self, command: list[str], rows: int = 24, columns: int = 80, **options):
        self.master, slave = os.openpty()
        os.fchown(slave, options["user"], options["group"])
        self.path = os.ttyname(slave)
        self.resize(rows, columns)
        self.initial_modes = self.modes()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave, **options
        )
        os.close(slave)
        self.pid = self.process.pid
        self.screen = Output(os.dup(self.master))

    def send(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def expect(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for a regular expression, searching on from the previous match."""
        try:
            return self.screen.expect(pattern, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n--- screen\n{self.screen.text}") from None

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self.master, (rows, columns))

    def modes(self) -> list:
        return termios.tcgetattr(self.master)

    def wait(self, timeout: float = PATIENCE) -> int:
        return self.process.wait(timeout)

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.master)
