"""`stockade serve` itself: keys, limits, TLS, and how it stops and recovers."""

import fcntl
import json
import os
import signal
import socket
import sqlite3
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
from declaw import Sandbox
from declaw.exceptions import AuthenticationException, NotFoundException, SandboxException

from harness import only_as, wait_until
from harness.server import events

pytestmark = only_as("user")
NO_KEY = {"STOCKADE_API_KEY": ""}
FIXTURE = Path(__file__).parent / "fixtures/server-v1.sql"


def test_the_first_start_makes_a_key_that_is_shown_once_and_stored_hashed(stockade, serve):
    server = serve(env=NO_KEY)
    assert Sandbox.create().commands.run("echo up").stdout == "up\n"
    assert server.key not in server.stop().ok().stderr
    secret = server.key.split("_")[-1].encode()
    assert not any(secret in path.read_bytes() for path in stockade.state.glob("*.db*"))

    again = serve(env=NO_KEY)
    assert "key" not in again.ready
    assert again.client(server.key).get("/auth/me").json()["is_operator"]
    for wrong in (None, server.key[:-1], server.key + "x", server.key[:15] + "a" * 40):
        assert again.client(wrong).get("/auth/me").status_code == 401
    assert again.client(None).get("/healthz").json()["status"] == "ok"


def test_one_owners_waiting_requests_hold_up_no_other_owner(stockade, server):
    key, bob = server.new_key("alice"), server.client(server.new_key("bob"))
    server.client(key).get("/templates").raise_for_status()
    host, port = server.domain.split(":")
    request = f"GET /templates HTTP/1.1\r\nHost: a\r\nX-API-Key: {key}\r\n\r\n".encode()

    with ExitStack() as held:
        # Her records stay locked like this for as long as a snapshot takes.
        records = os.open(stockade.state / "owners/alice", os.O_RDONLY)
        held.callback(os.close, records)
        fcntl.flock(records, fcntl.LOCK_EX)
        waiting = [held.enter_context(socket.create_connection((host, port))) for _ in range(600)]
        for connection in waiting:
            connection.sendall(request)
        for _ in range(20):
            assert bob.get("/templates").is_success
        fcntl.flock(records, fcntl.LOCK_UN)

        assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in waiting)


def test_an_owner_manages_only_their_own_keys_and_a_revocation_ends_streams(stockade, serve):
    stockade.add_base_image()
    server = serve()
    key = stockade.cli("key", "create", "--owner=team", "--name=ci").ok().stdout.strip()
    team, other = server.client(key), server.client(server.new_key("other"))
    second = team.post("/accounts/team/api-keys", json={"name": "second"}).json()
    first, _ = team.get("/accounts/team/api-keys").json()["api_keys"]
    assert (first["name"], key in stockade.cli("key", "list").ok().stdout) == ("ci", False)

    assert team.post("/accounts/operator/api-keys").status_code == 404
    assert other.get("/accounts/team/api-keys").status_code == 404
    assert other.delete(f"/accounts/other/api-keys/{first['key_id']}").status_code == 404
    box = Sandbox.create(api_key=key)
    for stranger in (other, server.http):
        assert stranger.delete(box.envd_api_url).status_code == 404
        assert stranger.get("/sandboxes").json()["sandboxes"] == []

    request = {"cmd": "echo up; sleep 600"}
    with team.stream("POST", f"{box.envd_api_url}/commands/stream", json=request) as reply:
        stream = events(reply.iter_lines())
        assert next(stream)["data"] == "up\n"
        stockade.cli("key", "revoke", first["key_id"]).ok()
        assert list(stream) == []
    with pytest.raises(AuthenticationException):
        box.get_info()
    assert Sandbox.connect(box.sandbox_id, api_key=second["api_key"]).is_running()
    assert stockade.recorded(rule="key.revoke")["detail"]["owner"] == "team"
    assert stockade.cli("key", "revoke", first["key_id"]).status == 2
    assert stockade.cli("key", "create", "--owner=../x").status == 2


def test_only_the_operator_falls_back_to_the_host_image(server):
    with pytest.raises(SandboxException, match="base"):
        Sandbox.create(api_key=server.new_key("team"))
    assert Sandbox.create().is_running()
    wait_until(
        lambda: any("host's system folders" in line["message"] for line in server.log()),
        "a warning",
    )


