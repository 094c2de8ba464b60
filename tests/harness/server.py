"""A running `stockade serve`, and clients of it."""

import json
import signal
from collections.abc import Iterable, Iterator

import httpx
from declaw import Sandbox

from harness.process import PATIENCE, Result, wait_until
from harness.stockade import CLIENTS, Stockade, new_key


class Server:
    """It listens on a free port, has no warm pool unless asked, and `key` is the operator's."""

    def __init__(self, stockade: Stockade, *flags: str, env: dict[str, str] | None = None):
        usual = ["--listen=127.0.0.1:0", "--pool=0"]
        given = {flag.split("=")[0] for flag in flags}
        usual = [flag for flag in usual if flag.split("=")[0] not in given]
        env = {"STOCKADE_API_KEY": new_key()} | (env or {})
        self.process = stockade.host_start(stockade.binary, "serve", *usual, *flags, env=env)
        self.ready = json.loads(self.process.expect(r"\{.*\}\n")[0])
        self.key = self.ready.get("key", env["STOCKADE_API_KEY"])
        self.url, self.domain = self.ready["url"], self.ready["address"]
        self._clients: list[httpx.Client] = []
        self.http = self.client(self.key)

    def client(self, key: str | None, **options) -> httpx.Client:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Loading the system's roots would take longer than most tests.
        options = {"verify": False} | options
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, **options
        )
        self._clients.append(client)
        return client

    def new_key(self, owner: str) -> str:
        reply = self.http.post(f"/accounts/{owner}/api-keys", json={})
        return reply.raise_for_status().json()["api_key"]

    def log(self) -> list[dict]:
        lines = self.process.stderr.text.split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def stop(self) -> Result:
        """Asks it to stop, and waits until it has."""
        self.close_clients()
        if self.process.process.poll() is None:
            self.process.signal(signal.SIGTERM)
        return self.process.wait()

    def close_clients(self) -> None:
        for client in self._clients:
            client.close()


def events(lines: Iterable[str]) -> Iterator[dict]:
    """The data of each server-sent event."""
    return (json.loads(line[5:]) for line in lines if line.startswith("data:"))


def serve_port(server: Server, sandbox: Sandbox, port: int) -> str:
    """Starts a web server inside that echoes each request, and returns its URL."""
    sandbox.files.write("port_server.pl", (CLIENTS / "port_server.pl").read_text())
    sandbox.commands.run(f"perl port_server.pl {port}", background=True, timeout=0)
    url = sandbox.get_host(port)
    wait_until(lambda: server.http.get(url).status_code == 200, "the server inside")
    return url
