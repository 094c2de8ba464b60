"""A request as a value, so that each route is written once for both clients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import httpx

from ._errors import StockadeError, raise_for
from ._results import Json

T = TypeVar("T")
_PAGE_ITEMS = 1000


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Json = field(default_factory=dict)
    body: Json | None = None
    content: bytes | None = None

    def arguments(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "url": self.path,
            "params": given(self.query) or None,
            "json": None if self.body is None else given(self.body),
            "content": self.content,
        }

    def gives(self, read: Callable[[Any], T]) -> "Call[T]":
        return Call(self, lambda reply: read(reply.json()))

    def done(self) -> "Call[None]":
        return Call(self, lambda _: None)


@dataclass(frozen=True)
class Call(Generic[T]):
    request: Request
    read: Callable[[httpx.Response], T]
    any_status: bool = False

    def result(self, reply: httpx.Response) -> T:
        if not self.any_status:
            raise_for(reply)
        return self.read(reply)


@dataclass(frozen=True)
class Feed(Generic[T]):
    """A call that is answered with events, each of them JSON."""

    request: Request
    read: Callable[[Json], T]


@dataclass(frozen=True)
class Pages(Generic[T]):
    """A listing that comes a page at a time, under `key`."""

    request: Request
    key: str
    read: Callable[[Json], T]

    def at(self, token: str | None) -> Call[tuple[list[T], str | None]]:
        query = self.request.query | {"limit": _PAGE_ITEMS, "next_token": token}
        return replace(self.request, query=query).gives(
            lambda page: ([self.read(item) for item in page[self.key]], page["next_token"])
        )


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


@contextmanager
def reaching(url: httpx.URL) -> Iterator[None]:
    """No call is tried twice, since a command would run twice."""
    try:
        yield
    except httpx.TransportError as error:
        message = f"lost or could not reach the server at {url}: {error}. Is it running?"
        raise StockadeError(message) from error