def test_bad_requests_get_an_error_in_declaws_shape_and_the_log_quotes_none(server):
    for method, path, body, status in [
        ("POST", "/sandboxes", b"{", 400),
        ("POST", "/sandboxes", b'{"timeout": "canary"}', 422),
        ("POST", "/sandboxes", b'{"cpu_count": 64}', 422),
        ("POST", "/sandboxes", b'{"lifecycle": {"on_timeout": "nap"}}', 422),
        ("POST", "/sandboxes", b" " * (11 << 20), 413),
        ("GET", "/sandboxes?limit=canary", None, 400),
        ("GET", "/sandboxes/%ff", None, 400),
        ("PUT", "/sandboxes", None, 405),
        ("GET", "/canary", None, 404),
    ]:
        reply = server.http.request(method, path, content=body)
        assert (reply.status_code, set(reply.json())) == (status, {"message", "code"}), path
    assert server.http.get("/sandboxes").json()["sandboxes"] == []

    assert "canary" not in server.stop().ok().stderr
    line = next(line for line in server.log() if line.get("status") == 413)
    assert (line["route"], line["owner"], line["code"]) == ("/sandboxes", "operator", "too_large")


def test_the_document_describes_the_routes_and_each_needs_a_key(server):
    nobody = server.client(None)
    document = nobody.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    references = json.dumps(document).split('"#/components/schemas/')[1:]
    assert {text.split('"')[0] for text in references} <= set(schemas)
    assert {"timeout", "security"} <= set(json.dumps(schemas).split('"'))

    operations = [
        (m, path, op) for path, item in document["paths"].items() for m, op in item.items()
    ]
    assert len({op["operationId"] for _, _, op in operations}) == len(operations) > 30
    for method, path, operation in operations:
        status = nobody.request(method, path.replace("{", "").replace("}", "")).status_code
        assert status == (200 if operation.get("security") == [{}] else 401), (method, path)


def test_each_owner_has_a_rate_of_their_own(serve):
    server = serve("--rate=1")
    other = server.client(server.new_key("other"))
    replies = [server.http.get("/auth/me") for _ in range(20)]
    limited = next(reply for reply in replies if reply.status_code == 429)
    assert (limited.headers["Retry-After"], limited.json()["code"]) == ("1", "rate_limited")
    assert other.get("/auth/me").status_code == 200


def test_tls_serves_both_versions_of_http(stockade, serve, internet):
    issued = internet.authority.issue_cert("127.0.0.1")
    chain = stockade.write("cert.pem", issued.cert_chain_pems[0].bytes())
    key = stockade.write("key.pem", issued.private_key_pem.bytes())
    server = serve(f"--tls-cert={chain}", f"--tls-key={key}")
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    internet.authority.configure_trust(trust)

    for version in ("HTTP/1.1", "HTTP/2"):
        client = server.client(server.key, verify=trust, http2=version == "HTTP/2")
        box = client.post("/sandboxes").json()["sandbox_id"]
        reply = client.post(f"/sandboxes/{box}/commands", json={"cmd": "echo safe"})
        assert (reply.http_version, reply.json()["stdout"]) == (version, "safe\n")
    with pytest.raises(httpx.TransportError):
        server.http.get(f"http://{server.domain}/healthz")

    renewed = internet.authority.issue_cert("other.test")
    chain.write_bytes(renewed.cert_chain_pems[0].bytes())
    assert server.client(None, verify=trust).get("/healthz").status_code == 200
    key.write_bytes(renewed.private_key_pem.bytes())
    with pytest.raises(httpx.ConnectError, match="mismatch"):
        server.client(None, verify=trust).get("/healthz")

    swapped = stockade.cli("serve", f"--tls-cert={chain}", f"--tls-key={chain}")
    assert (swapped.status, "--tls-key" in swapped.stderr) == (2, True)
    weak = stockade.cli("serve", "--listen=0.0.0.0:0", env={"STOCKADE_API_KEY": "short"})
    assert (weak.status, "too short" in weak.stderr) == (2, True)
    taken = stockade.cli("serve", f"--listen={server.domain}")
    assert (taken.status, "--listen" in taken.stderr) == (1, True)


