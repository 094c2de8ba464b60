"""Looks at what `stockade image` has stored."""

import json
import tarfile

from harness.stockade import Stockade


def images(stockade: Stockade) -> list[dict]:
    return json.loads(stockade.cli("image", "ls", "--json").ok().stdout)


def names(stockade: Stockade) -> set[str]:
    return {name for image in images(stockade) for name in image["names"]}


def image(stockade: Stockade, name: str) -> dict:
    [found] = [image for image in images(stockade) if name in image["names"]]
    return found


def archive(stockade: Stockade, name: str) -> tarfile.TarFile:
    return tarfile.open(stockade.state / "images/sha256" / image(stockade, name)["id"] / "root.tar")


def files(stockade: Stockade, name: str) -> dict[str, str]:
    """All but the folders: each file's text, and each symbolic link as `-> TARGET`."""
    with archive(stockade, name) as tar:
        return {
            entry.name: f"-> {entry.linkname}"
            if entry.issym()
            else tar.extractfile(entry).read().decode(errors="replace")
            for entry in tar
            if not entry.isdir()
        }
