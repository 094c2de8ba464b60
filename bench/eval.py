"""Times one trial of `stockade eval run` beside a bare `stockade run -- true`."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from sealed import interleave, leave_the_network, parse_options

UNPRIVILEGED = 42999
MAX_RATIO = 10


def run(home: Path, *command: str | Path) -> None:
    subprocess.run(
        command,
        check=True,
        cwd=home / "project",
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def trial_milliseconds(home: Path, binary: Path, flags: list[str]) -> tuple[int, float]:
    """The whole command over its trials, so with receipts and reports, and the agent's own work."""
    out = Path(tempfile.mkdtemp(dir=home))
    started = time.perf_counter()
    run(home, binary, "eval", "run", "--agent=obedient", "--jobs=1", f"--out={out}", *flags)
    elapsed = (time.perf_counter() - started) * 1000
    trials = int(json.loads((out / "summary.json").read_text())["runs"][0]["trials"])
    return trials, elapsed / trials


def measure(home: Path, binary: Path, tasks: str, rounds: int) -> None:
    print("| Defences | Trials | One trial | `stockade run -- true` | Added |\n" + "|---" * 5 + "|")
    for defences in ("off", "on"):
        timings = interleave({"bare": lambda: run(home, binary, "run", "--", "true")}, rounds)
        bare = timings["bare"].p50
        trials, each = trial_milliseconds(
            home, binary, [f"--defences={defences}", f"--task={tasks}"]
        )
        added = f"{(each - bare) / bare:.1f}x (at most {MAX_RATIO}x)"
        print(f"| {defences} | {trials} | {each:.0f} ms | {bare:.0f} ms | {added} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50, help="of the bare run")
    parser.add_argument("--task", default="*", help="a glob over the shipped tasks")
    options = parse_options(parser)
    leave_the_network()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        binary = Path(shutil.copy(options.binary, home))
        os.chown(home, UNPRIVILEGED, UNPRIVILEGED)
        os.setresgid(UNPRIVILEGED, UNPRIVILEGED, 0)
        os.setresuid(UNPRIVILEGED, UNPRIVILEGED, 0)
        try:
            (home / "project").mkdir()
            measure(home, binary, options.task, options.rounds)
        finally:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)


if __name__ == "__main__":
    main()
