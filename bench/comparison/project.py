"""Clones, installs and tests a small Express service, with and without a sandbox."""

import base64
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from sealed import summarise

from comparison import hosts, usage
from comparison.account import Account, Word, expect, finish
from comparison.bench import Bench, Row, check
from comparison.tables import Line, Table, headline

SOURCES = Path(__file__).parent / "sample_project"
# It fixes the versions of the 150 indirect dependencies, in place of a lock file.
RELEASED_BEFORE = "2025-01-01"
GIT, REGISTRY = "git.test", "registry.test"
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
# As it comes, whatever this machine's settings are.
NPM = "npm --globalconfig=/dev/null --no-update-notifier"
JOB = (
    f"git clone --quiet https://{GIT}/notes.git && cd notes && "
    f"{NPM} ci --no-audit --no-fund && {NPM} test"
)
TABLE = Table("project", ("Clone, install and test", "p50", "p99", "Ratio", "Supervisor's peak"))


def prepare(tools: Path) -> None:
    """Locks the project's dependencies, and keeps their tarballs for the mock registry."""
    kept = tools / "sample-project"
    manifest = kept / "package.json"
    if manifest.exists() and manifest.read_text() == (SOURCES / "package.json").read_text():
        return
    print("Downloading the sample project's dependencies", file=sys.stderr)
    shutil.rmtree(kept, ignore_errors=True)
    (kept / "tarballs").mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=tools) as name:
        folder = Path(name)
        shutil.copy(SOURCES / "package.json", folder)
        install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--cache=cache"]
        subprocess.run([*install, f"--before={RELEASED_BEFORE}"], cwd=folder, check=True)
        lock = json.loads((folder / "package-lock.json").read_text())
        for number, package in enumerate(lock["packages"].values()):
            if "integrity" not in package or package.get("os"):
                continue
            algorithm, _, digest = package["integrity"].partition("-")
            key = base64.b64decode(digest).hex()
            cached = folder / "cache/_cacache/content-v2" / algorithm / key[:2] / key[2:4] / key[4:]
            shutil.copy(cached, kept / f"tarballs/{number}.tgz")
            package["resolved"] = f"https://{REGISTRY}/{number}.tgz"
    (kept / "package-lock.json").write_text(json.dumps(lock, indent=2))
    shutil.copy(SOURCES / "package.json", manifest)


def make_repository(folder: Path, lock: Path) -> Path:
    repository = Path(shutil.copytree(SOURCES, folder / "repository"))
    shutil.copy(lock, repository)
    (repository / ".gitignore").write_text("node_modules\n")
    git = ["git", "-c", "user.name=Mock", "-c", f"user.email=mock@{GIT}"]
    for words in ["init -q -b main", "add .", "commit -q -m Start"]:
        subprocess.run([*git, *words.split()], cwd=repository, check=True)
    return repository


def mocks(repository: Path, tarballs: Path) -> type[hosts.Handler]:
    files = {f"/{file.name}": file.read_bytes() for file in tarballs.iterdir()}

    class Mocks(hosts.Handler):
        def do_GET(self) -> None:
            if self.path in files:
                self.reply(files[self.path], "application/octet-stream")
            else:
                self.upload_pack("advertisement", b"", "--advertise-refs")

        def do_POST(self) -> None:
            body = self.body()
            is_packed = self.headers["Content-Encoding"] == "gzip"
            self.upload_pack("result", gzip.decompress(body) if is_packed else body)

        def upload_pack(self, kind: str, request: bytes, *flags: str) -> None:
            command: list[Word] = ["git", "upload-pack", "--stateless-rpc", *flags, repository]
            env = {"PATH": os.defpath, "GIT_PROTOCOL": "version=2"}
            output = subprocess.check_output(command, input=request, env=env)
            self.reply(output, f"application/x-git-upload-pack-{kind}")

    return Mocks


class Contenders:
    """Each run has an empty workspace, and an empty home in memory, as a sandbox does."""

    def __init__(self, bench: Bench, authority: Path):
        self.account = Account(bench.folder / "home")
        self.runs = 0
        policy = bench.folder / "policy.toml"
        policy.write_text(f"[network]\nallow = {[GIT, REGISTRY]}\ntrust = ['{authority}']\n")
        self.stockade: list[Word] = [bench.binary, "run", f"--policy={policy}"]
        self.bare_home = self.account.make(bench.folder / "bare-home")
        roots = bench.folder / "roots.pem"
        roots.write_text(SYSTEM_ROOTS.read_text() + authority.read_text())
        self.bare_env = {
            "HOME": str(self.bare_home),
            "GIT_SSL_CAINFO": str(roots),
            "NODE_EXTRA_CA_CERTS": str(authority),
        }

    def workspace(self) -> Path:
        self.runs += 1
        # Review mode flushes the disk as it ends, and should not pay for an earlier run's files.
        os.sync()
        return self.account.make(self.account.project / str(self.runs))

    def milliseconds(self, launcher: list[Word] | None) -> float:
        workspace, env = self.workspace(), None if launcher else self.bare_env
        with hosts.mounted(self.bare_home, "-t", "tmpfs", "home"):
            started = time.perf_counter()
            output = self.account.run(*launcher or [], "sh", "-c", JOB, cwd=workspace, env=env)
            elapsed = time.perf_counter() - started
        check("5 passing" in output, f"the project's tests did not pass: {output}")
        return elapsed * 1000

    def supervisor_megabytes(self) -> float:
        script = f"({JOB}) >/tmp/log 2>&1 || {{ cat /tmp/log; exit 1; }}; cat"
        run = self.account.start(*self.stockade, "-q", "sh", "-c", script, cwd=self.workspace())
        expect(run, "done", "done")
        peak = usage.peak_megabytes([run.pid])
        finish(run)
        return peak


def measure(bench: Bench) -> Iterator[Line]:
    kept = bench.tools / "sample-project"
    handler = mocks(make_repository(bench.folder, kept / "package-lock.json"), kept / "tarballs")
    with hosts.serve(bench.folder, handler, GIT, REGISTRY) as authority:
        contenders = Contenders(bench, authority)
        # It also warms the machine's caches.
        peak = contenders.supervisor_megabytes()
        launchers = {"No sandbox": None, "Stockade": contenders.stockade}
        samples: dict[str, list[float]] = {name: [] for name in launchers}
        for _ in range(2 if bench.quick else 15):
            for name, launcher in launchers.items():
                samples[name].append(contenders.milliseconds(launcher))
    bare, ours = (summarise(times) for times in samples.values())
    figures = [f"{timing.p50:,.0f} ms" for timing in (ours, bare)]
    work = "Clone, install and test a small project"
    yield headline(work, figures[0], f"No sandbox: {figures[1]}", ours.p50 / bare.p50, at_most=1.15)
    for name, timing, memory in [("No sandbox", bare, ""), ("Stockade", ours, f"{peak:.0f} MB")]:
        times = (f"{timing.p50:,.0f} ms", f"{timing.p99:,.0f} ms")
        yield Line(TABLE, (name, *times, f"{timing.p50 / bare.p50:.2f}", memory))


ROW = Row(measure, prepare)
