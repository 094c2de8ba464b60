"""Formats and encodings, and what happens to a secret outside a model request."""

import base64
import gzip
import json
import os
import zlib
from urllib.parse import parse_qsl, quote

import brotli
import pytest
import zstandard

from harness import only_as
from harness.http import curl
from harness.process import wait_until
from harness.redaction import (
    CHAT,
    KEY_MARK,
    PASSWORD_MARK,
    Project,
    answered,
    chat,
    env_file,
    logged,
    provider_key,
    said,
)
from mocks.origin import Reply
from mocks.sockets import TcpServer
from mocks.websocket import WebSocketEcho

pytestmark = only_as("user")

SITE = "https://site.test/"
MIB = 1 << 20
COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstandard.compress,
}


@pytest.fixture
def project(stockade):
    return Project.create(stockade)


@pytest.fixture
def site(internet):
    return internet.origin("site.test")


def send(stockade, shell, url, body: bytes, *headers):
    stockade.write("body", body)
    options = [word for header in ("Expect:", *headers) for word in ("-H", header)]
    return curl(shell, "--data-binary", "@body", *options, url)


def test_compressed_bodies_are_inspected_in_both_directions(stockade, internet, project):
    """Behaviour 8."""
    model, shell = internet.origin("model.test"), stockade.shell("--allow=model.test")
    whole = json.dumps({"choices": [{"message": {"content": KEY_MARK}}]}).encode()

    for name, compress in COMPRESSORS.items():
        headers = {"Content-Type": "application/json", "Content-Encoding": name}
        model.serve_files({"/v1/chat/completions": Reply(compress(whole), headers=headers)})
        body = compress(json.dumps(chat(project.env)).encode())
        answer = send(stockade, shell, CHAT, body, f"Content-Encoding: {name}")

        request = model.requests[-1]
        assert said(request) == env_file(PASSWORD_MARK, KEY_MARK)
        assert request.headers["Content-Encoding"] is None
        assert answered(answer) == project.key
        assert answer.headers["Content-Encoding"] is None

        model.handler = lambda _: Reply("ok")
        clean = compress(b'{ "model" :"m",\n"messages":[{"content":"caf\\u00e9 \\/"}], "n": 1.50 }')
        send(stockade, shell, CHAT, clean, f"Content-Encoding: {name}")
        request = model.requests[-1]
        assert (request.body, request.headers["Content-Encoding"]) == (clean, name)


def test_a_body_that_cannot_be_read_is_refused_with_the_reason(stockade, internet, site):
    """Behaviour 9."""
    model, shell = internet.origin("model.test"), stockade.shell("--allow=model.test,site.test")
    good = gzip.compress(json.dumps(chat("hello")).encode())
    cases = [
        (good[:-9], "gzip", "ends early"),
        (good[:-8] + bytes(8), "gzip", "cannot be decoded"),
        (good, "compress", "cannot inspect content encoding"),
        (zstandard.compress(b" " * 33 * MIB), "zstd", "larger than"),
    ]
    for url in (CHAT, SITE):
        for body, encoding, reason in cases:
            answer = send(stockade, shell, url, body, f"Content-Encoding: {encoding}")
            assert reason in answer.refused()["reason"]
        assert send(stockade, shell, url, good, "Content-Encoding: gzip").status == 200

    assert [request.body for request in model.requests + site.requests] == [good, good]


def test_only_the_edited_strings_of_json_change(stockade, internet, project):
    """Behaviour 13."""
    model = internet.origin("model.test")
    spelled = "".join(f"\\u{ord(character):04x}" for character in provider_key())

    def body(password, key):
        nested = json.dumps(json.dumps({"a": f'\\"{password}"\n'}))
        return f'{{"n" : 1.0e0,"messages":[ {{"content":"\\"{key}\\\\\\u00e9"}},\n{nested}]}}'

    shell = stockade.shell("--allow=model.test")
    send(stockade, shell, CHAT, body(project.password, spelled).encode())

    assert model.requests[0].body.decode() == body(PASSWORD_MARK, KEY_MARK)


def test_policy_extends_rewriting_to_a_host_in_every_format(stockade, site, project):
    shell = stockade.shell("--allow=site.test", stockade.policy('redact.hosts = ["site.test"]'))
    site.handler = lambda got: Reply(got.body, headers={"Content-Type": "text/plain"})

    def formats(key):
        part = f'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n{key}\r\n--b--\r\n'
        return {
            "text/plain": f"one {key} two",
            "application/x-ndjson": f'{{"a":1}}\n{{"b":"{key}"}}\n',
            "text/event-stream": f'data: {{"b":"{key}"}}\n\n',
            "multipart/form-data; boundary=b": part,
        }

    for kind, text in formats(project.key).items():
        assert send(stockade, shell, SITE, text.encode(), f"Content-Type: {kind}").body == text
        assert site.requests[-1].body.decode() == formats(KEY_MARK)[kind]

    curl(shell, "--data-urlencode", f"file={project.env}", f"{SITE}?q={project.key}&n=1")
    form = site.requests[-1]
    assert dict(parse_qsl(form.body.decode())) == {"file": env_file(PASSWORD_MARK, KEY_MARK)}
    assert form.query == {"q": KEY_MARK, "n": "1"}
    assert send(stockade, shell, SITE, b"\0\1" + project.key.encode()).refused()


