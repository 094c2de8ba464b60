"""The same client for asyncio."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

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
    def __init__(self, http: httpx.AsyncClient, path: str) -> None:
        self._http, self._path = http, path

    async def _send(self, call: Call[T]) -> T:
        with reaching(self._http.base_url):
            reply = await self._http.request(**call.request.arguments())
        return call.result(reply)


def _call(
    route: Callable[Concatenate[str, P], Call[T]],
) -> Callable[Concatenate[_Resource, P], Coroutine[Any, Any, T]]:
    @wraps(route)
    async def method(self: _Resource, /, *args: P.args, **named: P.kwargs) -> T:
        return await self._send(route(self._path, *args, **named))

    return method


def _feed(
    route: Callable[Concatenate[str, P], Feed[T]],
) -> Callable[Concatenate[_Resource, P], AsyncGenerator[T, None]]:
    @wraps(route)
    async def method(
        self: _Resource, /, *args: P.args, **named: P.kwargs
    ) -> AsyncGenerator[T, None]:
        feed = route(self._path, *args, **named)
        with reaching(self._http.base_url):
            async with self._http.stream(**feed.request.arguments()) as reply:
                if not reply.is_success:
                    await reply.aread()
                    raise_for(reply)
                async for event in EventSource(reply).aiter_sse():
                    if event.data:
                        yield feed.read(event.json())

    return method


def _pages(
    route: Callable[Concatenate[str, P], Pages[T]],
) -> Callable[Concatenate[_Resource, P], Coroutine[Any, Any, list[T]]]:
    @wraps(route)
    async def method(self: _Resource, /, *args: P.args, **named: P.kwargs) -> list[T]:
        pages = route(self._path, *args, **named)
        found, token = await self._send(pages.at(None))
        while token:
            more, token = await self._send(pages.at(token))
            found += more
        return found

    return method


class AsyncFiles(_Resource):
    """A sandbox's files. A relative path starts at its home folder."""

    read = _call(routes.read_file)
    read_text = _call(routes.read_text)
    write = _call(routes.write_file)
    exists = _call(routes.file_exists)
    rename = _call(routes.rename_file)
    remove = _call(routes.remove_file)
    make_folder = _call(routes.make_folder)
    list = _call(routes.list_files)


class AsyncSandbox(_Resource):
    """As a context manager, it is killed on leaving."""

    def __init__(self, http: httpx.AsyncClient, info: Info) -> None:
        super().__init__(http, routes.sandbox_path(info.sandbox_id))
        self.id = info.sandbox_id
        self.warnings = info.warnings
        self.files = AsyncFiles(http, self._path)

    @staticmethod
    async def create(**options: Unpack[Options]) -> "AsyncSandbox":
        """On the server in STOCKADE_URL, or else on a private one that ends with this process."""
        return await (await _usual_client()).create(**options)

    @staticmethod
    async def connect(sandbox_id: str) -> "AsyncSandbox":
        return await (await _usual_client()).connect(sandbox_id)

    async def fork(self, count: int = 1) -> list["AsyncSandbox"]:
        """New sandboxes that start as this one is now."""
        return [
            AsyncSandbox(self._http, info)
            for info in await self._send(routes.fork(self._path, count))
        ]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(NotFound):
            await self.kill()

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


class AsyncEngagement(_Resource):
    """A team of agents under one scope."""

    status = _call(routes.status)
    worldview = _call(routes.worldview)
    pause = _call(routes.pause)
    resume = _call(routes.resume)
    kill = _call(routes.kill)


class AsyncClient(_Resource):
    """One server. Without `url` or STOCKADE_URL, a private one is started."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, keep_alive: bool = True
    ) -> None:
        super().__init__(httpx.AsyncClient(**client_settings(url, api_key, keep_alive)), "")

    async def create(self, **options: Unpack[Options]) -> AsyncSandbox:
        return AsyncSandbox(self._http, await self._send(routes.create(options)))

    async def connect(self, sandbox_id: str) -> AsyncSandbox:
        return AsyncSandbox(
            self._http, await self._send(routes.info(routes.sandbox_path(sandbox_id)))
        )

    async def engage(self, file: str | os.PathLike[str], *, fresh: bool = False) -> AsyncEngagement:
        """Starts the engagement in a file on the server's machine."""
        return self.engagement(await self._send(routes.engage(file, fresh)))

    def engagement(self, name: str) -> AsyncEngagement:
        return AsyncEngagement(self._http, routes.engagement_path(name))

    async def close(self) -> None:
        """Its sandboxes live on until their timeouts."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    sandboxes = _pages(routes.sandboxes)
    audit = _pages(routes.audit)
    follow = _feed(routes.follow)
    check_policy = _call(routes.check_policy)
    call = _call(routes.call)


async def _usual_client() -> AsyncClient:
    """It keeps no idle connection, so nobody has to close it, and it is tied to no event loop."""
    return await asyncio.to_thread(AsyncClient, keep_alive=False)
