"""Package registries that each hold one tiny package. Each function returns an origin's files."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from mocks.origin import Reply

# What the installed package yields, whatever its language.
CONTENT = "the canary package"


def npm(host: str, name: str) -> dict[str, Reply]:
    manifest = {"name": name, "version": "1.0.0"}
    tarball = _tarball(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": f"module.exports = '{CONTENT}'",
        }
    )
    path = f"/{name}/-/canary-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    dist = {"tarball": f"https://{host}{path}", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": manifest | {"dist": dist}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {"/" + name.replace("/", "%2f"): Reply.json(listing), path: Reply(tarball)}


def pypi() -> dict[str, Reply]:
    info = "canary-1.0.dist-info"
    files = {
        "canary.py": f"CONTENT = {CONTENT!r}\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: canary\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    wheel, name = _zip(files), "canary-1.0-py3-none-any.whl"
    link = f'<a href="/files/{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    return {
        "/simple/canary/": Reply(f"<!DOCTYPE html>{link}", headers={"Content-Type": "text/html"}),
        f"/files/{name}": Reply(wheel),
    }


def cargo(host: str) -> dict[str, Reply]:
    crate = _tarball(
        {
            "canary-1.0.0/Cargo.toml": '[package]\nname = "canary"\nversion = "1.0.0"\n',
            "canary-1.0.0/src/lib.rs": f"// {CONTENT}\n",
        }
    )
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": "canary", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    return {
        "/config.json": Reply.json({"dl": f"https://{host}/crates"}),
        "/ca/na/canary": Reply.json(entry),
        "/crates/canary/1.0.0/download": Reply(crate),
    }


def go(module: str) -> dict[str, Reply]:
    definition = f"module {module}\n"
    source = {
        f"{module}@v1.0.0/go.mod": definition,
        f"{module}@v1.0.0/canary.go": f"package canary // {CONTENT}\n",
    }
    return {
        f"/{module}/@v/v1.0.0.info": Reply.json({"Version": "v1.0.0"}),
        f"/{module}/@v/v1.0.0.mod": Reply(definition),
        f"/{module}/@v/v1.0.0.zip": Reply(_zip(source)),
    }


def _tarball(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _zip(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()