def test_no_sandbox_reaches_the_api_even_where_policy_would_let_it(stockade, serve, internet):
    server = serve("--listen=0.0.0.0:7433")
    address = internet.origin("api.test", http_port=7434).address
    internet.origin("local.test", "127.0.0.1", http_port=7435, https_port=7436)
    policy = {
        "network": {"allow": ["api.test:*", f"{address}:*"]},
        "sandbox": {"host_ports": [7433, 7435]},
    }
    box = Sandbox.connect(
        server.http.post("/sandboxes", json={"policy": policy}).json()["sandbox_id"]
    )

    def reaches(place: str) -> bool:
        return box.commands.run(f"curl -sSf http://{place}/healthz").exit_code == 0

    assert all(map(reaches, ["api.test:7434", f"{address}:7434", "127.0.0.1:7435"]))
    assert not any(map(reaches, ["api.test:7433", f"{address}:7433", "127.0.0.1:7433"]))
    assert not any(line.get("route") == "/healthz" for line in server.log())
    assert server.http.get(f"http://{address}:7433/healthz").status_code == 200
    stockade.wait_for_event(verdict="deny", rule="own-api")


def test_a_stop_lets_requests_finish_and_seals_every_log(stockade, serve):
    server = serve("--grace=10m")
    box = Sandbox.create()
    with ThreadPoolExecutor(2) as threads:
        short = threads.submit(box.commands.run, "until [ -e go ]; do sleep .05; done; echo done")
        endless = threads.submit(box.commands.run, "sleep 600")
        wait_until(lambda: len(box.commands.list()) == 2, "both commands")
        server.process.signal(signal.SIGTERM)
        server.process.stderr.expect("stopping")
        stockade.cli("exec", box.sandbox_id, "--", "touch", "go").ok()
        assert short.result().stdout == "done\n"
        server.stop().ok()
        assert "has ended" in str(endless.exception())

    stockade.cli("audit", "verify").ok()
    (run,) = json.loads(stockade.cli("ps", "--all", "--json").ok().stdout)
    assert (run["state"], list((stockade.state / "run").iterdir())) == ("ended", [])
    after = serve("--exit-with-stdin")
    assert after.http.get(f"/sandboxes/{box.sandbox_id}").json()["end_reason"] == "shutdown"
    after.close_clients()
    after.process.wait().ok()


def test_a_restart_after_kill_9_marks_what_was_lost_and_spares_another_servers(stockade, serve):
    stockade.add_base_image()
    neighbour = serve()
    spared = Sandbox.create()
    server = serve()
    key = server.new_key("team")
    lost = Sandbox.create(api_key=key, metadata={"job": "7"})
    lost.commands.run("sleep 60123", background=True)
    wait_until(lambda: stockade.host("pgrep", "-fx", "sleep 60123").status == 0, "it to start")

    server.process.signal(signal.SIGKILL)
    server.process.wait()
    wait_until(lambda: stockade.host("pgrep", "-fx", "sleep 60123").status == 1, "it to die")

    def leftovers() -> list[int]:
        return [len(list((stockade.state / name).iterdir())) for name in ("run", "layers", "live")]

    assert leftovers() == [2, 2, 2]

    again = serve()
    info = again.client(key).get(f"/sandboxes/{lost.sandbox_id}").json()
    assert (info["state"], info["end_reason"], info["metadata"]) == ("killed", "lost", {"job": "7"})
    assert leftovers() == [1, 1, 1]
    assert again.http.delete(f"/sandboxes/{spared.sandbox_id}").status_code == 409
    assert spared.commands.run("true").exit_code == 0
    with pytest.raises(NotFoundException):
        Sandbox.connect(lost.sandbox_id)
    neighbour.process.signal(signal.SIGKILL)
    neighbour.process.wait()
    assert again.http.get(f"/sandboxes/{spared.sandbox_id}").json()["end_reason"] == "lost"
    stockade.cli("audit", "verify").ok()


def test_a_version_1_store_opens_and_a_newer_one_is_refused_untouched(stockade, serve):
    path = stockade.write(stockade.state / "server.db", b"")

    def execute(script: str):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)

    execute(FIXTURE.read_text())
    server = serve()
    team = server.client("stk_0000000000_" + "a" * 40)
    (info,) = team.get("/sandboxes?state=killed").json()["sandboxes"]
    assert (info["sandbox_id"], info["end_reason"]) == ("sbx-00000000", "lost")
    server.stop().ok()

    execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    refused = stockade.cli("serve", "--listen=127.0.0.1:0")
    assert ("upgrade Stockade" in refused.stderr, path.read_bytes()) == (True, before)
