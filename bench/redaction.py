"""Measures the time and the memory that redaction adds, beside the same sandbox with it off."""

import argparse
import json
import os
import re
import secrets
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sealed import (
    UNPRIVILEGED,
    WARM_UP_ROUNDS,
    interleave,
    leave_the_network,
    parse_options,
    start_unprivileged,
)

MB = 1_000_000
SOURCES = Path(__file__).parent.parent / "crates"
# The index of known secrets passes over a folder of this name.
BODIES = "vendor"
MEMORY_ROUNDS = 3
MODEL_PATH = "/v1/chat/completions"
PLACEHOLDER = "[CREDENTIAL_REDACTED_1]"
SETTINGS = {
    "off": 'types = []\nprovider_tools = "allow"',
    "secrets": "",
    "secrets and pii": 'types = ["secrets", "pii"]\nnames_model = "none"',
}


class Origin(BaseHTTPRequestHandler):
    """Discards each body, and streams a scripted reply of 200 events."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    reply = "".join(
        f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n"
        for text in [PLACEHOLDER, *[" word"] * 199]
    ).encode()

    def handle(self) -> None:
        # A sandbox that ends resets its idle connections.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        left = int(self.headers["Content-Length"])
        while left and (data := self.rfile.read(min(left, MB))):
            left -= len(data)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(self.reply)))
        self.end_headers()
        self.wfile.write(self.reply)

    def log_message(self, *_: object) -> None:
        pass


class Sandbox:
    """A shell in a sandbox, which sends files of its workspace with curl."""

    def __init__(self, binary: Path, home: Path, port: int, setting: str):
        policy = home / f"{secrets.token_hex(4)}.toml"
        policy.write_text(
            f'[network]\nallow = ["model.test"]\nroutes."model.test:80" = "127.0.0.1:{port}"\n'
            f'[sandbox]\nworkspace_mode = "readonly"\n[redact]\n{setting}\n'
        )
        self.sent = Counter[str]()
        command: list[str | Path] = [binary, "run", "--quiet", f"--policy={policy}", "--", "sh"]
        self.process = start_unprivileged(command, home / "project")

    def send(self, file: str) -> str:
        """Returns the reply's first event."""
        assert self.process.stdin
        assert self.process.stdout
        url = f"http://model.test{MODEL_PATH if file.endswith('.json') else '/upload'}"
        if file.endswith(".json"):
            # A text that was sent before would not be searched again.
            self.sent[file] += 1
            file = f"{BODIES}/{self.sent[file]}-{file}"
        command = f'echo "$(curl -sS -X POST -H Expect: -T {file} {url} | sed -n 1p)"'
        print(command, file=self.process.stdin, flush=True)
        event: str = self.process.stdout.readline()
        assert event.startswith("data: "), event
        return event

    def peak_growth(self, file: str) -> float:
        """In MB, over what the supervisor holds once it has served a small request."""
        self.send("small.json")
        folder = Path(f"/proc/{self.process.pid}")
        (folder / "clear_refs").write_text("5")
        before = kilobytes(folder, "VmRSS")
        for _ in range(MEMORY_ROUNDS):
            self.send(file)
        return (kilobytes(folder, "VmHWM") - before) * 1024 / MB

    def close(self) -> None:
        self.process.communicate()


def kilobytes(process: Path, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", (process / "status").read_text())[0])


def write_project(project: Path, variants: int) -> dict[str, str]:
    """Returns the file of each case. No two variants of a model request have a turn in common."""
    env = f"DATABASE_URL=postgres://app:pw{secrets.token_hex(8)}@db.test/orders\n"
    (project / ".env").write_text(env)
    code = "".join(path.read_text() for path in sorted(SOURCES.rglob("*.rs")))
    rows = "".join(f"{n},user{n}@mail.test,{'some notes ' * 7}\n" for n in range(10_000))

    def chat(text: str, size: int, variant: int) -> str:
        turns = [env, *(f"{variant}\n{text[at : at + 4000]}" for at in range(0, size, 4000))]
        messages = [{"role": "tool", "content": turn} for turn in turns]
        return json.dumps({"model": "m", "messages": messages})

    (project / BODIES).mkdir()
    for n in range(1, variants + 1):
        (project / BODIES / f"{n}-small.json").write_text(chat(code, 8000, n))
        (project / BODIES / f"{n}-code.json").write_text(chat(code, 950_000, n))
        (project / BODIES / f"{n}-table.json").write_text(chat(rows, 980_000, n))
    (project / "upload.bin").write_bytes(os.urandom(64 << 20))
    return {
        "Model request, 8 KB of code": "small.json",
        "Model request, 1 MB of code": "code.json",
        "Model request, 1 MB with 10,000 emails": "table.json",
        "Upload, 64 MiB of random bytes": "upload.bin",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    options = parse_options(parser)
    leave_the_network()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        (home / "project").mkdir()
        binary = home / "stockade"
        binary.write_bytes(options.binary.read_bytes())
        binary.chmod(0o755)
        cases = write_project(home / "project", 2 + MEMORY_ROUNDS + WARM_UP_ROUNDS + options.rounds)
        for path in (home, *home.rglob("*")):
            os.chown(path, UNPRIVILEGED, UNPRIVILEGED)

        print(
            f"| p50 time, and growth of peak memory | {' | '.join(SETTINGS)} |\n|---|---|---|---|"
        )
        for case, file in cases.items():
            with ExitStack() as stack:
                start = partial(Sandbox, binary, home, server.server_port)
                boxes = {n: stack.enter_context(closing(start(s))) for n, s in SETTINGS.items()}
                growth = {name: box.peak_growth(file) for name, box in boxes.items()}
                for name, box in boxes.items():
                    assert (PLACEHOLDER in box.send("small.json")) == (name == "off")
                senders = {name: partial(box.send, file) for name, box in boxes.items()}
                timings = interleave(senders, options.rounds)
            cells = [f"{timings[name].p50:.1f} ms, {growth[name]:.1f} MB" for name in SETTINGS]
            print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
