"""What a row is given, and what it must provide."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from comparison.tables import Line


class WrongResult(Exception):
    """A contender did not do the work, so its time means nothing."""


@dataclass(frozen=True)
class Bench:
    binary: Path
    """A copy that every account can run."""
    tools: Path
    """Where `prepare` put the peers. Only root may be able to read it."""
    folder: Path
    """Empty, open to every account, and removed after the row."""
    quick: bool
    """A few seconds a row: it shows that the row works, and its figures are rough."""


@dataclass(frozen=True)
class Row:
    measure: Callable[[Bench], Iterator[Line]]
    """Runs as root, in a network namespace that has only a loopback."""
    prepare: Callable[[Path], object] = lambda _tools: None
    """Installs peers under the given folder, while there is still a network."""


def check(holds: object, problem: str) -> None:
    if not holds:
        raise WrongResult(problem)
