"""Times one trial of `stockade eval run` beside a bare `stockade run -- true`."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from sealed import interleave, leave_the_network, parse_options, unprivileged_home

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

    with unprivileged_home(options.binary) as (home, binary):
        (home / "project").mkdir()
        measure(home, binary, options.task, options.rounds)


if __name__ == "__main__":
    main()
