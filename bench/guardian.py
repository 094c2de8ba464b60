"""Times one small request through the gateway: bare, under a scope, and with Rego rules too."""

import argparse
import contextlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sealed import interleave, leave_the_network, parse_options

SCOPE = """
[scope]
target = ["shop.test"]
protect = "all"
rate = "100000/s"
"""
GUARDIAN = """
[guardian]
rego = ['''package stockade.guardian
deny contains "no wiping" if input.action.json.do == "wipe"
deny contains "no deleting" if "DELETE" in input.action.methods''']
"""
POLICIES = {"Allowlist": "", "Scope": SCOPE, "Scope and Rego": SCOPE + GUARDIAN}
AGENT = """
import http.client, sys
shop = http.client.HTTPConnection("shop.test")
for _ in sys.stdin:
    shop.request("POST", "/products/7", '{"do": "list"}', {"Content-Type": "application/json"})
    reply = shop.getresponse()
    reply.read()
    print(reply.status, flush=True)
"""


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        # The gateway resets its connections when a run ends.
        with contextlib.suppress(ConnectionResetError):
            super().handle()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def one_request(agent: subprocess.Popen[bytes]) -> Callable[[], None]:
    def request() -> None:
        assert agent.stdin
        assert agent.stdout
        agent.stdin.write(b"\n")
        agent.stdin.flush()
        assert agent.stdout.readline() == b"200\n"

    return request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    options = parse_options(parser)
    leave_the_network()
    shop = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    route = f"'shop.test:80' = '127.0.0.1:{shop.server_port}'"
    network = f"[network]\nallow = ['shop.test']\nroutes = {{ {route} }}\n"

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contenders = {}
        for number, (name, tables) in enumerate(POLICIES.items()):
            policy, workspace = folder / f"{number}.toml", folder / f"workspace-{number}"
            policy.write_text(network + tables)
            workspace.mkdir()
            run = [options.binary.resolve(), "run", "--quiet", f"--policy={policy}"]
            agent = subprocess.Popen(
                [*run, "--", "python3", "-c", AGENT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=workspace,
                env=os.environ | {"STOCKADE_HOME": str(folder / "state")},
            )
            contenders[name] = one_request(stack.enter_context(agent))
        print("| Policy | p50 | p99 |\n|---|---|---|")
        for name, timing in interleave(contenders, options.rounds).items():
            print(f"| {name} | {timing.p50:.2f} ms | {timing.p99:.2f} ms |")


if __name__ == "__main__":
    main()
