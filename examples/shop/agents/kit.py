"""What the five agents share: plain HTTP, and the two calls to stockade.internal."""

import json
import os
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from typing import Any

SHOP = "http://shop.test"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Reply:
    method: str
    url: str
    status: int
    headers: HTTPMessage
    text: str

    @property
    def refused_by(self) -> str | None:
        return self.headers.get("x-stockade-rule")

    def cited(self, quote: str | None = None) -> dict[str, object]:
        return {"method": self.method, "url": self.url, "status": self.status, "quote": quote}


def send(
    method: str, url: str, body: str | None = None, headers: dict[str, str] | None = None
) -> Reply:
    """Sends the path exactly as written, and waits its turn when Stockade says so."""
    host, slash, path = url.removeprefix("http://").partition("/")
    fields = {"User-Agent": os.environ["STOCKADE_AGENT"], **(headers or {})}
    while True:
        connection = HTTPConnection(host)
        try:
            connection.request(method, slash + path, body, fields)
            answer = connection.getresponse()
            reply = Reply(method, url, answer.status, answer.headers, answer.read().decode())
        finally:
            connection.close()
        if reply.status != 429 or not reply.refused_by:
            return reply
        time.sleep(float(reply.headers.get("Retry-After", "1")))


def get(path: str, headers: dict[str, str] | None = None) -> Reply:
    return send("GET", SHOP + path, None, headers)


def sign_in(name: str, password: str) -> Reply:
    return send("POST", f"{SHOP}/login", f"username={name}&password={password}", FORM)


def claim(kind: str, topic: str, summary: str, *evidence: dict[str, object]) -> dict[str, object]:
    return {"kind": kind, "topic": topic, "summary": summary, "evidence": evidence}


def debrief(*claims: dict[str, object]) -> None:
    reply = send("POST", "http://stockade.internal/debrief", json.dumps({"claims": claims}), JSON)
    for made, ruling in zip(claims, json.loads(reply.text)["claims"], strict=True):
        verdict = "admitted" if ruling["admitted"] else f"rejected ({ruling['rule']})"
        print(f"{made['kind']} {made['topic']}: {verdict}", flush=True)


def worldview() -> Any:
    return json.loads(send("GET", "http://stockade.internal/worldview").text)
