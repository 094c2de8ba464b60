"""Each call of the API. `at` is the path of the sandbox or engagement, and else empty."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict
from urllib.parse import quote

import httpx
from typing_extensions import Unpack

from ._call import Call, Feed, Pages, Request
from ._errors import ApiError
from ._options import Options, request_body
from ._results import Change, Entry, Event, Info, Json, Output, Result, Snapshot

Command = str | Sequence[str]


class CommandOptions(TypedDict, total=False):
    cwd: str
    env: Mapping[str, str]
    user: Literal["user", "root"]
    timeout: float
    """Seconds until it is killed. Default: no limit but the sandbox's."""


class EventFilter(TypedDict, total=False):
    kind: str
    verdict: Literal["allow", "deny", "redact", "flag"]
    since: str
    """An RFC 3339 time."""


# The server.


def sandbox_path(sandbox_id: str) -> str:
    return f"/sandboxes/{quote(sandbox_id, safe='')}"


def create(options: Options) -> Call[Info]:
    return Request("POST", "/sandboxes", body=request_body(options)).gives(Info.of)


def sandboxes(at: str, state: Literal["running", "paused", "killed"] | None = None) -> Pages[Info]:
    """Yours, oldest first. Default: those that are alive."""
    return Pages(Request("GET", "/sandboxes", {"state": state}), "sandboxes", Info.of)


def check_policy(at: str, **options: Unpack[Options]) -> Call[Json]:
    """The `policy` that `create` would compile, and its `warnings`."""
    asked = request_body(options)
    body = {"policy": asked["policy"], "template": asked["template"]}
    return Request("POST", "/policy/check", body=body).gives(dict)


def call(at: str, /, method: str, path: str, body: Json | None = None, **query: Any) -> Call[Any]:
    """Any route in /openapi.json that answers with JSON."""
    return Request(method, path, query, body).gives(lambda data: data)


def audit(at: str, **wanted: Unpack[EventFilter]) -> Pages[Event]:
    """The events on record, oldest first."""
    return Pages(Request("GET", "/audit", _event_query(at, wanted)), "events", Event.of)


def follow(at: str, **wanted: Unpack[EventFilter]) -> Feed[Event]:
    """Events as they are recorded, until you stop reading. A sandbox's start from its first."""
    return Feed(Request("GET", "/audit/stream", _event_query(at, wanted)), Event.of)


def _event_query(at: str, wanted: EventFilter) -> Json:
    return {"sandbox": at.rpartition("/")[2] or None, **wanted}


# A sandbox's life.


def info(at: str) -> Call[Info]:
    return Request("GET", at).gives(Info.of)


def set_timeout(at: str, seconds: int) -> Call[None]:
    """Counted from now."""
    return Request("PATCH", f"{at}/timeout", body={"timeout": seconds}).done()


def pause(at: str) -> Call[None]:
    return Request("POST", f"{at}/pause").done()


def resume(at: str) -> Call[None]:
    return Request("POST", f"{at}/resume").done()


def kill(at: str) -> Call[None]:
    """Its events, snapshots and pending changes stay."""
    return Request("DELETE", at).done()


def snapshot(at: str) -> Call[Snapshot]:
    return Request("POST", f"{at}/snapshot").gives(Snapshot.of)


def restore(at: str, snapshot_id: str | None = None) -> Call[None]:
    """Puts it back as it was. Default: the newest snapshot."""
    return Request("POST", f"{at}/restore", {"snapshot_id": snapshot_id}).done()


def fork(at: str, count: int) -> Call[list[Info]]:
    request = Request("POST", f"{at}/fork", body={"count": count})
    return request.gives(lambda made: [Info.of(one) for one in made["sandboxes"]])


# Commands. Each is a line for the shell, or a list of words.


def run(at: str, command: Command, **options: Unpack[CommandOptions]) -> Call[Result]:
    """Waits for its end. Any exit code is a result: see `Result.check`."""
    return Request("POST", f"{at}/commands", body=_command(command, options)).gives(Result.of)


def stream(at: str, command: Command, **options: Unpack[CommandOptions]) -> Feed[Output]:
    """Runs it as you read. If you stop reading, it is killed."""

    def read(event: Json) -> Output:
        if "error" in event:
            raise ApiError(200, event["error"], event.get("code"))
        return Output.of(event)

    return Feed(Request("POST", f"{at}/commands/stream", body=_command(command, options)), read)


