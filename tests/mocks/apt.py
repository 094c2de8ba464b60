"""An apt repository of tiny packages, each holding one program that prints its package's name."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from mocks.origin import Origin, Reply


def serve(origin: Origin, *names: str) -> str:
    """Returns the line for `sources.list`. The program of package NAME is `NAME-mock`."""
    files, entries = {}, []
    for name in names:
        control = (
            f"Package: {name}\nVersion: 9:1\nArchitecture: all\nMaintainer: none\nDescription: x\n"
        )
        package = files[f"/{name}.deb"] = _package(name, control)
        checksum = hashlib.sha256(package).hexdigest()
        entries.append(f"{control}Filename: {name}.deb\nSize: {len(package)}\nSHA256: {checksum}\n")
    listing = files["/Packages"] = "\n".join(entries).encode()
    checksum = hashlib.sha256(listing).hexdigest()
    release = f"Date: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n {checksum} {len(listing)} Packages\n"
    files["/Release"] = release
    replies = {path: Reply(body) for path, body in files.items()}
    origin.handler = lambda request: replies.get(
        request.path.replace("/./", "/"), Reply(status=404)
    )
    return f"deb [trusted=yes] https://{origin.name}/ ./"


def _package(name: str, control: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        root, program = Path(scratch, "root"), f"usr/bin/{name}-mock"
        for path, text in {"DEBIAN/control": control, program: f"#!/bin/sh\necho {name}\n"}.items():
            (root / path).parent.mkdir(parents=True)
            (root / path).write_text(text)
        (root / program).chmod(0o755)
        subprocess.run(["dpkg-deb", "--build", root], check=True, stdout=subprocess.DEVNULL)
        return root.with_suffix(".deb").read_bytes()
