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
    "on_each_backend",
    "only_as",
    "wait_until",
]


def only_as(account: str):
    """Marks a test to run as just "root" or just "user", where it would run as both."""
    return pytest.mark.parametrize("stockade", [account], indirect=True)


def on_each_backend(*backends: str):
    """Marks a test to run, through the `backend` fixture, on an image in each kind of sandbox.

    "host" adds the namespace back end on the host's folders. Emulated VMs are slow, so they run
    as one account only; `test_vm*.py` covers the other.
    """
    pairs = [(account, kind) for kind in [*backends, "image"] for account in ["root", "user"]]
    pairs.append(("user", "vm"))
    return pytest.mark.parametrize(("stockade", "backend"), pairs, indirect=True)
