"""Times review mode's start and `diff` against the size of the repository and of the change."""

import argparse
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from sealed import ACCOUNTS, interleave, leave_the_network, parse_options

FILES_PER_FOLDER = 25
CONTENT = "".join(f"line {number}\n" for number in range(100))
# The kernel tears namespaces down in the background. This keeps that out of the next start.
PAUSE_SECONDS = 0.03


class Bench:
    def __init__(self, home: Path, binary: Path):
        self.home = home
        self.binary = str(binary)

    def call(self, folder: Path, *command: str, input: str = "") -> None:
        environment = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        subprocess.run(
            command,
            check=True,
            cwd=folder,
            env=environment,
            input=input.encode(),
            capture_output=True,
        )

    def repository(self, name: str, count: int) -> tuple[Path, list[str]]:
        top = self.home / name
        top.mkdir()
        paths = [f"p{n // 1000}/m{n // FILES_PER_FOLDER}/f{n}.txt" for n in range(count)]
        for path in paths:
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_text(CONTENT)
        if paths:
            identity = "-c user.name=bench -c user.email=bench@example.test"
            self.call(top, "sh", "-ec", f"git init -q; git add .; git {identity} commit -qm all")
        return top, paths

    def starts(self, account: str, large: Path, rounds: int) -> str:
        empty, _ = self.repository("empty", 0)
        run = [self.binary, "run", "--workspace-mode"]
        contenders = {
            "direct": partial(self.call, empty, *run, "direct", "--", "true"),
            "empty": partial(self.call, empty, *run, "review", "--", "true"),
            "large": partial(self.call, large, *run, "review", "--", "true"),
        }
        times = interleave(contenders, rounds, PAUSE_SECONDS)
        cells = " | ".join(f"{time.p50:.1f} ms" for time in times.values())
        return f"| {account} | {cells} | {times['large'].p50 / times['empty'].p50:.2f} |"

    def diff(self, top: Path, paths: list[str], changed: int, rounds: int) -> str:
        """Beside `git diff`, on the same edits once they have been applied."""
        edit = "while read path; do echo more >> $path; done"
        chosen = "".join(f"{path}\n" for path in paths[:: len(paths) // changed][:changed])
        self.call(top, self.binary, "run", "--", "sh", "-c", edit, input=chosen)
        ours = interleave({"diff": partial(self.call, top, self.binary, "diff")}, rounds)["diff"]
        self.call(top, self.binary, "apply")
        git = interleave({"diff": partial(self.call, top, "git", "diff")}, rounds)["diff"]
        self.call(top, "git", "checkout", "-q", ".")
        return f"| {len(paths):,} | {changed:,} | {ours.p50:.1f} ms | {git.p50:.1f} ms |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000, help="at least 500")
    parser.add_argument("--rounds", type=int, default=100)
    options = parse_options(parser)
    leave_the_network()

    starts, diffs = [], []
    for account, uid in ACCOUNTS.items():
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            os.chown(folder, uid, uid)
            bench = Bench(Path(folder), Path(shutil.copy(options.binary, folder)))
            os.setresgid(uid, uid, 0)
            os.setresuid(uid, uid, 0)
            try:
                large = bench.repository("large", options.files)
                starts.append(bench.starts(account, large[0], options.rounds))
                if uid != 0:
                    for top, paths in [bench.repository("small", options.files // 50), large]:
                        for changed in sorted({1, 10, options.files // 500, options.files // 50}):
                            diffs.append(bench.diff(top, paths, changed, options.rounds // 5 + 2))
            finally:
                os.setresuid(0, 0, 0)
                os.setresgid(0, 0, 0)

    print(f"| User | Direct, empty | Review, empty | Review, {options.files:,} files | Ratio |")
    print("|---|---|---|---|---|", *starts, "", sep="\n")
    print("| Files | Changed | `stockade diff` | `git diff` |\n|---|---|---|---|", *diffs, sep="\n")


if __name__ == "__main__":
    main()
