"""The blocking client."""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cache, wraps
from typing import Concatenate, ParamSpec, TypeVar

import httpx
from httpx_sse import EventSource
from typing_extensions import Self, Unpack

from . import _routes as routes
from ._call import Call, Feed, Pages, reaching
from ._errors import NotFound, raise_for
from ._options import Options
from ._results import Info
from ._server import client_settings

P = ParamSpec("P")
T = TypeVar("T")


class _Resource:
    def __init__(self, http: httpx.Client, path: str) -> None:
        self._http, self._path = http, path

    def _send(self, call: Call[T]) -> T:
        with reaching(self._http.base_url):
            reply = self._http.request(**call.request.arguments())
        return call.result(reply)


def _call(route: Callable[Concatenate[str, P], Call[T]]) -> Callable[Concatenate[_Resource, P], T]:
    @wraps(route)
    def method(self: _Resource, /, *args: P.args, **named: P.kwargs) -> T:
        return self._send(route(self._path, *args, **named))

    return method


def _feed(
    route: Callable[Concatenate[str, P], Feed[T]],
) -> Callable[Concatenate[_Resource, P], Generator[T, None, None]]:
    @wraps(route)
    def method(self: _Resource, /, *args: P.args, **named: P.kwargs) -> Generator[T, None, None]:
        feed = route(self._path, *args, **named)
        with reaching(self._http.base_url), self._http.stream(**feed.request.arguments()) as reply:
            if not reply.is_success:
                reply.read()
                raise_for(reply)
            for event in EventSource(reply).iter_sse():
                if event.data:
                    yield feed.read(event.json())

    return method


def _pages(
    route: Callable[Concatenate[str, P], Pages[T]],
) -> Callable[Concatenate[_Resource, P], list[T]]:
    @wraps(route)
    def method(self: _Resource, /, *args: P.args, **named: P.kwargs) -> list[T]:
        pages = route(self._path, *args, **named)
        found, token = self._send(pages.at(None))
        while token:
            more, token = self._send(pages.at(token))
            found += more
        return found

    return method


class Files(_Resource):
    """A sandbox's files. A relative path starts at its home folder."""

    read = _call(routes.read_file)
    read_text = _call(routes.read_text)
    write = _call(routes.write_file)
    exists = _call(routes.file_exists)
    rename = _call(routes.rename_file)
    remove = _call(routes.remove_file)
    make_folder = _call(routes.make_folder)
    list = _call(routes.list_files)


class Sandbox(_Resource):
    """As a context manager, it is killed on leaving."""

    def __init__(self, http: httpx.Client, info: Info) -> None:
        super().__init__(http, routes.sandbox_path(info.sandbox_id))
        self.id = info.sandbox_id
        self.warnings = info.warnings
        self.files = Files(http, self._path)

    @staticmethod
    def create(**options: Unpack[Options]) -> "Sandbox":
        """On the server in STOCKADE_URL, or else on a private one that ends with this process."""
        return _usual_client().create(**options)

    @staticmethod
    def connect(sandbox_id: str) -> "Sandbox":
        return _usual_client().connect(sandbox_id)

    def fork(self, count: int = 1) -> list["Sandbox"]:
        """New sandboxes that start as this one is now."""
        return [Sandbox(self._http, info) for info in self._send(routes.fork(self._path, count))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(NotFound):
            self.kill()

    info = _call(routes.info)
    set_timeout = _call(routes.set_timeout)
    pause = _call(routes.pause)
    resume = _call(routes.resume)
    kill = _call(routes.kill)
    run = _call(routes.run)
    stream = _feed(routes.stream)
    start = _call(routes.start)
    send = _call(routes.send)
    wait = _call(routes.wait)
    stop = _call(routes.stop)
    fetch = _call(routes.fetch)
    snapshot = _call(routes.snapshot)
    restore = _call(routes.restore)
    diff = _call(routes.diff)
    apply = _call(routes.apply)
    discard = _call(routes.discard)
    audit = _pages(routes.audit)
    follow = _feed(routes.follow)


class Engagement(_Resource):
    """A team of agents under one scope."""

    status = _call(routes.status)
    worldview = _call(routes.worldview)
    pause = _call(routes.pause)
    resume = _call(routes.resume)
    kill = _call(routes.kill)


class Client(_Resource):
    """One server. Without `url` or STOCKADE_URL, a private one is started."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        super().__init__(httpx.Client(**client_settings(url, api_key)), "")

    def create(self, **options: Unpack[Options]) -> Sandbox:
        return Sandbox(self._http, self._send(routes.create(options)))

    def connect(self, sandbox_id: str) -> Sandbox:
        return Sandbox(self._http, self._send(routes.info(routes.sandbox_path(sandbox_id))))

    def engage(self, file: str | os.PathLike[str], *, fresh: bool = False) -> Engagement:
        """Starts the engagement in a file on the server's machine."""
        return self.engagement(self._send(routes.engage(file, fresh)))

    def engagement(self, name: str) -> Engagement:
        return Engagement(self._http, routes.engagement_path(name))

    def close(self) -> None:
        """Its sandboxes live on until their timeouts."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    sandboxes = _pages(routes.sandboxes)
    audit = _pages(routes.audit)
    follow = _feed(routes.follow)
    check_policy = _call(routes.check_policy)
    call = _call(routes.call)


def _usual_client() -> Client:
    return _client_for(os.environ.get("STOCKADE_URL"), os.environ.get("STOCKADE_API_KEY"))


_client_for = cache(Client)
