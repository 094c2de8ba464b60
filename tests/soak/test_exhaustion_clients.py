"""What one address can take of the server without a key."""

import socket
from contextlib import ExitStack

import httpx

from harness import only_as, wait_until

pytestmark = only_as("user")

HOG = "127.0.0.2"


def client_at(address: str, server, key: str) -> httpx.Client:
    return server.client(key, transport=httpx.HTTPTransport(local_address=address, verify=False))


def test_one_address_gets_only_its_share_of_the_connections(serve):
    server = serve("--max-per-address=5")
    host, port = server.domain.split(":")

    def connect():
        return socket.create_connection((host, port), 60, source_address=(HOG, 0))

    def is_served():
        with connect() as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
            try:
                return connection.recv(12) == b"HTTP/1.1 200"
            except ConnectionResetError:
                return False

    with ExitStack() as held:
        *within, beyond = [held.enter_context(connect()) for _ in range(6)]
        refusal = beyond.makefile().read()
        assert refusal.startswith("HTTP/1.1 429")
        assert "--max-per-address" in refusal
        within[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
        assert within[-1].recv(12) == b"HTTP/1.1 200"
        assert server.http.get("/sandboxes").is_success

    wait_until(is_served, "the address to be served again")


def test_guessing_keys_is_slowed_and_locks_nobody_out(serve):
    server = serve("--max-wrong-keys=2")
    unused = server.new_key("alice")
    hog = client_at(HOG, server, server.key)

    def status(key):
        return hog.get("/auth/me", headers={"X-API-Key": key}).status_code

    assert status(server.key) == 200
    assert [status(f"guess-{n}") for n in range(3)] == [401, 401, 429]

    # A right guess would look the same.
    refusal = client_at(HOG, server, unused).get("/auth/me")
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "30")
    assert "--max-wrong-keys" in refusal.json()["message"]
    assert status(server.key) == 200
    assert server.client(unused).get("/auth/me").is_success
