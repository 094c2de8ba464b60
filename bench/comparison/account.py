"""An account with a home of its own, in which the contenders run."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sealed import UNPRIVILEGED, acting_as

from comparison.bench import WrongResult, check

type Word = str | Path


class Account:
    def __init__(self, home: Path, uid: int = UNPRIVILEGED):
        self.home, self.uid = home, uid
        self.env = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        os.setgroups([])
        self.make(home)
        self.project = self.make(home / "project")

    def make(self, folder: Path) -> Path:
        with acting_as(self.uid):
            folder.mkdir()
        return folder

    def write(self, file: Path, text: str) -> Path:
        with acting_as(self.uid):
            file.write_text(text)
        return file

    def start(
        self, *command: Word, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[str]:
        """With a pipe to its input, and one from both of its outputs."""
        with acting_as(self.uid):
            return subprocess.Popen(
                command,
                cwd=cwd or self.project,
                env={**self.env, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )

    def run(
        self, *command: Word, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> str:
        return finish(self.start(*command, cwd=cwd, env=env))


def finish(process: subprocess.Popen[str]) -> str:
    """Closes its input, and returns the rest of its output. It must succeed."""
    output = process.communicate()[0]
    check(process.returncode == 0, f"{process.args!r} gave {process.returncode}: {output[-500:]}")
    return output


def expect(process: subprocess.Popen[str], line: str, answer: str) -> None:
    """Sends a line, and waits for the answer."""
    assert process.stdin
    assert process.stdout
    print(line, file=process.stdin, flush=True)
    if (found := process.stdout.readline().strip()) != answer:
        process.stdin.close()
        raise WrongResult(f"{answer!r} was due, and not: {found} {process.stdout.read()[:500]}")
