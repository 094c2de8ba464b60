"""What calls return. Text that came from a sandbox is untrusted."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from ._errors import CommandFailed

Json = dict[str, Any]
R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    @classmethod
    def of(cls: type[R], data: Json) -> R:
        """Leaves out what a newer server adds."""
        return cls(**{part.name: data[part.name] for part in fields(cls) if part.name in data})


@dataclass(frozen=True)
class Result(Record):
    stdout: str
    stderr: str
    exit_code: int

    def check(self) -> "Result":
        """Itself, or `CommandFailed` unless the status is 0."""
        if self.exit_code != 0:
            raise CommandFailed(self)
        return self


@dataclass(frozen=True)
class Output(Record):
    """A piece of a streamed command's output. The last has the type `exit`."""

    type: Literal["stdout", "stderr", "exit"] = "exit"
    data: str = ""
    exit_code: int | None = None


@dataclass(frozen=True)
class Info(Record):
    sandbox_id: str
    template_id: str
    state: str
    started_at: str | None = None
    end_at: str | None = None
    isolation: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Entry(Record):
    name: str
    path: str
    type: Literal["file", "dir"]
    size: int = 0


@dataclass(frozen=True)
class Snapshot(Record):
    snapshot_id: str
    sandbox_id: str
    keeps: Literal["memory", "disk"]


@dataclass(frozen=True)
class Event(Record):
    """One line of the audit log."""

    seq: int
    time: str
    sandbox: str
    kind: str
    verdict: Literal["allow", "deny", "redact", "flag"]
    rule: str
    host: str | None = None
    port: int | None = None
    method: str | None = None
    path: str | None = None
    detail: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Change(Record):
    """One path that a sandbox changed in its workspace."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    conflict: bool = False
    flag: str | None = None
    patch: str | None = None
