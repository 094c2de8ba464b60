"""What is left once a process has ended: processes, cgroups, files and records."""

import ctypes
import json
import os
import stat
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.process import PATIENCE, wait_until
from harness.stockade import Stockade

PR_SET_CHILD_SUBREAPER = 36
# Under the state folder. Each is empty while no sandbox runs and no change is pending.
WORKING_FOLDERS = ["run", "live", "layers", "reviews"]


def descendants(pid: int) -> list[int]:
    children = defaultdict(list)
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = status.read_text().rpartition(")")[2].split()[1]
            children[int(parent)].append(int(status.parent.name))
    found = children[pid]
    for child in found:
        found += children[child]
    return found


def is_alive(pid: int) -> bool:
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def cgroups_of(supervisor: int) -> list[Path]:
    return list(Path("/sys/fs/cgroup").glob(f"**/stockade-{supervisor}-*"))


def picture(top: Path) -> dict[str, tuple]:
    def entry(path: Path) -> tuple:
        if path.is_symlink():
            return ("link", os.readlink(path))
        return (stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes())

    return {str(path.relative_to(top)): entry(path) for path in top.rglob("*")}


def mounts(pid: int | str = "self") -> list[str]:
    return Path(f"/proc/{pid}/mountinfo").read_text().splitlines()


class Aftermath:
    """The checks that follow a kill. Get one from `watching`."""

    def __init__(self, stockade: Stockade):
        self._stockade = stockade
        self._mounts = mounts()
        self._earlier = set(descendants(os.getpid()))

    def check_nothing_runs(self, patience: float = PATIENCE) -> None:
        def have_all_gone() -> bool:
            left = set(descendants(os.getpid())) - self._earlier
            for pid in left:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            return not left

        wait_until(have_all_gone, "every process to end", patience)
        assert mounts() == self._mounts, "something is left mounted"

    def check_on_record(self, origin, since: str) -> int:
        """Returns how many requests the origin has had, and forgets them."""
        wait_until(lambda: origin.https.open_connections == 0, "the origin to read all it was sent")
        listing = self._stockade.cli("audit", "--json", "--kind=http", f"--since={since}").ok()
        events = map(json.loads, listing.stdout.splitlines())
        allowed = {event["path"] for event in events if event["verdict"] == "allow"}
        paths, origin.requests = origin.paths, []
        assert set(paths) <= allowed, f"these are not on record: {set(paths) - allowed}"
        return len(paths)

    def check_chains(self) -> list[dict]:
        verified = self._stockade.cli("audit", "verify", "--json")
        assert verified.status == 0, f"the log does not verify: {verified}"
        return json.loads(verified.stdout)["sandboxes"]

    def check_cleared(self, supervisor: int) -> None:
        """For after the next start."""
        state = self._stockade.state
        left = [path for name in WORKING_FOLDERS for path in state.glob(f"{name}/*")]
        left += cgroups_of(supervisor)
        assert not left, f"these were not cleared: {left}"


@contextmanager
def watching(stockade: Stockade):
    """Makes this process the parent of every orphan, so that none can be overlooked."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield Aftermath(stockade)
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
