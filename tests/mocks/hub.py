"""A model hub that serves folders the way huggingface.co serves repositories."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from mocks.internet import Internet
from mocks.origin import Crash, Reply, Request

CHUNK = 1 << 20


class Hub:
    """Weights are behind a redirect to `storage`, as on the real one."""

    def __init__(self, internet: Internet, models: dict[str, Path], name: str = "hub.test"):
        self.site, self.storage = internet.origin(name), internet.origin("storage.test")
        self.site.handler, self.storage.handler = self._answer, self._send
        self.url = f"https://{name}"
        self.models = models
        # Tests set these: no byte of the weights past this one is sent, or all are sent reversed.
        self.breaks_at: int | None = None
        self.is_corrupt = False

    def _answer(self, request: Request) -> Reply:
        name = request.path.removeprefix("/api/models/").removesuffix("/tree/main")
        if name in self.models:
            return Reply.json([_describe(path) for path in self.models[name].iterdir()])
        name, _, file = request.path[1:].partition("/resolve/main/")
        if name not in self.models:
            return Reply(status=404)
        if file.endswith(".safetensors"):
            return Reply(status=302, headers={"Location": f"https://storage.test{request.path}"})
        return Reply((self.models[name] / file).read_bytes())

    def _send(self, request: Request) -> Reply:
        name, _, file = request.path[1:].partition("/resolve/main/")
        path = self.models[name] / file
        size = path.stat().st_size
        start = int(request.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        headers = {"Content-Length": str(size - start)}
        if "Range" in request.headers:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        return Reply(self._chunks(path, start), 206 if "Range" in request.headers else 200, headers)

    def _chunks(self, path: Path, start: int) -> Iterable[bytes]:
        with path.open("rb") as file:
            file.seek(start)
            if self.breaks_at is not None:
                yield file.read(self.breaks_at - start)
                raise Crash
            while chunk := file.read(CHUNK):
                yield chunk[::-1] if self.is_corrupt else chunk


def _describe(path: Path) -> dict:
    entry = {"type": "file", "path": path.name, "size": path.stat().st_size, "oid": "0" * 40}
    if path.suffix == ".safetensors":
        with path.open("rb") as file:
            return entry | {"lfs": {"oid": hashlib.file_digest(file, "sha256").hexdigest()}}
    return entry | {
        "oid": hashlib.sha1(b"blob %d\0" % entry["size"] + path.read_bytes()).hexdigest()
    }
