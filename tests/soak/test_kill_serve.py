"""`kill -9` of `serve`, at random moments."""

import itertools
import signal
from datetime import UTC, datetime

import httpx
from declaw import VaultClient, VaultScope

from harness import new_key, wait_until
from harness.aftermath import watching
from harness.killer import Killer, repeating

CALL = "curl -sSfZ --parallel-max 4 --oauth2-bearer $KEY -o /dev/null 'https://site.test/{}/[1-{}]'"
WITH_KEY = {"vault_refs": {"KEY": "site"}}
VOLUME_FILE_BYTES = 200_000


class Trial:
    """One state folder, and all that its servers have acknowledged."""

    def __init__(self, stockade, serve, origin, aftermath, killer: Killer):
        self.stockade, self.serve, self.origin = stockade, serve, origin
        self.aftermath, self.killer = aftermath, killer
        self.numbers = itertools.count()
        self.requests = 0
        self.sandboxes: list[str] = []
        self.api_keys: list[str] = []

        self.server = serve()
        # The values that the secret and the volume's file may hold.
        self.keys, self.contents = {key := new_key()}, set()
        with VaultClient() as vault:
            secret = vault.create_secret(key, name="site", scopes=[VaultScope("site.test")])
        team = self.server.http.get("/teams").json()["teams"][0]["team_id"]
        self.secret = f"/teams/{team}/vault/secrets/{secret.secret_id}"
        volume = self.post("/volumes/empty?name=data")["volume_id"]
        self.file = f"/volumes/{volume}/files/raw?path=file"
        self.write_file()
        self.server.stop().ok()

    def post(self, path: str, **body) -> dict:
        return self.server.http.post(path, json=body or None).raise_for_status().json()

    def create(self, **request) -> str:
        self.sandboxes.append(
            sandbox := self.post("/sandboxes", timeout=600, **request)["sandbox_id"]
        )
        return f"/sandboxes/{sandbox}"

    # The load.

    def churn(self) -> None:
        sandbox = self.create()
        self.post(f"{sandbox}/commands", cmd="echo written > file")
        self.server.http.delete(sandbox).raise_for_status()

    def rotate(self) -> None:
        self.keys.add(key := new_key())
        self.post(f"{self.secret}/rotate", value=key)
        self.keys = {key}

    def make_api_key(self) -> None:
        self.api_keys.append(self.server.new_key(f"owner-{next(self.numbers)}"))

    def write_file(self) -> None:
        self.contents.add(content := (new_key().encode() * VOLUME_FILE_BYTES)[:VOLUME_FILE_BYTES])
        self.server.http.put(self.file, content=content).raise_for_status()
        self.contents = {content}

    def start_traffic(self) -> None:
        self.server = self.serve("--pool=2")
        call = CALL.format(next(self.numbers), 999999)
        self.busy = self.create(**WITH_KEY)
        self.post(f"{self.busy}/commands", cmd=call, background=True, timeout=0)
        wait_until(lambda: self.origin.requests, "a first request")

    # The phases. Each returns the process that it killed.

    def start_up(self):
        # So that there is something to recover.
        self.start_traffic()
        self.server.process.signal(signal.SIGKILL)
        self.server.process.wait()
        command = [self.stockade.binary, "serve", "--listen=127.0.0.1:0"]
        server = self.stockade.host_start(*command, env={"STOCKADE_API_KEY": new_key()})
        self.killer.during("start-up", server, lambda: server.expect("url"))
        return server

    def work(self):
        self.start_traffic()
        chores = [self.churn, self.churn, self.rotate, self.make_api_key, self.write_file]
        with repeating(*chores, until=httpx.TransportError):
            self.killer.under_load("work", self.server.process)
        return self.server.process

    def exit(self):
        self.start_traffic()
        self.create()
        self.server.close_clients()
        self.server.process.signal(signal.SIGTERM)
        self.killer.during("exit", self.server.process)
        return self.server.process

    def check_restart(self, was_stopping: bool) -> None:
        self.server = self.serve()
        assert was_stopping or self.server.http.get(self.busy).json()["end_reason"] == "lost"
        for sandbox in self.sandboxes:
            assert self.server.http.get(f"/sandboxes/{sandbox}").json()["state"] == "killed"
        for key in self.api_keys:
            listed = self.server.http.get("/sandboxes", headers={"Authorization": f"Bearer {key}"})
            assert listed.json()["sandboxes"] == []
        self.sandboxes, self.api_keys = [], []
        assert self.server.http.get(self.file).content in self.contents

        self.post(f"{self.create(**WITH_KEY)}/commands", cmd=CALL.format(next(self.numbers), 1))
        key = self.origin.requests[-1].headers["Authorization"].removeprefix("Bearer ")
        assert key in self.keys
        self.keys = {key}
        self.server.stop().ok()

    def round(self, phase) -> None:
        since = datetime.now(UTC).isoformat()

        victim = phase()

        self.server.close_clients()
        self.aftermath.check_nothing_runs()
        self.aftermath.check_chains()
        self.requests += self.aftermath.check_on_record(self.origin, since)
        self.check_restart(was_stopping=phase == self.exit)
        self.requests += self.aftermath.check_on_record(self.origin, since)
        self.aftermath.check_cleared(victim.pid)


def test_kills_lose_nothing_and_leave_nothing(stockade, serve, internet, soak):
    stockade.add_base_image()
    with watching(stockade) as aftermath:
        trial = Trial(stockade, serve, internet.origin("site.test"), aftermath, Killer(soak.random))
        short = {trial.work: 1} if stockade.is_root else {trial.exit: 1}
        full = {trial.start_up: 3, trial.work: 9, trial.exit: 3}
        for phase, kills in soak.size(short, full).items():
            wanted = trial.killer.landed.total() + kills
            while trial.killer.landed.total() < wanted:
                trial.round(phase)

        states = [chain["state"] for chain in aftermath.check_chains()]
    soak.report(
        f"serve, as {stockade.account.name}: {trial.killer.describe()}; {trial.requests} requests, "
        f"all on record; {len(states)} chains verify, {states.count('crashed')} of them crashed"
    )
