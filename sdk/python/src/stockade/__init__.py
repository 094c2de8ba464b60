"""Create Stockade sandboxes from Python.

with Sandbox.create(allow=["api.example.com"]) as sandbox:
    print(sandbox.run("echo hello").stdout)
"""

from ._async import AsyncClient, AsyncEngagement, AsyncFiles, AsyncSandbox
from ._errors import (
    ApiError,
    CommandFailed,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    StockadeError,
    TooMany,
)
from ._options import Options
from ._results import Change, Entry, Event, Info, Output, Result, Snapshot
from ._sync import Client, Engagement, Files, Sandbox

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncEngagement",
    "AsyncFiles",
    "AsyncSandbox",
    "Change",
    "Client",
    "CommandFailed",
    "Conflict",
    "Engagement",
    "Entry",
    "Event",
    "Files",
    "Forbidden",
    "Info",
    "Invalid",
    "NotFound",
    "Options",
    "Output",
    "Result",
    "Sandbox",
    "Snapshot",
    "StockadeError",
    "TooMany",
]
