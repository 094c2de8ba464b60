"""What other sites, other ports and a sandbox's own pages can do to the console."""

import re
from contextlib import ExitStack

import httpx
import pytest
from declaw import Sandbox
from playwright.sync_api import Error, expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness import only_as, wait_until
from harness.browser import tolerate
from harness.console import sign_in

pytestmark = only_as("user")

# It reports what it got. `socket` and `api` use whatever key it could read, or else a given one.
THIEF = """async (given) => {
    const attempt = async (work) => { try { return await work() } catch { return "refused" } };
    const key = await attempt(() => sessionStorage.getItem("stockade.key"));
    const used = given ?? key;
    const hex = [...used].map((letter) => letter.charCodeAt(0).toString(16)).join("");
    const opens = (url) => new Promise((resolve, reject) => Object.assign(
        new WebSocket(url, ["stockade.terminal", "token." + hex]),
        {onopen: () => resolve("open"), onerror: reject},
    ));
    return {
        key,
        api: await attempt(async () => (await fetch("/me", {headers: {"X-API-Key": used}})).status),
        socket: await attempt(() => opens(`ws://${location.host}/runs/SANDBOX/terminal`)),
    };
}"""


def test_pages_are_confined_and_served_only_under_known_names(serve, page):
    server = serve("--public-host=ours.rebound.test")
    nobody, port = server.client(None), server.domain.rpartition(":")[2]
    reply = nobody.get("/console/main.js")
    assert "script-src 'self';" in reply.headers["content-security-policy"]
    again = nobody.get("/console/main.js", headers={"If-None-Match": reply.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")
    assert nobody.get("/favicon.ico").status_code == 204

    tolerate(page, "status of 403", "TrustedHTML", "Cross-Origin-Opener-Policy")
    assert page.goto(f"http://evil.rebound.test:{port}/console/").status == 403
    assert page.goto(f"http://ours.rebound.test:{port}/console/").status == 200
    expect(page.get_by_text("This connection is not encrypted")).to_be_visible()
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")

    def status(**headers):
        return server.http.get("/sandboxes", headers=headers).status_code

    assert status(Host="any.name.test") == status(Origin=server.url) == 200
    for origin in ["http://evil.test", "null", "http://127.0.0.1:1"]:
        assert status(Origin=origin) == 403
    assert status(Host="evil.test", Origin="http://evil.test") == 403


def test_the_terminal_needs_the_key_and_our_origin_and_no_port_takes_its_token(server):
    name = Sandbox.create().sandbox_id

    def handshake(key=server.key, origin=server.url, route=f"/runs/{name}/terminal"):
        protocols = ["stockade.terminal", f"token.{key.encode().hex()}"]
        url = f"ws://{server.domain}{route}"
        try:
            with connect(url, origin=origin, subprotocols=protocols, proxy=None) as socket:
                return socket.response.status_code
        except InvalidStatus as refusal:
            return refusal.response.status_code

    assert handshake() == 101
    assert handshake(key="wrong") == 401
    assert handshake(origin="http://evil.test") == handshake(origin="null") == 403
    assert handshake(key=server.new_key("alice")) == 404
    assert handshake(route=f"/sandboxes/{name}/ports/80/") == 401
    log = server.stop().ok().stderr
    assert server.key not in log
    assert server.key.encode().hex() not in log


def test_an_owner_has_a_bounded_number_of_terminals(server):
    url = f"ws://{server.domain}/runs/{Sandbox.create().sandbox_id}/terminal"

    with ExitStack() as stack:

        def terminal():
            headers = {"X-API-Key": server.key}
            socket = stack.enter_context(connect(url, additional_headers=headers, proxy=None))
            socket.recv()
            return socket

        first, *_ = [terminal() for _ in range(16)]
        assert "16 of your terminals are open" in list(terminal())[-1]
        first.send('{"keys": "exit 7\\r"}')
        assert "exited with 7" in list(first)[-1]


def test_a_person_is_told_where_the_console_is(stockade):
    terminal = stockade.host_terminal(stockade.binary, "serve", "--listen=0.0.0.0:0", "--pool=0")
    url = terminal.expect(r"the console is at (http://localhost:\d+/console/)")[1]
    assert "<title>Stockade console" in httpx.get(url, trust_env=False, verify=False).text


def test_a_page_on_a_sandboxs_port_gets_neither_the_key_nor_the_api(server, page):
    sandbox = Sandbox.create()
    thief = THIEF.replace("SANDBOX", sandbox.sandbox_id)
    report = "then((loot) => document.body.append(JSON.stringify(loot)))"
    sandbox.files.write("index.html", f"<body><script>thief = {thief}; thief().{report}</script>")
    sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
    url = f"{server.url}/sandboxes/{sandbox.sandbox_id}/ports/8000/"
    wait_until(lambda: server.http.get(url).is_success, "the server inside")

    # Chromium asks for an icon, at a moment of its own choosing, for a page that names none.
    page.route("**/favicon.ico", lambda route: route.fulfill(status=204))

    # The control: on the console's own origin, the same script gets everything.
    sign_in(page, server)
    assert page.evaluate(thief) == {"key": server.key, "api": 200, "socket": "open"}

    # Being signed in opens no port.
    tolerate(page, "status of 401", "CORS policy", "ERR_FAILED", "WebSocket connection")
    assert page.context.cookies() == []
    assert page.goto(url).status == 401

    # The same tab opens it with the key, as a browser extension or a proxy would.
    keyed = {"X-API-Key": server.key}
    page.route(re.compile("/ports/"), lambda route: route.continue_(headers=keyed))
    page.goto(url)
    expect(page.locator("body")).to_contain_text(
        '{"key":"refused","api":"refused","socket":"refused"}'
    )
    # A key that it had from elsewhere would be of no use from there either.
    assert set(page.evaluate("(key) => thief(key)", server.key).values()) == {"refused"}

    page.goto(server.ready["console"])
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
