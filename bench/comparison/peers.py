"""Fetches the programs that Stockade is compared with, without installing any on the machine."""

import subprocess
import sys
import tempfile
from pathlib import Path


def unpack(tools: Path, name: str, *packages: str) -> Path:
    """Unpacks Debian packages into `tools/name`. Installing nginx would start it."""
    root = tools / name
    if root.exists():
        return root
    print(f"Unpacking {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=tools) as folder:
        download = ["apt-get", "download", "-qq", *packages]
        if subprocess.run(download, cwd=folder, capture_output=True).returncode:
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            subprocess.run(download, cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, "root"], cwd=folder, check=True)
        Path(folder, "root").rename(root)
    return root


def python_program(tools: Path, name: str, *requirements: str) -> Path:
    """Makes the virtual environment `tools/name`, and returns its `bin`."""
    venv = tools / name
    stamp, wanted = venv / "installed.txt", "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {name}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
        install = ["pip", "install", "--link-mode=copy", "--python", str(venv), *requirements]
        subprocess.run([*uv, *install], check=True)
        stamp.write_text(wanted)
    return venv / "bin"
