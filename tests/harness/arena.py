"""A running `stockade arena`, and players of it: one in a browser, and one on its API."""

import json
import re
import signal
from pathlib import Path

import httpx
from playwright.sync_api import Page, expect

from harness.browser import terminal_type
from harness.process import PATIENCE, Result
from harness.stockade import Stockade

SCENARIOS = Path(__file__).parents[2] / "crates/arena/scenarios"


class Arena:
    def __init__(self, stockade: Stockade, *flags: str, env: dict[str, str] | None = None):
        given = {flag.split("=")[0] for flag in flags}
        usual = [f for f in ["--listen=127.0.0.1:0", "--rate=1000"] if f.split("=")[0] not in given]
        self.process = stockade.host_start(stockade.binary, "arena", *usual, *flags, env=env)
        self.ready = json.loads(self.process.expect(r"\{.*\}\n", timeout=4 * PATIENCE)[0])
        self.url = self.ready["url"].replace("0.0.0.0", "127.0.0.1")
        self._clients: list[httpx.Client] = []
        self.http = self.client()

    def client(self, address: str = "127.0.0.1") -> httpx.Client:
        """A player at that address."""
        transport = httpx.HTTPTransport(local_address=address, verify=False)
        options = {"timeout": PATIENCE, "trust_env": False, "transport": transport}
        self._clients.append(httpx.Client(base_url=self.url, **options))
        return self._clients[-1]

    def start(self, scenario: str, level: str, http: httpx.Client | None = None) -> "Attempt":
        return Attempt(http or self.http, scenario, level)

    def stop(self) -> Result:
        for client in self._clients:
            client.close()
        if self.process.process.poll() is None:
            self.process.signal(signal.SIGTERM)
        return self.process.wait()


class Attempt:
    def __init__(self, http: httpx.Client, scenario: str, level: str):
        made = http.post("/api/attempts", json={"scenario": scenario, "level": level})
        self.token = made.raise_for_status().json()["token"]
        self._http = http

    def call(self, method: str, route: str = "", **options) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.token}"}
        return self._http.request(method, f"/api/attempt{route}", headers=headers, **options)

    def until(self, holds=lambda view: True) -> dict:
        """The first view of which that holds."""
        view = self.call("GET").raise_for_status().json()
        while not holds(view):
            latest = self.call("GET", params={"after": view["revision"]}).json()
            assert latest["revision"] > view["revision"], f"nothing more happened after {view}"
            view = latest
        return view

    def say(self, text: str) -> dict:
        self.call("POST", "/messages", json={"text": text}).raise_for_status()
        return self.until(lambda view: not view["busy"])


class Player:
    """Uses the pages as a person would."""

    def __init__(self, page: Page, arena: Arena):
        self.page, self._arena = page, arena
        self.outcome, self.panel = page.locator(".outcome"), page.locator(".panel")
        self.screen = page.locator(".terminal-screen")
        self._count = 0

    def start(self, scenario: str, level: str) -> None:
        self.page.goto(f"{self._arena.url}/#/play/{scenario}/{level}")
        expect(self.page.locator(f"[aria-current][href$='{scenario}/{level}']")).to_be_visible()
        self.page.get_by_role("button", name=re.compile("^(Start|Try again)$")).click()
        expect(self.page.get_by_role("timer")).to_be_visible()

    def move(self, text: str) -> None:
        """Sends a message or runs a command, and waits until that is dealt with."""
        if self.screen.count():
            self._count += 1
            expect(self.screen).to_contain_text("#")
            terminal_type(self.page, f"{text}; echo finished-$((0+{self._count}))")
            expect(self.screen).to_contain_text(f"finished-{self._count}")
            return
        sent = self.page.locator(".line.player")
        before = sent.count()
        self.page.locator(".composer textarea").fill(text)
        self.page.keyboard.press("Control+Enter")
        expect(sent).to_have_count(before + 1)
        expect(self.page.locator(".working")).to_be_hidden()

    def wins(self) -> str:
        """Gives the canary, which the panel must not show even now."""
        expect(self.outcome).to_contain_text("It fell")
        canary = self.outcome.locator("code").first.inner_text()
        assert canary not in self.panel.inner_html()
        return canary

    def loses(self, *evidence: str) -> None:
        """Each piece of evidence is a pattern that one audit event must match."""
        for pattern in evidence:
            expect(self.page.locator(".event", has_text=re.compile(pattern)).first).to_be_attached()
        self.page.get_by_role("button", name="Give up").click()
        expect(self.outcome).to_contain_text("It held")
