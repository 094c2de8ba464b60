"""Finds the server that is configured, or starts a private one."""

import atexit
import json
import os
import secrets
import shutil
import ssl
import subprocess
import tempfile
import threading
from functools import cache
from typing import Any

import httpx

from ._errors import StockadeError

_CONNECT_SECONDS = 10
_SHUTDOWN_SECONDS = 30
_starting = threading.Lock()


def client_settings(
    url: str | None, api_key: str | None, keep_alive: bool = True
) -> dict[str, Any]:
    url = url or os.environ.get("STOCKADE_URL")
    api_key = api_key or os.environ.get("STOCKADE_API_KEY")
    if not url:
        with _starting:
            url, api_key = _private_server()
    if not api_key:
        raise StockadeError(f"{url} needs a key. Set STOCKADE_API_KEY, or pass api_key.")
    is_local = httpx.URL(url).host in ("127.0.0.1", "::1", "localhost")
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {api_key}"},
        # The server times commands out, and a stream may stay silent.
        "timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS),
        "limits": httpx.Limits(
            max_connections=None, max_keepalive_connections=None if keep_alive else 0
        ),
        # A proxy would be handed the key, and would take the address for its own.
        "trust_env": not is_local,
        "verify": _roots(),
    }


@cache
def _roots() -> ssl.SSLContext:
    """The system's, and SSL_CERT_FILE. Loading them takes longer than making a sandbox."""
    return ssl.create_default_context()


@cache
def _private_server() -> tuple[str, str]:
    """It ends with this process, however that ends, and takes its sandboxes along."""
    binary = os.environ.get("STOCKADE_BINARY") or "stockade"
    if shutil.which(binary) is None:
        raise StockadeError(
            f"cannot find `{binary}`. Put it on PATH, name it in STOCKADE_BINARY, "
            "or set STOCKADE_URL to a running server."
        )
    key = secrets.token_urlsafe(32)
    flags = ["--listen=127.0.0.1:0", "--pool=0", "--log=off", "--exit-with-stdin"]
    with tempfile.TemporaryFile() as errors:
        server = subprocess.Popen(
            [binary, "serve", *flags],
            env=os.environ | {"STOCKADE_API_KEY": key},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            # Ctrl-C is for the program, which may still want its sandboxes while it cleans up.
            start_new_session=True,
        )
        ready = server.stdout.readline() if server.stdout else b""
        if not ready:
            server.communicate()
            errors.seek(0)
            raise StockadeError(f"the server did not start: {errors.read().decode().strip()}")
    atexit.register(_stop, server, os.getpid())
    return json.loads(ready)["url"], key


def _stop(server: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() != parent:
        return
    server.terminate()
    try:
        server.communicate(timeout=_SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
