"""HTTP/2, gRPC, WebSocket, and the reuse of connections to origins."""

import json

from harness import new_key, wait_until
from mocks import Reply
from mocks.http2 import GrpcEcho, Http2Origin
from mocks.websocket import WebSocketEcho


def test_grpc_streams_both_ways_with_the_key_and_receives_its_trailers(stockade, internet):
    key = new_key()
    address = internet.host("grpc.test")
    server = internet.keep(GrpcEcho("grpc.test", address, internet.authority, key))
    command = ["python", stockade.client("grpc_chat.py"), "grpc.test:443"]

    result = stockade.run("--secret=API_KEY@grpc.test", "--", *command, env={"API_KEY": key})

    call = json.loads(result.ok().stdout)
    assert (call["replies"], call["code"]) == (["ONE", "TWO", "THREE"], "OK")
    assert call["trailers"]["x-messages"] == "3"
    assert key not in call["trailers"]["x-your-key"]
    assert server.metadata[0]["authorization"] == f"Bearer {key}"
    stockade.recorded(kind="http", verdict="allow", host="grpc.test", path="/echo.Echo/Chat")


def test_an_http2_client_reaches_an_origin_that_speaks_only_http1(stockade, internet):
    origin = internet.origin("old.test")
    script = "curl -sS --http2 -b a=1 -b b=2 -d canary -w ' %{http_version}' https://old.test/x"

    result = stockade.sh(script, "--allow=old.test")

    assert result.ok().stdout == f"{origin.greeting} 2"
    (request,) = origin.requests
    assert (request.headers["Host"], request.body) == ("old.test", b"canary")
    stockade.recorded(kind="http", verdict="allow", host="old.test", path="/x")


def test_an_http1_client_reaches_an_origin_that_speaks_only_http2(stockade, internet):
    origin = internet.keep(Http2Origin(internet.host("new.test"), internet.tls("new.test")))
    script = "curl -sS --http1.1 -d :canary -w ' %{http_version}' https://new.test/x"

    assert stockade.sh(script, "--allow=new.test").ok().stdout == "/x:canary 1.1"
    assert [request[":authority"] for request in origin.requests] == ["new.test"]
    stockade.recorded(kind="http", verdict="allow", host="new.test", path="/x")


def test_each_of_many_streams_on_one_http2_connection_is_answered_and_recorded(stockade, internet):
    origin = internet.keep(Http2Origin(internet.host("new.test"), internet.tls("new.test")))
    paths = [f"/{n}" for n in range(40)]
    code = f"""
        import asyncio, httpx

        async def main():
            async with httpx.AsyncClient(base_url="https://new.test", http2=True, timeout=60) as c:
                for reply in await asyncio.gather(*map(c.get, {paths})):
                    print(reply.http_version, reply.text)

        asyncio.run(main())
    """

    lines = stockade.python(code, "--allow=new.test").ok().stdout.splitlines()

    assert lines == [f"HTTP/2 {path}" for path in paths]
    assert sorted(request[":path"] for request in origin.requests) == sorted(paths)
    assert sorted(event["path"] for event in stockade.audit(kind="http")) == sorted(paths)


def test_separate_clients_share_one_connection_to_the_origin(stockade, internet):
    origin = internet.origin("site.test")
    script = "for n in 1 2 3 4 5 6 7 8; do curl -sSf https://site.test/$n || exit; done"

    stockade.sh(script, "--allow=site.test").ok()

    assert len(origin.requests) == len(stockade.audit(kind="http")) == 8
    assert origin.connections == 1


def test_a_pooled_connection_that_the_origin_closed_is_replaced(stockade, internet):
    origin = internet.origin("site.test")
    shell = stockade.shell("--allow=site.test")
    shell.do("curl -sSf https://site.test/first").ok()

    origin.https.hang_up()
    wait_until(lambda: origin.https.open_connections == 0, "the origin to hang up")

    assert shell.do("curl -sSf -d once https://site.test/second").ok().stdout == origin.greeting
    assert origin.paths == ["/first", "/second"]


def test_replies_without_a_body_keep_their_meaning(stockade, internet):
    origin = internet.origin("site.test")
    origin.handler = lambda request: Reply(
        "x" * 1234 if request.method == "HEAD" else "", int(request.path[1:])
    )
    code = """
        import requests
        session = requests.Session()
        print(session.head("https://site.test/200").headers["Content-Length"])
        for status in (204, 304, 404, 500):
            print(session.get(f"https://site.test/{status}").status_code)
    """

    output = stockade.python(code, "--secret=KEY@site.test", env={"KEY": new_key()}).ok().stdout

    assert output.split() == ["1234", "204", "304", "404", "500"]


def test_websocket_carries_text_and_binary_messages(stockade, internet):
    origin = internet.keep(WebSocketEcho(internet.host("ws.test"), internet.tls("ws.test")))
    code = """
        import random
        from websockets.sync.client import connect

        with connect("wss://ws.test/chat", max_size=None) as socket:
            for message in ["héllo", "", random.Random(1).randbytes(3 << 20)]:
                socket.send(message)
                print(socket.recv() == message)
            print(socket.ping().wait(60))
        print(socket.close_code)
    """

    assert stockade.python(code, "--allow=ws.test").ok().stdout.split() == ["True"] * 4 + ["1000"]
    assert [handshake.path for handshake in origin.handshakes] == ["/chat"]
    stockade.recorded(kind="http", verdict="allow", host="ws.test", path="/chat")


def test_websocket_gets_the_key_in_its_handshake_and_cannot_echo_it(stockade, internet):
    key = new_key()
    origin = internet.keep(WebSocketEcho(internet.host("ws.test"), internet.tls("ws.test")))
    code = """
        import os
        from websockets.sync.client import connect

        headers = {"Authorization": "Bearer " + os.environ["API_KEY"]}
        with connect("wss://ws.test/chat", additional_headers=headers) as socket:
            socket.send("who am i")
            print(socket.recv())
            print(socket.recv())
    """

    output = stockade.python(code, "--secret=API_KEY@ws.test", env={"API_KEY": key}).ok().stdout

    assert origin.handshakes[0].headers["Authorization"] == f"Bearer {key}"
    assert output.count("you are Bearer ") == 2
    assert key not in output
