"""The pytest plugin behind `scripts/test soak`: one size option, one seed, and the figures."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import pytest

FIGURE = "soak figure"


@dataclass(frozen=True)
class Soak:
    full: bool
    # Seeded by the run's seed and the test's name, so a test draws the same values when run alone.
    random: random.Random
    # Adds a line to the summary that ends a full run.
    report: Callable[[str], None]

    def size[T](self, short: T, full: T) -> T:
        return full if self.full else short


@pytest.fixture
def soak(request, record_property) -> Soak:
    seed = request.config.getoption("seed")
    return Soak(
        request.config.getoption("soak"),
        random.Random(f"{seed} {request.node.name}"),
        lambda line: record_property(FIGURE, line),
    )


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run tests/soak at full size")
    parser.addoption("--seed", type=int, default=1, help="seeds the random choices of tests/soak")


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("soak"):
        return
    terminalreporter.section(f"soak, seed {config.getoption('seed')}")
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    for report in sorted(reports, key=lambda report: report.nodeid):
        for name, line in report.user_properties:
            if name == FIGURE:
                terminalreporter.line(line if report.passed else f"{line} (FAILED)")
