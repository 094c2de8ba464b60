"""The image `base`, imported once for a whole test run and mounted into each test's store."""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.machine import Account

TOOLS = Path(os.environ.get("STOCKADE_TEST_TOOLS", Path(__file__).parents[2] / "target/test-tools"))
ROOT_TAR = TOOLS / "root.tar"
SHARED_VARIABLE = "STOCKADE_TEST_SHARED"


def share_between_workers() -> Callable[[], None]:
    """Makes the folder that the workers find through their environment. Returns its remover."""
    folder = os.environ[SHARED_VARIABLE] = tempfile.mkdtemp(prefix="stockade-", dir="/var/tmp")
    return lambda: shutil.rmtree(folder, ignore_errors=True)


def mount(binary: Path, state: Path, account: Account) -> Path:
    """Returns the image's folder in the store under `state`."""
    original = _copy_for(account, binary)
    store = state / "images"
    target = store / "sha256" / original.name
    for folder in (state, store, target.parent, target):
        folder.mkdir(mode=0o700, exist_ok=True)
        os.chown(folder, account.uid, account.gid)
    subprocess.run(["mount", "--no-mtab", "--bind", original, target], check=True)

    path = store / "index.json"
    index = json.loads(path.read_text()) if path.exists() else {"version": 1, "pins": {}}
    index.setdefault("names", {})["base"] = f"sha256:{original.name}"
    path.write_text(json.dumps(index))
    os.chown(path, account.uid, account.gid)
    return target


def unmount(target: Path) -> None:
    subprocess.run(["umount", "--lazy", target], check=True)


def _copy_for(account: Account, binary: Path) -> Path:
    """One for each uid, since what Stockade derives from an image belongs to the account."""
    shared = Path(os.environ[SHARED_VARIABLE])
    with (shared / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        imported = shared / "imported"
        if not (imported / "images/index.json").exists():
            command = [binary, "image", "import", ROOT_TAR, "base"]
            subprocess.run(command, env={"STOCKADE_HOME": str(imported)}, check=True)
        [image] = (imported / "images/sha256").iterdir()
        copy = shared / str(account.uid) / image.name
        if not copy.exists():
            (copy / "cache").mkdir(parents=True)
            os.link(image / "root.tar", copy / "root.tar")
            shutil.copy(image / "image.json", copy)
            for path in (copy, copy / "cache", copy / "image.json"):
                os.chown(path, account.uid, account.gid)
        return copy
