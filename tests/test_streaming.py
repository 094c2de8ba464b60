"""Streams pass as they come, for as long as they last, and end as they really ended."""

import hashlib
import random
import threading
import time

import pytest

from harness import new_key, only_as, wait_until
from harness.process import PATIENCE
from mocks import Reply
from mocks.origin import Crash, heartbeat

LONG_SILENCE = 125
HTTP_VERSIONS = ["--http1.1", "--http2"]


def start_model_call(stockade, *curl_flags):
    """With a key in play, so that the reply passes through the scrubber."""
    command = ["curl", "-sSN", *curl_flags, "--oauth2-bearer", "stockade:vault-managed"]
    return stockade.start(
        "--secret=KEY@model.test", "--", *command, "https://model.test/", env={"KEY": new_key()}
    )


@pytest.mark.parametrize("version", HTTP_VERSIONS)
def test_the_client_gets_each_event_before_the_origin_sends_the_next(stockade, internet, version):
    delivered = threading.Semaphore(0)

    def events():
        for number in range(3):
            yield b"data: %d\n\n" % number
            delivered.acquire(timeout=2 * PATIENCE)

    internet.origin("model.test").handler = lambda _: Reply.events(events())
    client = start_model_call(stockade, version)

    for number in range(3):
        client.expect(f"data: {number}\n\n")
        delivered.release()

    assert client.wait().ok().stdout == "data: 0\n\ndata: 1\n\ndata: 2\n\n"


@pytest.mark.starts_first
@only_as("user")
def test_a_stream_and_a_slow_first_byte_outlive_two_minutes_of_silence(stockade, internet):
    def events():
        yield b"data: before\n\n"
        time.sleep(LONG_SILENCE)
        yield b"data: after\n\n"

    def think(_):
        time.sleep(LONG_SILENCE)
        return Reply("thought about it")

    internet.origin("model.test").handler = lambda _: Reply.events(events())
    internet.origin("slow.test").handler = think
    streams = [start_model_call(stockade, version) for version in HTTP_VERSIONS]
    slow = stockade.start("--allow=slow.test", "--", "curl", "-sS", "https://slow.test/")

    for stream in streams:
        result = stream.wait(timeout=LONG_SILENCE + PATIENCE)
        assert result.ok().stdout == "data: before\n\ndata: after\n\n"
    assert slow.wait().ok().stdout == "thought about it"


@pytest.mark.parametrize("version", HTTP_VERSIONS)
@pytest.mark.parametrize(
    "headers",
    [{"Content-Type": "text/event-stream"}, {"Content-Length": "1000"}],
    ids=["events", "fixed length"],
)
def test_an_origin_that_dies_mid_stream_is_a_failure_at_the_client(
    stockade, internet, version, headers
):
    delivered = threading.Event()

    def body():
        yield b"data: partial\n\n"
        delivered.wait(2 * PATIENCE)
        raise Crash

    internet.origin("model.test").handler = lambda _: Reply(body(), headers=headers)
    client = start_model_call(stockade, version)
    client.expect("data: partial\n\n")
    delivered.set()

    assert client.wait().failed().stdout == "data: partial\n\n"


def test_a_large_download_arrives_intact(stockade, internet):
    content = random.Random(1).randbytes(16 << 20)
    internet.origin("files.test").handler = lambda _: Reply(content)

    result = stockade.sh(
        "curl -sS https://files.test/ | sha256sum",
        "--secret=KEY@files.test",
        env={"KEY": new_key()},
    )

    assert result.ok().stdout.split()[0] == hashlib.sha256(content).hexdigest()


def test_a_client_that_leaves_ends_the_stream_at_the_origin(stockade, internet):
    origin = internet.origin("model.test")
    origin.handler = lambda _: Reply.events(heartbeat())
    shell = stockade.shell("--allow=model.test")

    assert "data: beat" in shell.do("curl -sN https://model.test/ | head -n1").ok().stdout

    wait_until(lambda: origin.https.open_connections == 0, "the connection to close at the origin")
