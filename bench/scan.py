"""Times `stockade scan data` beside Kingfisher on source code, and alone on hostile input.

Kingfisher comes from `pip install kingfisher-bin`. Times are CPU time, less that of start-up.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sealed import leave_the_network

MEGABYTE = 1_000_000
# All but names and addresses, which are found by their context.
PATTERNED = "secrets,email,phone,credit_card,ssn,iban,ip_address"
SUFFIXES = {".rs", ".py", ".c", ".h", ".js", ".ts", ".go", ".java"}
# Each is repeated, to meet one rule's anchor as often as possible or to keep it reading.
HOSTILE = [
    *("a", "1", "1 ", "1.", "1-", "+1 ", "4111 ", "a:", "a1::", "DE89 ", "1 A ", "Via A 1 ", "@"),
    *("a@", "a@b.io ", "://a:b@", "sk-", " sk-" + "a-" * 12, "eyJ-", "eyJ" + "a" * 20 + " ", "key"),
    *("password=", "PASSWORD=", 'password="', "password: a1 ", "Bearer ", "curl ", "name: A "),
    *("addr:", "name,", "name,a\n", 'name,a\n"', "-----BEGIN PRIVATE KEY-----", "PuTTY-User-Key "),
]


def cpu_seconds(command: list[str], folder: Path) -> float:
    process = subprocess.Popen(
        [*command, folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    # Each has a status of its own for "found something".
    if process.returncode not in (0, 1, 200):
        raise SystemExit(f"{' '.join(command)} {folder} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime


def sources(roots: list[Path]) -> list[bytes]:
    """Without duplicates, which Kingfisher would skip."""
    paths = sorted(path for root in roots for path in root.rglob("*") if path.suffix in SUFFIXES)
    return list(dict.fromkeys(path.read_bytes() for path in paths if path.is_file()))


def bodies(files: list[bytes]) -> Iterator[bytes]:
    whole = b"".join(files)
    return (whole[start : start + MEGABYTE] for start in range(0, len(whole), MEGABYTE))


def write(folder: Path, contents: Iterator[bytes]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / f"{number}.txt").write_bytes(content)
    return folder


def net_seconds(commands: list[list[str]], folder: Path, empty: Path, rounds: int) -> list[float]:
    """The median for each command. They take turns, after a round that fills the caches."""
    samples = [
        [cpu_seconds(command, folder) - cpu_seconds(command, empty) for command in commands]
        for _ in range(rounds + 1)
    ]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = [Path.home() / ".cargo/registry/src", Path("target/test-tools/venv/lib")]
    parser.add_argument("sources", type=Path, nargs="*", default=defaults)
    parser.add_argument("--binary", default="target/release/stockade")
    parser.add_argument("--kingfisher", default="kingfisher")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for program in (options.binary, options.kingfisher):
        if not shutil.which(program):
            parser.error(f"there is no {program}. Build or install it, or give its path.")
    leave_the_network()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        work = Path(name)
        empty = write(work / "empty", iter([]))
        stockade = [options.binary, "scan", "data", "--no-model"]
        kingfisher = [
            *(options.kingfisher, "scan", "--jobs=1", "--no-validate", "--no-update-check"),
            *("--git-history=none", f"--rule-cache-dir={work / 'rules'}"),
        ]
        files = sources(options.sources)
        size = sum(map(len, files)) / MEGABYTE
        print(f"| {size:.0f} MB of source code | Kingfisher | Secrets and patterns | All types |")
        print("|---|---|---|---|")
        contenders = [kingfisher, [*stockade, f"--types={PATTERNED}"], stockade]
        for label, contents in (
            ("in bodies of 1 MB", bodies(files)),
            (f"as {len(files)} files", iter(files)),
        ):
            folder = write(work / "code", contents)
            theirs, *ours = net_seconds(contenders, folder, empty, options.rounds)
            cells = (f"{size / own:.0f} MB/s, {theirs / own:.1f} times" for own in ours)
            print(f"| {label} | {size / theirs:.0f} MB/s | {' | '.join(cells)} |", flush=True)

        print("\n| Hostile input | 1 MB | 8 MB | Ratio, 8 if linear |\n|---|---|---|---|")
        for unit in HOSTILE:
            texts = (unit.encode() * (length * MEGABYTE // len(unit)) for length in (1, 8))
            short, long = (
                net_seconds([stockade], write(work / "hostile", iter([text])), empty, 1)[0]
                for text in texts
            )
            print(
                f"| `{unit!r}` | {short * 1000:.0f} ms | {long * 1000:.0f} ms |",
                f"{long / short:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
