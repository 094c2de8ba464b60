"""Times `stockade run -- true` beside bubblewrap with all namespaces."""

import argparse
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from sealed import Timing, interleave, leave_the_network, parse_options

ACCOUNTS = {"unprivileged": 42999, "root": 0}
# The kernel tears namespaces down in the background. This keeps that out of the next start.
PAUSE_SECONDS = 0.03


def bubblewrap(workspace: Path) -> list[str]:
    system = [path for path in ("/usr", "/etc", "/bin", "/lib", "/lib64") if os.path.exists(path)]
    return [
        *("bwrap", "--unshare-all", "--die-with-parent", "--new-session"),
        *(word for path in system for word in ("--ro-bind", path, path)),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
        *("--bind", str(workspace), str(workspace)),
    ]


def measure(binary: Path, uid: int, rounds: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        workspace = home / "project"
        workspace.mkdir()
        for path in (home, workspace):
            os.chown(path, uid, uid)
        launchers = {
            "bubblewrap": bubblewrap(workspace),
            "stockade": [str(shutil.copy(binary, home)), "run"],
        }

        def run(launcher: list[str]) -> None:
            subprocess.run(
                [*launcher, "--", "true"],
                check=True,
                cwd=workspace,
                env={"HOME": folder, "PATH": "/usr/bin:/bin"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )

        # Changing user in each child would force a slow fork, which would pad both figures.
        os.setresgid(uid, uid, 0)
        os.setresuid(uid, uid, 0)
        try:
            contenders = {name: partial(run, launcher) for name, launcher in launchers.items()}
            return interleave(contenders, rounds, PAUSE_SECONDS)
        finally:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    options = parse_options(parser)
    leave_the_network()

    print("| User | bubblewrap p50, p99 | Stockade p50, p99 | Ratio of p50 |\n|---|---|---|---|")
    for account, uid in ACCOUNTS.items():
        timings = measure(options.binary, uid, options.rounds)
        cells = [f"{timing.p50:.1f} ms, {timing.p99:.1f} ms" for timing in timings.values()]
        ratio = timings["stockade"].p50 / timings["bubblewrap"].p50
        print(f"| {account} | {' | '.join(cells)} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
