"""A sandbox's files and ports, through Declaw's own SDK."""

import json
import socket

import pytest
from declaw import FileType, Sandbox, WriteEntry
from declaw.exceptions import InvalidArgumentException, NotFoundException

from harness import new_key, only_as, wait_until
from harness.process import PATIENCE
from harness.server import events, serve_port

pytestmark = only_as("user")


def connect(server) -> socket.socket:
    host, port = server.domain.split(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def test_files_are_written_listed_moved_and_removed(stockade, server):
    box = Sandbox.create()
    files = box.files
    written = files.write("~/a/é.txt", "tëxt")
    assert (written.path, written.size) == ("/home/user/a/é.txt", 5)
    assert files.read("a/é.txt") == box.commands.run("cat a/é.txt").stdout == "tëxt"
    batch = [WriteEntry("a/b/empty", ""), WriteEntry("a/raw", b"\xff\x00")]
    assert [info.size for info in files.write_files(batch)] == [0, 2]
    assert (files.read("a/b/empty"), files.read("a/raw", format="bytes")) == ("", b"\xff\x00")

    listed = [(entry.name, entry.type) for entry in files.list("a")]
    assert listed == [("b", FileType.DIR), ("raw", FileType.FILE), ("é.txt", FileType.FILE)]
    assert len(files.list("a", depth=5)) == 4
    assert (files.make_dir("x/y"), files.make_dir("x/y")) == (True, False)
    # /tmp is another filesystem.
    assert files.rename("a", "/tmp/new/a").path == "/tmp/new/a"
    assert (files.exists("a"), files.get_info("/tmp/new/a/raw").size) == (False, 2)
    files.remove("/tmp/new")
    assert not files.exists("/tmp/new")

    # The client leaves this name unescaped.
    files.write_files([WriteEntry("/tmp/q", "kept"), WriteEntry("/tmp/q&a+b c", "gone")])
    files.remove("/tmp/q&a+b c")
    assert (files.exists("/tmp/q"), files.exists("/tmp/q&a+b c")) == (True, False)

    download = server.client(None).get(
        box.download_url("/tmp/q"), headers={"X-API-Key": server.key}
    )
    assert (download.text, download.headers["X-Content-Type-Options"]) == ("kept", "nosniff")
    stockade.recorded(kind="file", rule="operator.write", path="/tmp/q")


def test_file_routes_see_only_what_the_guest_sees(stockade, server):
    box = Sandbox.create()
    outside = stockade.write("canary", "outside")
    box.commands.run(f"ln -s {outside} link; mkfifo fifo")

    for path in ("missing", "link", str(outside), f"../../..{outside}"):
        with pytest.raises(NotFoundException):
            box.files.read(path)
    for path in ("fifo", "/dev/zero", "/tmp", ""):
        with pytest.raises(InvalidArgumentException):
            box.files.read(path)
    for path in ("/usr/canary", "/tmp", "fifo", "new/", "a\0"):
        with pytest.raises(InvalidArgumentException):
            box.files.write(path, "x" * 200_000)
    assert box.files.read("/etc/hostname").strip() == box.sandbox_id
    assert outside.read_text() == "outside"


def test_an_upload_keeps_the_mode_and_one_that_breaks_off_keeps_the_file(server):
    box = Sandbox.create()
    box.commands.run("echo old > tool; chmod 750 tool; ln -s tool link")
    box.files.write("link", "new")
    assert box.commands.run("stat -c %a tool; cat tool").stdout == "750\nnew"

    def head(length: int) -> bytes:
        path = f"/sandboxes/{box.sandbox_id}/files/raw?path=tool"
        headers = f"Host: x\r\nX-API-Key: {server.key}\r\nContent-Length: {length}"
        return f"PUT {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode()

    with connect(server) as connection:
        connection.sendall(head(9_000_000) + bytes(2_000_000))
        wait_until(lambda: len(box.files.list(".")) == 3, "the upload to begin")
    wait_until(lambda: len(box.files.list(".")) == 2, "it to be given up")
    with connect(server) as connection:
        connection.sendall(head(501 << 20))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert box.files.read("tool") == "new"


def test_a_secret_that_is_uploaded_or_passed_in_is_kept_from_the_model(stockade, server, internet):
    model = internet.origin("model.test")
    uploaded, passed, plain = new_key(), new_key(), new_key()
    created = {"policy": {"network": {"allow": ["model.test"]}}, "envs": {"SERVICE_TOKEN": passed}}
    box = Sandbox.connect(server.http.post("/sandboxes", json=created).json()["sandbox_id"])
    box.files.write(".env", f"DB_PASSWORD={uploaded}\n")
    box.files.write("notes", plain)

    words = "$(cut -d= -f2 .env) and $SERVICE_TOKEN and $(cat notes)"
    chat = {"model": "m", "messages": [{"role": "user", "content": words}]}
    body = json.dumps(chat).replace('"', r"\"")
    line = f'curl -sSf https://model.test/v1/chat/completions --json "{body}"'
    assert box.commands.run(line).exit_code == 0

    (request,) = model.requests
    assert [value in request for value in (uploaded, passed, plain)] == [False, False, True]
    stored = b"".join(path.read_bytes() for path in stockade.state.glob("*.db*"))
    assert not any(value.encode() in stored for value in (uploaded, passed, server.key))


def test_a_watch_reports_changes_in_new_folders_too(server):
    box = Sandbox.create()
    box.files.watch_dir("/tmp")
    with pytest.raises(NotFoundException):
        box.files.watch_dir("/missing")
    url = f"{box.envd_api_url}/files/watch"
    watcher = server.http.post(url, json={"path": "~", "recursive": True}).json()["watcher_id"]

    with server.http.stream("GET", f"{url}/{watcher}") as reply:
        changes = events(reply.iter_lines())
        box.commands.run("mkdir sub")
        assert next(changes) == {"type": "create", "path": "/home/user/sub"}
        box.commands.run("echo x > sub/f; rm sub/f")
        assert [next(changes)["type"] for _ in range(3)] == ["create", "write", "remove"]
        assert server.http.delete(f"{url}/{watcher}").json() == {"killed": True}
        assert "exit_code" in next(changes)


def test_a_port_is_proxied_without_the_key_and_cannot_script_the_origin(stockade, server):
    box = Sandbox.create()
    url = serve_port(server, box, 8123)

    reply = server.http.put(f"{url}/a%2Fb/c?d=e", content="body", headers={"Cookie": "console=1"})
    assert reply.text.startswith("PUT /a%2Fb/c?d=e HTTP/1.1\r\n")
    assert not any(text in reply.text for text in (server.key, "console=1"))
    assert not {"set-cookie", "service-worker-allowed"} & set(reply.headers)
    policy = reply.headers["Content-Security-Policy"].split()
    assert (policy[0], "allow-same-origin" in policy) == ("sandbox", False)
    both = server.client("its-own").get(url, headers={"X-API-Key": server.key}).text
    assert ("Bearer its-own" in both, server.key in both) == (True, False)

    def redirect(to: str):
        return server.http.get(url, headers={"X-Redirect": to}).headers.get("Location")

    assert redirect("/login") == f"/sandboxes/{box.sandbox_id}/ports/8123/login"
    assert redirect("../../files?path=x") is redirect("https://other.test/") is None

    with connect(server) as connection, connection.makefile("rwb", buffering=0) as stream:
        headers = f"Host: x\r\nX-API-Key: {server.key}\r\nConnection: upgrade\r\nUpgrade: echo"
        stream.write(f"GET {url.removeprefix(server.url)} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b" 101 " in b"".join(iter(stream.readline, b"\r\n"))
        stream.write(b"both ways\n")
        assert stream.readline() == b"BOTH WAYS\n"

    assert server.client(None).get(url).status_code == 401
    assert server.client(server.new_key("other")).get(url).status_code == 404
    statuses = [server.http.get(box.get_host(port)).status_code for port in (8124, 49983, 99999)]
    assert statuses == [502, 403, 400]
    closed = Sandbox.create(network={"allow_public_traffic": False})
    assert server.http.get(closed.get_host(8123)).status_code == 403
    stockade.recorded(kind="connect", rule="api.port", port=8123)
