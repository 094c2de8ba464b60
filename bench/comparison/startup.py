"""`true` in a new sandbox, from the launcher's start to its exit."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sealed import ACCOUNTS, Timing, interleave

from comparison import peers, usage
from comparison.account import Account, Word, expect, finish
from comparison.bench import Bench, Row, WrongResult
from comparison.routes import milliseconds
from comparison.tables import Line, Table, headline

# The newest that runs on Node.js 20.
SANDBOX_RUNTIME = "@anthropic-ai/sandbox-runtime@0.0.75"
# The kernel tears namespaces down in the background. This keeps that out of the next start.
PAUSE_SECONDS = 0.03
TABLE = Table("startup", ("Launcher", "p50", "p99", "Ratio to bubblewrap", "Memory while idle"))

type Launchers = dict[str, list[Word]]


def bubblewrap(workspace: Path) -> list[str]:
    system = [path for path in ("/usr", "/etc", "/bin", "/lib", "/lib64") if os.path.exists(path)]
    return [
        *("bwrap", "--unshare-all", "--die-with-parent", "--new-session"),
        *(word for path in system for word in ("--ro-bind", path, path)),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
        *("--bind", str(workspace), str(workspace)),
    ]


def prepare(tools: Path) -> None:
    """No target depends on these two, so one that cannot be had is only reported."""
    try:
        peers.unpack(tools, "gvisor", "runsc")
    except subprocess.CalledProcessError as error:
        print(f"gVisor is not available: {error}", file=sys.stderr)
    try:
        folder = peers.unpack(tools, "sandbox-runtime", "socat", "libwrap0", "ripgrep")
        if not (folder / "node_modules/.bin/srt").exists():
            flags = ["--silent", "--ignore-scripts", "--no-audit", f"--prefix={folder}"]
            subprocess.run(["npm", "install", *flags, SANDBOX_RUNTIME], check=True)
    except subprocess.CalledProcessError as error:
        print(f"sandbox-runtime is not available: {error}", file=sys.stderr)


def slower_peers(bench: Bench, account: Account) -> Launchers:
    gvisor, runtime = (bench.folder / name for name in ("gvisor", "sandbox-runtime"))
    for copy in (gvisor, runtime):
        if (bench.tools / copy.name).exists():
            shutil.copytree(bench.tools / copy.name, copy, symlinks=True)
    account.env["PATH"] += f":{runtime}/usr/bin"
    account.env["LD_LIBRARY_PATH"] = ":".join(map(str, runtime.glob("usr/lib/*-linux-gnu")))
    state = f"--root={account.home}/runsc"
    return {
        "gVisor": [gvisor / "usr/bin/runsc", state, "--rootless", "--network=none", "do"],
        "sandbox-runtime": [runtime / "node_modules/.bin/srt"],
    }


def time_starts(account: Account, launchers: Launchers, rounds: int) -> dict[str, Timing]:
    starts = {name: partial(account.run, *words, "true") for name, words in launchers.items()}
    return interleave(starts, rounds, PAUSE_SECONDS)


def line(name: str, timing: Timing, base: Timing, account: Account, launcher: list[Word]) -> Line:
    idle = account.start(*launcher, "cat")
    expect(idle, "ready", "ready")
    memory = f"{usage.proportional_megabytes(usage.family(idle.pid)):.1f} MB"
    finish(idle)
    times = map(milliseconds, (timing.p50, timing.p99))
    return Line(TABLE, (name, *times, f"{timing.p50 / base.p50:.2f}", memory))


def measure(bench: Bench) -> Iterator[Line]:
    first: dict[str, Timing] = {}
    for user, uid in ACCOUNTS.items():
        account = Account(bench.folder / user, uid)
        launchers: Launchers = {
            "bubblewrap": [*bubblewrap(account.project), "--"],
            "Stockade": [bench.binary, "run", "--"],
        }
        timings = time_starts(account, launchers, 20 if bench.quick else 200)
        first = first or timings
        for name, timing in timings.items():
            yield line(f"{name}, {user}", timing, timings["bubblewrap"], account, launchers[name])

    account, able = Account(bench.folder / "peers"), {}
    for name, launcher in slower_peers(bench, account).items():
        try:
            account.run(*launcher, "true")
            able[name] = launcher
        except (OSError, WrongResult) as problem:
            print(f"{name} cannot run here: {problem}", file=sys.stderr)
            yield Line(TABLE, (f"{name}, unprivileged", "Cannot run here", "", "", ""))
    others = time_starts(account, able, 2 if bench.quick else 20)
    for name, timing in others.items():
        yield line(f"{name}, unprivileged", timing, first["bubblewrap"], account, able[name])

    ours, figures = first.pop("Stockade").p50, (first | others).items()
    theirs = "; ".join(f"{name} {milliseconds(timing.p50)}" for name, timing in figures)
    ratio = ours / first["bubblewrap"].p50
    yield headline("`run -- true`, namespace", milliseconds(ours), theirs, ratio, at_most=3)


ROW = Row(measure, prepare)
