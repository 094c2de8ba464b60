"""Commands, files, terminals and ports behave alike on each kind of sandbox."""

import pytest
from declaw import PtySize, Sandbox
from declaw.exceptions import InvalidArgumentException, TimeoutException

from harness import wait_until
from harness.server import serve_port

VM = {"sandbox": {"isolation": "vm", "emulate": True}}


@pytest.mark.parametrize(
    ("stockade", "backend"), [("root", "image"), ("user", "image"), ("user", "vm")], indirect=True
)
def test_each_route_group_works_on_an_image_and_in_a_vm(stockade, backend, serve):
    server = serve()
    request = {"timeout": 900} | ({"policy": VM} if backend == "vm" else {})
    created = server.http.post("/sandboxes", json=request).raise_for_status().json()
    assert created["isolation"] == ("vm" if backend == "vm" else "namespace")
    assert not any("host's system folders" in warning for warning in created["warnings"])
    box = Sandbox.connect(created["sandbox_id"])

    result = box.commands.run("id -un; pwd; echo no >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("user\n/home/user\n", "no\n", 3)
    assert box.commands.run("id -u; echo ~", user="root").stdout == "0\n/root\n"
    assert box.commands.run_stream("echo a; echo b").stdout == "a\nb\n"
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 600", timeout=0.2)
    # What is left in the background neither holds the reply up, nor dies when it writes.
    box.commands.run("(until [ -e go ]; do sleep .1; done; echo late; touch lived) &")
    box.files.write("go", "")
    wait_until(lambda: box.files.exists("lived"), "the background process")

    data = bytes(range(256)) * 1200
    assert box.files.write("deep/er/data", data).size == len(data)
    assert box.files.read("/home/user/deep/er/data", format="bytes") == data
    assert [entry.name for entry in box.files.list("deep", depth=2)] == ["er", "data"]
    with pytest.raises(InvalidArgumentException, match="Permission denied"):
        box.files.write("/etc/canary", "x")
    box.files.write("/etc/canary", "x", user="root")
    assert box.commands.run("stat -c %U /etc/canary deep/er/data").stdout == "root\nuser\n"

    terminal = box.pty.create(PtySize(cols=91, rows=17))
    terminal.send_stdin("stty size; exit 4\n")
    assert b"17 91" in b"".join(terminal)
    assert terminal.exit_code == 4

    piped = box.stdio.start("tr a-z A-Z")
    piped.send_stdin("quiet")
    piped.close_stdin()
    assert list(piped) == [("stdout", b"QUIET")]

    url = serve_port(server, box, 8123)
    box.pause()
    assert server.http.get(url).status_code == 409
    box.resume()
    assert server.http.post(f"{url}/path", content="body").text.endswith("\r\n\r\nbody")

    sample = box.get_metrics()[-1]
    assert sample.memory_usage_mb > 0
    assert sample.disk_usage_mb > 0
    assert box.kill(wait=True)
    assert not list((stockade.state / "layers").glob("*"))
    stockade.cli("audit", "verify").ok()
