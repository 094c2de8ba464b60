"""Small images, in each form that they travel in."""

import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
PROGRAMS = ["sh", "cat", "chmod", "id", "mkdir", "mktemp", "rm", "sleep"]


@dataclass
class Link:
    target: str
    kind: bytes = tarfile.SYMTYPE


type Files = dict[str, str | bytes | Link]


def tar(files: Files) -> bytes:
    """A name that ends in a slash is a folder."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o1777 if name == "tmp/" else 0o755
            if isinstance(content, Link):
                info.type, info.linkname, content = content.kind, content.target, b""
            elif name.endswith("/"):
                info.type = tarfile.DIRTYPE
            data = content.encode() if isinstance(content, str) else content
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def describe(media_type: str, data: bytes, **more) -> dict:
    return {"mediaType": media_type, "digest": digest(data), "size": len(data), **more}


@dataclass
class Image:
    layers: list[Files]
    settings: dict = field(default_factory=dict)
    architecture: str = ARCHITECTURE

    def __post_init__(self):
        self.tars = [tar(files) for files in self.layers]
        self.compressed = [gzip.compress(layer, mtime=0) for layer in self.tars]
        self.platform = {"os": "linux", "architecture": self.architecture}
        root = {"type": "layers", "diff_ids": [digest(layer) for layer in self.tars]}
        self.config = json.dumps(self.platform | {"config": self.settings, "rootfs": root}).encode()
        layer_type = "application/vnd.oci.image.layer.v1.tar+gzip"
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("application/vnd.oci.image.config.v1+json", self.config),
            "layers": [describe(layer_type, layer) for layer in self.compressed],
        }
        self.manifest = json.dumps(manifest).encode()
        self.blobs = [self.config, *self.compressed]


def index(*images: Image, names: tuple[str, ...] = ()) -> bytes:
    entries = [describe(MANIFEST, image.manifest, platform=image.platform) for image in images]
    for entry, name in zip(entries, names, strict=False):
        entry["annotations"] = {"org.opencontainers.image.ref.name": name}
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).encode()


def blob_path(data: bytes) -> str:
    return "blobs/" + digest(data).replace(":", "/")


def layout(*images: Image, names: tuple[str, ...] = ()) -> Files:
    blobs = [blob for image in images for blob in [image.manifest, *image.blobs]]
    return {
        "oci-layout": '{"imageLayoutVersion": "1.0.0"}',
        "index.json": index(*images, names=names),
        **{blob_path(blob): blob for blob in blobs},
    }


def docker_save(image: Image, *names: str) -> Files:
    """As Docker wrote it before version 25, where a repeated layer is a link."""
    config = digest(image.config).removeprefix("sha256:") + ".json"
    files: Files = {config: image.config}
    for number, layer in enumerate(image.tars):
        first = image.tars.index(layer)
        files[f"{number}/layer.tar"] = layer if first == number else Link(f"../{first}/layer.tar")
    layers = [f"{number}/layer.tar" for number in range(len(image.tars))]
    listed = {"Config": config, "RepoTags": names or None, "Layers": layers}
    return files | {"manifest.json": json.dumps([listed])}


@cache
def small_root() -> dict:
    """A few of this machine's programs, with their libraries."""
    paths = {name: shutil.which(name) for name in PROGRAMS}
    libraries = re.findall(
        r"(/\S+) \(", subprocess.check_output(["ldd", *paths.values()], text=True)
    )
    return {
        **{f"usr/bin/{name}": Path(path).read_bytes() for name, path in paths.items()},
        **{path[1:]: Path(path).read_bytes() for path in libraries},
        "bin": Link("usr/bin"),
        "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "old/file": "old",
        "gone": "old",
        "tmp/": "",
    }