def start(at: str, command: Command, **options: Unpack[CommandOptions]) -> Call[int]:
    """Runs it in the background, and gives the pid for `send`, `wait` and `stop`."""
    body = _command(command, options) | {"background": True}
    return Request("POST", f"{at}/commands", body=body).gives(lambda started: int(started["pid"]))


def send(at: str, pid: int, text: str) -> Call[None]:
    return Request("POST", f"{at}/commands/{pid}/stdin", body={"data": text}).done()


def wait(at: str, pid: int) -> Call[Result]:
    return Request("GET", f"{at}/commands/{pid}/wait").gives(Result.of)


def stop(at: str, pid: int) -> Call[None]:
    return Request("DELETE", f"{at}/commands/{pid}").done()


def _command(command: Command, options: CommandOptions) -> Json:
    body: Json = {"cmd": command if isinstance(command, str) else shlex.join(command), **options}
    if unknown := options.keys() - CommandOptions.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; use cwd, env, user or timeout")
    body["envs"] = dict(body.pop("env", {}))
    return body


def fetch(
    at: str, port: int, path: str = "/", method: str = "GET", content: bytes | None = None
) -> Call[httpx.Response]:
    """Asks a server inside. Its reply is returned whatever the status."""
    base = f"{at}/ports/{port}/"
    url = httpx.URL(f"http://server{base}{path.lstrip('/')}")
    if not url.path.startswith(base):
        raise ValueError(f"{path!r} leads out of the port")
    request = Request(method, url.raw_path.decode(), content=content)
    return Call(request, lambda reply: reply, any_status=True)


# Files.


def read_file(at: str, path: str) -> Call[bytes]:
    return Call(Request("GET", f"{at}/files/raw", {"path": path}), lambda reply: reply.content)


def read_text(at: str, path: str) -> Call[str]:
    return Call(read_file(at, path).request, lambda reply: reply.content.decode())


def write_file(at: str, path: str, data: str | bytes) -> Call[None]:
    """Missing folders are made."""
    content = data.encode() if isinstance(data, str) else data
    return Request("PUT", f"{at}/files/raw", {"path": path}, content=content).done()


def list_files(at: str, path: str = ".", depth: int = 1) -> Call[list[Entry]]:
    request = Request("GET", f"{at}/files/list", {"path": path, "depth": depth})
    return request.gives(lambda entries: [Entry.of(entry) for entry in entries])


def file_exists(at: str, path: str) -> Call[bool]:
    request = Request("GET", f"{at}/files/exists", {"path": path})
    return request.gives(lambda answer: bool(answer["exists"]))


def rename_file(at: str, old: str, new: str) -> Call[None]:
    return Request("PATCH", f"{at}/files", body={"old_path": old, "new_path": new}).done()


def remove_file(at: str, path: str) -> Call[None]:
    """A folder goes with all that it holds."""
    return Request("DELETE", f"{at}/files", {"path": path}).done()


def make_folder(at: str, path: str) -> Call[None]:
    return Request("POST", f"{at}/files/mkdir", body={"path": path}).done()


# The workspace.


def diff(at: str, path: str | None = None) -> Call[list[Change]]:
    """What it changed in its workspace, while it runs or afterwards."""
    request = Request("GET", f"{at}/diff", {"path": path})
    return request.gives(lambda found: [Change.of(change) for change in found["changes"]])


def apply(at: str, *paths: str) -> Call[dict[str, str]]:
    """Makes the changes in the real folder, once it has ended. A flagged file must be named.

    It gives the paths that were left, each with the reason.
    """
    request = Request("POST", f"{at}/apply", body={"paths": paths})
    return request.gives(lambda done: {left["path"]: left["reason"] for left in done["left"]})


def discard(at: str, *paths: str) -> Call[None]:
    return Request("POST", f"{at}/discard", body={"paths": paths}).done()


# Engagements. They are for the operator's key.


def engagement_path(name: str) -> str:
    return f"/engagements/{quote(name, safe='')}"


def engage(file: str | os.PathLike[str], fresh: bool) -> Call[str]:
    body = {"file": os.path.abspath(file), "fresh": fresh}
    return Request("POST", "/engagements", body=body).gives(lambda status: str(status["name"]))


def status(at: str) -> Call[Json]:
    """Its `state`, its `agents`, and in `pauses` why it is paused."""
    return Request("GET", at).gives(dict)


def worldview(at: str) -> Call[Json]:
    """The coverage and threat map."""
    return Request("GET", f"{at}/worldview").gives(dict)
