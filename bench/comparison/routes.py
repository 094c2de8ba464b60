"""The ways from a client to an origin: out of a sandbox, or through one of the peers."""

import json
import os
import random
import string
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sealed import UNPRIVILEGED, Timing, start_unprivileged

from comparison import nginx, peers, usage
from comparison.bench import Bench, check
from comparison.nginx import HOST, Origin
from comparison.tables import Line, Table

STOCKADE, NGINX, MITMPROXY = "Stockade", "nginx", "mitmproxy"
DETAILS = Table("proxy", ("Work", "Rate", "p50", "p99", "Proxy's CPU for each", "Peak memory"))


def _canary(seed: int) -> str:
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=32))


# The workspace's `.env` holds these, so every request is searched for known secrets.
SECRETS = {f"SERVICE_{number}_TOKEN": _canary(number) for number in range(9)}
PASSWORD = _canary(9)
DOT_ENV = f"DATABASE_URL=postgres://app:{PASSWORD}@db.test/orders\n" + "".join(
    f"{name}={value}\n" for name, value in SECRETS.items()
)
BROKERED_KEY = _canary(10)


@dataclass(frozen=True)
class Route:
    """A shell, in the workspace, from which `url` leads to the origin."""

    url: str
    pids: list[int]
    """Of the proxy."""
    shell: subprocess.Popen[str]

    def run(self, command: str) -> str:
        """Returns the last line of its output."""
        return self.ask(f'echo "$({command} | tail -n 1)"')

    def ask(self, line: str) -> str:
        """Writes a line to the shell, or to the program that has replaced it, and reads one."""
        assert self.shell.stdin
        assert self.shell.stdout
        print(line, file=self.shell.stdin, flush=True)
        answer: str = self.shell.stdout.readline()
        check(answer.strip(), f"no answer from the client of {self.url}")
        return answer.strip()

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(self.pids)

    def details(self, work: str, rate: str, timing: Timing, cpu_each: float) -> Line:
        """`cpu_each` is in seconds."""
        times = map(milliseconds, (timing.p50, timing.p99, cpu_each * 1000))
        return Line(DETAILS, (work, rate, *times, f"{usage.peak_megabytes(self.pids):.0f} MB"))


def milliseconds(value: float) -> str:
    return f"{value:.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def prepare(tools: Path) -> None:
    nginx.prepare(tools)
    peers.python_program(tools, "mitmproxy", "mitmproxy~=12.1")


def workspace(bench: Bench) -> Path:
    """Put what the clients need here before opening the routes."""
    folder = bench.folder / "home/project"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def all_routes(bench: Bench, origin: Origin, policy: str = "") -> Iterator[dict[str, Route]]:
    with ExitStack() as stack:
        yield {
            STOCKADE: stack.enter_context(through_stockade(bench, origin, policy)),
            NGINX: stack.enter_context(through_nginx(bench, origin)),
            MITMPROXY: stack.enter_context(through_mitmproxy(bench, origin)),
        }


@contextmanager
def through_stockade(bench: Bench, origin: Origin, policy: str = "") -> Iterator[Route]:
    """The defaults, and the tables in `policy`. The host has a key in `MODEL_KEY`."""
    project = workspace(bench)
    (project / ".env").write_text(DOT_ENV)
    file = project.parent / "policy.toml"
    file.write_text(
        f'[network]\nallow = ["{HOST}"]\ntrust = ["{origin.authority}"]\n'
        f'routes."{HOST}:443" = "127.0.0.1:{origin.port}"\n{policy}'
    )
    for path in (project.parent, *project.parent.rglob("*")):
        os.chown(path, UNPRIVILEGED, UNPRIVILEGED, follow_symlinks=False)
    command: list[str | Path] = [bench.binary, "run", "--quiet", f"--policy={file}", "--", "sh"]
    with start_unprivileged(command, workspace(bench), MODEL_KEY=BROKERED_KEY) as supervisor:
        route = Route(f"https://{HOST}", [supervisor.pid], supervisor)
        route.run("echo started")
        yield route


@contextmanager
def through_nginx(bench: Bench, origin: Origin) -> Iterator[Route]:
    with nginx.proxying(bench, origin) as (port, pids), _outside(bench, origin) as shell:
        yield Route(f"https://127.0.0.1:{port}", pids, shell)


@contextmanager
def through_mitmproxy(bench: Bench, origin: Origin) -> Iterator[Route]:
    port = nginx.free_port()
    settings = {
        "mode": f"reverse:https://127.0.0.1:{origin.port}@127.0.0.1:{port}",
        "confdir": bench.folder / "mitmproxy",
        "certs": origin.certificate,
        "ssl_verify_upstream_trusted_ca": origin.authority,
        "stream_large_bodies": 1,
    }
    flags = (f"--set={name}={value}" for name, value in settings.items())
    command: list[str | Path] = [bench.tools / "mitmproxy/bin/mitmdump", "--quiet", *flags]
    with nginx.listening(command, port) as pid, _outside(bench, origin) as shell:
        yield Route(f"https://127.0.0.1:{port}", [pid], shell)


def check_recorded(bench: Bench, path: str, requests: int) -> None:
    """Call it once the sandbox has ended."""
    with start_unprivileged(
        [bench.binary, "audit", "--json", "--kind=http"], workspace(bench)
    ) as listing:
        events = map(json.loads, listing.stdout or [])
        recorded = sum(event["path"] == path and event["verdict"] == "allow" for event in events)
    check(recorded >= requests, f"of {requests} requests, {recorded} are in the audit log")
    with start_unprivileged([bench.binary, "audit", "verify"], workspace(bench)) as verifier:
        verifier.communicate()
    check(verifier.returncode == 0, "the audit log does not verify")


def _outside(bench: Bench, origin: Origin) -> subprocess.Popen[str]:
    authority = str(origin.authority)
    return start_unprivileged(
        ["sh"], workspace(bench), SSL_CERT_FILE=authority, CURL_CA_BUNDLE=authority
    )
