"""Runs Stockade beside its peers, in turns, in one network namespace with no uplink."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from comparison import chat, download, growth, project, small_requests, startup, tables
from comparison.bench import Bench, Row, WrongResult
from sealed import leave_the_network, parse_options

PROJECT = Path(__file__).resolve().parent.parent
PAGE = PROJECT / "docs/performance.md"
TOOLS = PROJECT / "target/bench-tools"
# In the order of their lines in the tables.
ROWS: dict[str, Row] = {
    "startup": startup.ROW,
    "requests": small_requests.ROW,
    "download": download.ROW,
    "chat": chat.ROW,
    "project": project.ROW,
    "growth": growth.ROW,
}


def measure(row: Row, binary: Path, quick: bool) -> list[tables.Line]:
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="compare-") as name:
        top, folder = Path(name), Path(name, "row")
        folder.mkdir()
        top.chmod(0o755)
        folder.chmod(0o1777)
        copy = Path(shutil.copy(binary, top / "stockade"))
        return list(row.measure(Bench(binary=copy, tools=TOOLS, folder=folder, quick=quick)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ROWS, action="append", help="may be given several times")
    parser.add_argument("--quick", action="store_true", help="a few seconds a row; rough figures")
    parser.add_argument("--write", action="store_true", help="rewrite docs/performance.md's tables")
    options = parse_options(parser)
    if options.write and options.quick:
        parser.error("the figures of --quick are too rough to publish. Leave out one of the two.")
    rows = {name: row for name, row in ROWS.items() if name in (options.only or ROWS)}

    TOOLS.mkdir(parents=True, exist_ok=True)
    for row in rows.values():
        row.prepare(TOOLS)
    leave_the_network()

    lines: list[tables.Line] = []
    failed = []
    for name, row in rows.items():
        started = time.monotonic()
        try:
            lines += measure(row, options.binary, options.quick)
            print(f"Measured {name} in {time.monotonic() - started:.0f} s", file=sys.stderr)
        except WrongResult as problem:
            print(f"No figure for {name}: {problem}", file=sys.stderr)
            failed.append(name)

    for table, texts in tables.grouped(lines).items():
        print(f"\n{tables.render(table, texts.values())}")
    if options.write:
        partial = bool(options.only or failed)
        PAGE.write_text(tables.rewrite(PAGE.read_text(), lines, keep_others=partial))
    if failed:
        sys.exit(f"Wrong results in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
