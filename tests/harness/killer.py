"""Kills a process at a seeded random moment, while other threads keep it busy."""

import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

from harness.process import PATIENCE, Background

# How long a phase with no end of its own is given, in seconds.
UNDER_LOAD = 0.4


class Killer:
    def __init__(self, chance: random.Random):
        self._chance = chance
        self._lengths: dict[str, float] = {}
        # By phase: the kills that found their process still running.
        self.landed: Counter[str] = Counter()

    def during(self, phase: str, victim: Background, end: Callable[[], object] | None = None):
        """Kills `victim` in a phase that begins now, and lasts until `end` returns or it exits.

        The first call for a phase only measures it, so that kills cover it on any machine.
        """
        began = time.monotonic()
        if phase not in self._lengths:
            (end or (lambda: victim.process.wait(PATIENCE)))()
            self._lengths[phase] = time.monotonic() - began
            victim.signal(signal.SIGKILL)
            victim.wait()
        elif not self._kill(phase, victim, self._lengths[phase]):
            self._lengths[phase] *= 0.8

    def under_load(self, phase: str, victim: Background) -> None:
        assert self._kill(phase, victim, UNDER_LOAD), victim.wait()

    def describe(self) -> str:
        phases = ", ".join(f"{count} in {phase}" for phase, count in self.landed.items())
        return f"{self.landed.total()} kills ({phases})"

    def _kill(self, phase: str, victim: Background, within: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            victim.process.wait(self._chance.uniform(0, within))
        victim.signal(signal.SIGKILL)
        has_landed = victim.wait().status == -signal.SIGKILL
        self.landed[phase] += has_landed
        return has_landed


@contextmanager
def repeating(*chores: Callable[[], object], until: type[Exception] | tuple = ()):
    """Repeats each chore on a thread of its own, to the end of the block or an `until` error."""
    ended = Event()

    def repeat(chore):
        with suppress(until):
            while not ended.is_set():
                chore()

    with ThreadPoolExecutor(len(chores)) as threads:
        running = [threads.submit(repeat, chore) for chore in chores]
        try:
            yield
        finally:
            ended.set()
    for thread in running:
        thread.result()
