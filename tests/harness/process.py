"""Child processes, and waiting without fixed sleeps."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

# Seconds before a wait counts as a hang. Generous, because a loaded machine must not fail a test.
PATIENCE = 90
# What `stockade run` returns when the command timed out or never ran.
NOT_THE_COMMANDS_STATUS = {124, 125, 126, 127}


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = PATIENCE) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    def ok(self) -> "Result":
        __tracebackhide__ = True
        assert self.status == 0, self
        return self

    def failed(self) -> "Result":
        """The command itself ran and failed; a sandbox that never started does not count."""
        __tracebackhide__ = True
        assert self.status > 0, self
        assert self.status not in NOT_THE_COMMANDS_STATUS, self
        return self

    def __repr__(self) -> str:
        return f"status {self.status}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"


class Output:
    """Collects all that arrives on a descriptor, which it then closes."""

    def __init__(self, descriptor: int):
        self._data = bytearray()
        self._searched = 0
        self._reader = threading.Thread(target=self._read, args=(descriptor,), daemon=True)
        self._reader.start()

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")

    @property
    def closed(self) -> bool:
        return not self._reader.is_alive()

    def expect(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for a regular expression, searching on from the previous match."""

        def settled():
            closed = self.closed
            return re.compile(pattern).search(self.text, self._searched) or closed

        match = wait_until(settled, repr(pattern), timeout)
        assert isinstance(match, re.Match), f"the output ended without {pattern!r}"
        self._searched = match.end()
        return match

    def _read(self, descriptor: int) -> None:
        try:
            while chunk := os.read(descriptor, 1 << 16):
                self._data += chunk
        except OSError:
            pass  # A terminal ends with EIO.
        finally:
            os.close(descriptor)


class Background:
    """A running process, with pipes for its three streams."""

    def __init__(self, command: list[str], **options):
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        # As in the user's own shell, so that /dev/stdout and its kin can be opened.
        for end in (out_end, err_end):
            os.fchown(end, options["user"], options["group"])
        self.stdout, self.stderr = Output(out), Output(err)
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=out_end,
                stderr=err_end,
                start_new_session=True,
                **options,
            )
        finally:
            os.close(out_end)
            os.close(err_end)
        self.pid = self.process.pid

    def expect(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for a regular expression on standard output."""
        try:
            return self.stdout.expect(pattern, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self._so_far()}") from None

    def send(self, text: str) -> None:
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self, input: str = "", timeout: float = PATIENCE) -> Result:
        """Ends standard input, then waits for the process to exit and its pipes to close."""
        try:
            self.process.communicate(input.encode() or None, timeout)
            wait_until(lambda: self.stdout.closed and self.stderr.closed, "the pipes to close")
        except (subprocess.TimeoutExpired, AssertionError) as error:
            raise AssertionError(f"{error}\n{self._so_far()}") from None
        return Result(self.process.returncode, self.stdout.text, self.stderr.text)

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    def _so_far(self) -> str:
        return repr(Result(self.process.poll(), self.stdout.text, self.stderr.text))


class Shell(Background):
    """A running `sh`, given one command at a time."""

    def do(self, command: str) -> Result:
        """Runs a command to its end. Its standard error is merged into its output."""
        self.send(f"{{ {command}\n}} </dev/null 2>&1; printf '\\036%d\\n' $?\n")
        end = self.expect(r"\x1e(\d+)\n")
        return Result(int(end[1]), end.string[end.pos : end.start()], "")