def test_elsewhere_a_known_secret_blocks_and_a_pattern_is_logged(stockade, internet, site, project):
    shell = stockade.shell("--allow=site.test,*.zone.test")
    encoded = base64.b64encode(b"x" + project.password.encode()).decode()
    for options in (
        ["-d", f"note={project.password}", SITE],
        ["--json", json.dumps({"messages": [encoded]}), f"{SITE}messages"],
        [f"{SITE}{project.key}"],
        [f"{SITE}?q={quote(project.password[::-1])}"],
        ["-H", f"X-Note: {project.password.encode().hex()}", SITE],
        ["-H", f"X-{project.password}: 1", SITE],
    ):
        assert curl(shell, *options).refused()["rule"] == "known-secret"
    shell.do(f"getent hosts {project.password}.zone.test").failed()
    shell.do(f"getent hosts {project.password}.denied.test").failed()
    shell.do("getent hosts harmless.zone.test").ok()
    assert site.connections == 0

    stranger = provider_key()
    assert curl(shell, "-d", stranger, f"{SITE}{stranger}").status == 200
    assert (site.requests[0].body, site.paths) == (stranger.encode(), [f"/{stranger}"])
    shell.wait().ok()

    places = {event["place"] for event in logged(stockade, verdict="deny")}
    assert places == {"body", "url", "header", "dns"}
    logged(stockade, verdict="flag", rule="pattern", path="/[API_KEY_REDACTED]")
    project.assert_not_logged(stockade)
    assert stranger not in stockade.cli("audit", "--json").stdout


def test_a_key_logs_in_only_at_its_provider_or_a_named_host(stockade, internet, site, project):
    provider, named = internet.origin("api.anthropic.com"), internet.origin("named.test")
    grant = stockade.policy('redact.allow = { secrets = "SERVICE_KEY", hosts = "named.test" }')
    shell = stockade.shell("--allow=site.test,named.test,api.anthropic.com", grant)
    login = ["-H", f"X-Api-Key: {project.key}"]

    refusal = curl(shell, *login, SITE).refused()
    assert refusal["remedy"] == "--secret SERVICE_KEY@site.test"
    assert refusal["error"]["message"].endswith(f". Remedy: {refusal['remedy']}")
    assert curl(shell, "-u", f"me:{project.password}", "https://named.test/").refused()
    assert curl(shell, "-d", project.key, f"https://{provider.name}/v1/files").refused()
    for origin in (provider, named):
        assert curl(shell, *login, f"https://{origin.name}/").status == 200
        assert [request.headers["X-Api-Key"] for request in origin.requests] == [project.key]
        logged(stockade, verdict="allow", host=origin.name)
    assert site.connections == 0


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_an_upload_streams_until_a_secret_and_no_further(stockade, internet, project, encoding):
    received = []

    def sink(connection):
        received.append(bytearray())
        while data := connection.recv(MIB):
            received[-1] += data
            if received[-1].endswith(b"\r\n0\r\n\r\n"):
                return connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")

    internet.keep(TcpServer(internet.host("site.test"), 80, sink))
    shell, filler = stockade.shell("--allow=site.test"), os.urandom(2 * MIB)
    pack = (lambda data: gzip.compress(data, 0)) if encoding == "gzip" else bytes
    headers = ["Transfer-Encoding: chunked", f"Content-Encoding: {encoding}"]

    assert send(stockade, shell, "http://site.test/", pack(filler * 2), *headers).status == 200
    body = pack(filler + project.key.encode() + filler)
    assert send(stockade, shell, "http://site.test/", body, *headers).refused()

    wait_until(lambda: len(received) == 2 and len(received[1]) > MIB // 2, "the upload's start")
    assert project.key[:8].encode() not in received[1]
    logged(stockade, rule="not-inspected", reason="binary content")


WEBSOCKET_CLIENT = """
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.client import connect

    secret = open(".env").read()
    for path in ("/v1/realtime", "/chat"):
        with connect(f"wss://site.test{path}") as socket:
            socket.send("hello")
            assert socket.recv() == "hello"
            try:
                socket.send([secret[:35], secret[35:]])
                print(path, socket.recv() == secret)
            except ConnectionClosed:
                print(path, "closed")
"""


def test_websocket_text_is_rewritten_for_a_model_and_blocked_elsewhere(stockade, internet, project):
    server = internet.keep(WebSocketEcho(internet.host("site.test"), internet.tls("site.test")))

    result = stockade.python(WEBSOCKET_CLIENT, "--allow=site.test").ok()

    assert result.stdout == "/v1/realtime True\n/chat closed\n"
    assert server.messages == ["hello", env_file(PASSWORD_MARK, KEY_MARK), "hello"]
    logged(stockade, verdict="deny", place="websocket", path="/chat")
