"""Times the start and the first request in a large repository, beside an empty folder."""

import argparse
import json
import subprocess
import tempfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sealed import interleave, leave_the_network, parse_options

FILES_IN_FOLDER = 10
# One folder in this many has a package.json and a config.yaml, which the indexer must parse.
PACKAGE_EVERY = 10
# The kernel tears namespaces and watches down in the background.
PAUSE_SECONDS = 0.1
COMMANDS = {
    "Start and exit": ["true"],
    "Start, one request, exit": ["curl", "-sSf", "http://site.test/"],
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_repository(root: Path, files: int) -> None:
    dependencies = {f"library-{number}": "^1.2.3" for number in range(20)}
    for number in range(files // FILES_IN_FOLDER):
        folder = root / f"area{number % 20}/part{number // 20 % 25}/module{number}"
        folder.mkdir(parents=True)
        contents = {f"source{index}.ts": "export {};\n" for index in range(FILES_IN_FOLDER)}
        if number % PACKAGE_EVERY == 0:
            del contents["source0.ts"], contents["source1.ts"]
            contents["package.json"] = json.dumps({"name": folder.name, "uses": dependencies})
            contents["config.yaml"] = "server:\n  host: service.internal.test\n  port: 8080\n"
        for name, content in contents.items():
            (folder / name).write_text(content)
    (root / ".env").write_text("DB_PASSWORD=canary-7Qx2Lm9Zt4Vb8Rk\n")


def measure(binary: Path, home: Path, port: int, files: int, rounds: int) -> None:
    empty, large = home / "empty", home / "large"
    empty.mkdir()
    make_repository(large, files)
    network = f'[network]\nallow = ["site.test"]\nroutes."site.test:80" = "127.0.0.1:{port}"\n'
    (home / "on.toml").write_text(network)
    (home / "off.toml").write_text(network + "[redact]\ntypes = []\n")

    def run(workspace: Path, policy: str, command: list[str]) -> None:
        subprocess.run(
            [str(binary), "run", f"--policy={home / policy}", "--", *command],
            check=True,
            cwd=workspace,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )

    cases = {
        "Index off": (large, "off.toml"),
        "Empty folder": (empty, "on.toml"),
        f"{files:,} files": (large, "on.toml"),
    }
    print(f"| p50 | {' | '.join(cases)} |\n|---|---|---|---|")
    for title, command in COMMANDS.items():
        contenders = {name: partial(run, *case, command) for name, case in cases.items()}
        timings = interleave(contenders, rounds, PAUSE_SECONDS)
        print(f"| {title} | {' | '.join(f'{timing.p50:.1f} ms' for timing in timings.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parse_options(parser)
    leave_the_network()

    site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        binary = options.binary.resolve()
        measure(binary, Path(home), site.server_port, options.files, options.rounds)


if __name__ == "__main__":
    main()
