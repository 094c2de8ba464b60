"""Times a process-heavy and a file-heavy job with no sandbox, and with tracing off and on."""

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path

from sealed import interleave, leave_the_network, parse_options, unprivileged_home

POLICIES = {
    "Tracing off": "processes = false\nfiles = false",
    "Default": "",
    "With reads": "reads = true",
}
# Each does nothing but what is traced, so a real job loses less.
JOBS = {
    "Start {count} programs": "for n in $(seq {count}); do /bin/true an-argument-$n; done",
    "Copy, read and delete {count} files": "cp -r tree copy; grep -rc x copy; rm -r copy",
}
FILES_PER_FOLDER = 50


def make_tree(top: Path, count: int) -> None:
    for number in range(count):
        file = top / f"package-{number // FILES_PER_FOLDER}" / f"module-{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("some text\n" * 200)


def run(home: Path, *command: str | Path) -> str:
    return subprocess.run(
        command,
        check=True,
        cwd=home / "project",
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    ).stdout


def measure(home: Path, binary: Path, script: str, rounds: int) -> list[str]:
    """The cells of one row, and then how many events one run with reads left."""
    job = ("sh", "-ec", script)
    contenders = {"bare": partial(run, home, *job)}
    for number, (name, settings) in enumerate(POLICIES.items()):
        policy = home / f"policy-{number}.toml"
        policy.write_text(f'[sandbox]\nworkspace_mode = "direct"\n[audit]\n{settings}\n')
        contenders[name] = partial(run, home, binary, "run", "--policy", policy, "--", *job)
    timings = interleave(contenders, rounds)

    contenders["With reads"]()
    events = [json.loads(line) for line in run(home, binary, "audit", "--json").splitlines()]
    last = [event for event in events if event["sandbox_id"] == events[-1]["sandbox_id"]]
    traced = sum(event["kind"] in ("process", "file") for event in last)
    bare = timings.pop("bare").p50
    cells = [f"{timing.p50:.0f} ms ({timing.p50 / bare:.2f}x)" for timing in timings.values()]
    return [f"{bare:.0f} ms", *cells, str(traced)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--count", type=int, default=3000, help="programs, and files")
    options = parse_options(parser)
    leave_the_network()

    columns = ["Job", "No sandbox", *POLICIES, "Events with reads"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with unprivileged_home(options.binary) as (home, binary):
        make_tree(home / "project/tree", options.count)
        for name, script in JOBS.items():
            cells = measure(home, binary, script.format(count=options.count), options.rounds)
            print(f"| {name.format(count=options.count)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
