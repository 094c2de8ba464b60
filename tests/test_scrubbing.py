"""An origin that repeats the key does not hand it to the guest. This is a guardrail."""

import base64
import gzip
import json
import zlib
from urllib.parse import parse_qs, quote

import brotli
import pytest
import zstandard

from harness import DECOY, new_key
from harness.http import curl
from mocks import Reply

COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstandard.compress,
}
CALL = ("--compressed", "--oauth2-bearer", DECOY, "https://api.test/")


@pytest.fixture
def key(stockade):
    # With characters that JSON and URLs escape.
    stockade.env["KEY"] = new_key() + "/+="
    return stockade.env["KEY"]


def assert_scrubbed(stockade, internet, reply, echoed):
    """`reply` makes a response that holds "before ECHOED after"."""
    internet.origin("api.test").handler = lambda _: reply()
    direct = stockade.host("curl", "-sSi", "--http1.1", *CALL).ok().stdout
    assert f"before {echoed} after" in direct

    result = stockade.run("--secret=KEY@api.test", "--", "curl", "-sSi", "--http1.1", *CALL).ok()

    masked = result.stdout.partition("before ")[2].partition(" after")
    assert masked[1], result
    pieces = [echoed[start : start + 10] for start in range(len(echoed) - 9)]
    everything = result.stdout + result.stderr + json.dumps(stockade.audit())
    assert not any(piece in everything for piece in pieces), result
    stockade.recorded(verdict="redact", host="api.test")


@pytest.mark.parametrize("place", ["header", "status line", "error body", "one byte a chunk"])
def test_an_echo_is_masked_wherever_it_is(stockade, internet, key, place):
    text = f"before {key} after"
    reply = {
        "header": lambda: Reply(headers={"X-Debug": text}),
        "status line": lambda: Reply(text, reason=text),
        "error body": lambda: Reply.json({"error": text}, 401),
        "one byte a chunk": lambda: Reply(bytes([byte]) for byte in text.encode()),
    }[place]

    assert_scrubbed(stockade, internet, reply, key)


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_an_echo_is_masked_under_compression(stockade, internet, key, encoding):
    body = COMPRESSORS[encoding](f"before {key} after".encode())

    def reply():
        return Reply([body[:20], body[20:]], headers={"Content-Encoding": encoding})

    assert_scrubbed(stockade, internet, reply, key)


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: base64.b64encode(key.encode()).decode(),
        lambda key: key.encode().hex(),
        lambda key: quote(key, safe=""),
        lambda key: key.replace("/", "\\/").replace("+", "\\u002b"),
    ],
    ids=["base64", "hex", "percent", "json"],
)
def test_an_encoded_echo_is_masked(stockade, internet, key, spell):
    assert_scrubbed(stockade, internet, lambda: Reply(f"before {spell(key)} after"), spell(key))


def test_the_basic_auth_that_the_gateway_built_is_masked(stockade, internet, key):
    origin = internet.origin("api.test")
    origin.handler = lambda request: Reply(f"got {request.headers['Authorization']}")

    result = stockade.sh("curl -sS -u me:$KEY https://api.test/", "--secret=KEY@api.test").ok()

    sent = origin.requests[0].headers["Authorization"].removeprefix("Basic ")
    assert base64.b64decode(sent).decode() == f"me:{key}"
    assert result.stdout.startswith("got Basic ")
    assert sent[10:30] not in result.stdout


def test_a_later_reply_to_a_request_without_the_key_is_scrubbed_too(stockade, internet, key):
    internet.origin("api.test").handler = lambda _: Reply(f"last key seen: {key}")

    result = stockade.sh("curl -sS https://api.test/log", "--secret=KEY@api.test").ok()

    assert result.stdout.startswith("last key seen: ")
    assert key not in result.stdout


def test_a_reply_in_an_unknown_encoding_is_not_passed_unscanned(stockade, internet, key):
    internet.origin("api.test").handler = lambda _: Reply(key, headers={"Content-Encoding": "odd"})

    answer = curl(stockade.shell("--secret=KEY@api.test"), *CALL[1:])

    assert answer.status in (403, 502)
    assert "encoding" in answer.body
    assert key not in answer.body


def test_tokens_from_a_refresh_endpoint_are_masked_and_still_work(stockade, internet, key):
    access, renewed = new_key(), new_key()

    def handle(request):
        if request.path == "/oauth/token":
            return Reply.json({"access_token": access, "refresh_token": renewed, "expires_in": 60})
        return Reply(f"you sent {request.headers['Authorization']}")

    origin = internet.origin("api.test")
    origin.handler = handle
    policy = stockade.policy("""
        [[secrets]]
        env = "KEY"
        hosts = ["api.test"]
        refresh.url = "https://api.test/oauth/token"
        refresh.fields = ["access_token", "refresh_token"]
    """)
    code = """
        import httpx, os

        def refresh(token):
            form = {"grant_type": "refresh_token", "refresh_token": token}
            return httpx.post("https://api.test/oauth/token", data=form).raise_for_status().json()

        tokens = refresh(os.environ["KEY"])
        headers = {"Authorization": "Bearer " + tokens["access_token"]}
        print(tokens, httpx.get("https://api.test/me", headers=headers).text)
        refresh(tokens["refresh_token"])
    """

    output = stockade.python(code, policy).ok().stdout

    first, call, second = origin.requests
    assert parse_qs(first.body.decode())["refresh_token"] == [key]
    assert call.headers["Authorization"] == f"Bearer {access}"
    assert parse_qs(second.body.decode())["refresh_token"] == [renewed]
    assert "'expires_in': 60" in output
    assert "you sent Bearer" in output
    for token in (key, access, renewed):
        assert token not in output + json.dumps(stockade.audit())
