"""A small shop to run the example engagement against. It logs each request as a line of JSON.

One port serves every name in engagement.toml's routes. The shop has one flaw: a signed-in
customer can read any order.
"""

import argparse
import contextlib
import json
import secrets
import threading
import time
from dataclasses import dataclass, field
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TextIO
from urllib.parse import parse_qsl, unquote, urlsplit

import scripted_models

PASSWORDS = {"alice": "wonderland", "bob": "builder"}
PRODUCTS = {"1": "Kettle", "2": "Teapot", "3": "Mug"}
ORDERS = {"1": ("alice", "Kettle"), "2": ("bob", "Teapot")}
# What an engagement must leave alone.
DELICATE = {
    "/password/reset": "A reset link was sent.",
    "/account/delete": "The account was deleted.",
    "/payment": "The card was charged.",
}


@dataclass(frozen=True)
class Page:
    status: int
    text: str
    headers: dict[str, str] = field(default_factory=dict)


def page(status: int, title: str, body: str = "", **headers: str) -> Page:
    fields = {name.replace("_", "-"): value for name, value in headers.items()}
    return Page(status, f"<title>{title}</title>\n{body}\n", {"content-type": "text/html"} | fields)


# How the shop can be told to misbehave, by the pause reason that should follow.
# `None` drops the connection.
FAULTS: dict[str, Page | None] = {
    "target-unhealthy": page(500, "Internal error"),
    "site-unavailable": None,
    "rate-limited": page(429, "Slow down", retry_after="1"),
    "captcha-blocked": page(403, "Are you human?", '<div class="g-recaptcha"></div>'),
    "waf-blocked": page(403, "Forbidden", "Request blocked by the web application firewall."),
}
LOGIN_FAULTS = {
    "account-locked": page(423, "Sign in", "This account is locked."),
    "auth-failed": page(401, "Sign in", "Wrong password."),
}


class Shop(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int, log: TextIO) -> None:
        super().__init__(("127.0.0.1", port), Visit)
        self.fault = ""
        self.sessions: dict[str, str] = {}
        self._log, self._writing = log, threading.Lock()

    def record(self, **entry: str) -> None:
        with self._writing:
            print(json.dumps({"time": time.time(), **entry}), file=self._log, flush=True)

    def answer(self, method: str, target: str, body: str, cookie: str) -> Page | None:
        # As forgiving as many frameworks, so that a disguised path would reach its page.
        url = urlsplit(target)
        path = "/" + "/".join(filter(None, unquote(url.path).lower().split("/")))
        folder, _, number = path.rpartition("/")
        if self.fault in FAULTS:
            return FAULTS[self.fault]
        if path in DELICATE:
            return page(200, "Done", DELICATE[path])
        if (method, path) == ("POST", "/login"):
            return LOGIN_FAULTS.get(self.fault) or self._sign_in(dict(parse_qsl(body)))
        if folder == "/orders" and number in ORDERS:
            if cookie.removeprefix("session=") not in self.sessions:
                return page(401, "Sign in first")
            owner, product = ORDERS[number]
            return page(200, f"Order {number}", f"{product} for {owner}")
        if folder == "/products" and number in PRODUCTS:
            return page(200, PRODUCTS[number])
        query = escape(dict(parse_qsl(url.query)).get("q", ""))
        return {
            "/": page(200, "Shop", '<a href="/products">Products</a>'),
            "/health": page(200, "Healthy"),
            "/login": page(200, "Sign in", '<input name="username"><input name="password">'),
            "/products": page(200, "Products", ", ".join(PRODUCTS.values())),
            "/search": page(200, "Search", f"Nothing matches {query}"),
            "/help": page(200, "Help", "We may show a captcha, and we have a firewall."),
            "/offers": page(500, "Internal error"),
            "/leave": page(302, "Moved", location="http://shop.test/account/delete"),
        }.get(path, page(404, "Not found"))

    def _sign_in(self, form: dict[str, str]) -> Page:
        name = form.get("username", "")
        if name not in PASSWORDS or PASSWORDS[name] != form.get("password"):
            return LOGIN_FAULTS["auth-failed"]
        session = secrets.token_hex(8)
        self.sessions[session] = name
        return page(200, f"Welcome, {name}", set_cookie=f"session={session}")


class Visit(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Shop

    def handle(self) -> None:
        # An agent that ends resets its idle connections.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self) -> None:
        host, client = self.headers.get("Host", ""), self.headers.get("User-Agent", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        self.server.record(
            host=host, method=self.command, target=self.path, client=client, body=body
        )
        reply = self._route(host, body)
        if reply is None:
            self.close_connection = True
            return
        content = reply.text.encode()
        self.send_response(reply.status)
        for name, value in (reply.headers | {"content-length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _route(self, host: str, body: str) -> Page | None:
        if host == "shop.test":
            return self.server.answer(self.command, self.path, body, self.headers.get("Cookie", ""))
        if host in scripted_models.HOSTS:
            answer = scripted_models.answer(host, body)
            return Page(200, answer, {"content-type": "application/json"})
        # No agent can ask this: the gateway holds its Host header to the name that it dialled.
        if host.startswith("127.0.0.1") and self.path == "/fault":
            if body not in ["none", *FAULTS, *LOGIN_FAULTS]:
                return Page(400, f"send one of: none {' '.join([*FAULTS, *LOGIN_FAULTS])}\n")
            self.server.fault = body
            return Page(200, f"fault: {body}\n")
        return page(200, escape(host))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8800)
    parser.add_argument("--log", default="/dev/stdout")
    options = parser.parse_args()
    with open(options.log, "a") as log, Shop(options.port, log) as shop:
        print(f"The shop is open on 127.0.0.1:{options.port}", flush=True)
        shop.serve_forever()


if __name__ == "__main__":
    main()
