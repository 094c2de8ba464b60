"""Runs the Stockade binary as a user would, on a private copy of the machine."""

import pytest

from harness.process import Background, Result, wait_until
from harness.stockade import DECOY, Stockade, new_key
from harness.terminal import Terminal

__all__ = [
    "DECOY",
    "Background",
    "Result",
    "Stockade",
    "Terminal",
    "new_key",
    "only_as",
    "wait_until",
]


def only_as(account: str):
    """Marks a test to run as just "root" or just "user", where it would run as both."""
    return pytest.mark.parametrize("stockade", [account], indirect=True)
