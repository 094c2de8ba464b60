"""Packet capture. tcpdump is the independent reader."""

import hashlib
import re
from pathlib import Path

from harness import DECOY, on_each_backend, only_as

SCRIPT = """
    curl -sSf http://site.test/plain -H "X-Decoy: $API_KEY"
    curl -sSf https://api.test/ -H "Authorization: Bearer $API_KEY"
    curl -s http://site.test/ --data-binary @found
    curl -s http://192.0.2.99:81/
    ls "$0"
"""


def read(stockade, capture: Path, *words: str) -> str:
    # From standard input, since some systems confine tcpdump to a few folders.
    command = 'file=$1; shift; exec tcpdump -nn -r - "$@" < "$file"'
    return stockade.host("sh", "-c", command, "sh", capture, *words).ok().stdout


@on_each_backend()
def test_a_capture_holds_the_guests_view_and_no_vault_value(stockade, backend, internet):
    internet.origin("site.test")
    api, key = internet.origin("api.test"), stockade.set_secret("API_KEY")
    stockade.write("found", f"value={key}")
    flags = ["--capture", "--allow=site.test", "--secret=API_KEY@api.test"]

    result = stockade.run(*flags, "--", "sh", "-c", SCRIPT, stockade.state / "captures")

    end = stockade.recorded(rule="capture.end")
    capture, detail = Path(end["path"]), end["detail"]
    assert f"captured {detail['packets']} packets in {capture}" in result.stderr
    assert capture.name not in result.stdout
    assert capture.stat().st_mode & 0o777 == 0o600
    assert hashlib.sha256(capture.read_bytes()).hexdigest() == detail["sha256"]
    assert len(read(stockade, capture, "-q").splitlines()) == detail["packets"]

    assert "A? site.test." in read(stockade, capture, "udp port 53")
    web = read(stockade, capture, "-A", "tcp port 80")
    client, server = re.search(r"IP (\S+) > (\S+): .*GET /plain", web).groups()
    assert re.search(rf"IP {server} > {client}: .*HTTP/1.1 200", web)
    assert web.count(f"IP {client} > {server}: Flags [S],") == 1
    refused = read(stockade, capture, "host 192.0.2.99")
    assert re.findall(r"Flags \[(\w)", refused) == ["S", "R"]

    assert key in api.requests[0].headers["authorization"]
    assert key.encode() not in capture.read_bytes()
    assert DECOY in web
    assert f"value={'*' * len(key)}" in web


@only_as("user")
def test_a_capture_stops_at_its_limit_and_the_sandbox_carries_on(stockade, internet):
    site = internet.origin("site.test")
    policy = stockade.policy('[audit]\ncapture = true\ncapture_limit = "4MiB"')
    shell = stockade.shell(policy, "--allow=site.test")

    # In pieces, so that the capture keeps up however busy the machine is.
    for _ in range(200):
        shell.do(
            "head -c 100000 /dev/zero | curl -sSf http://site.test/ --data-binary @- -o /dev/null"
        ).ok()
        if len(site.requests) > 40 and stockade.audit(rule="capture.stopped"):
            break
    shell.do("curl -sSf http://site.test/after").ok()

    stopped = stockade.recorded(rule="capture.stopped")
    capture = Path(stopped["path"])
    assert "capture_limit" in stopped["detail"]["reason"]
    assert (4 << 20) - 70_000 < capture.stat().st_size <= 4 << 20
    assert "/after" not in read(stockade, capture)


@only_as("user")
def test_nothing_is_captured_unless_asked_and_an_unwritable_folder_refuses_the_launch(stockade):
    stockade.run("--", "true").ok()
    assert not (stockade.state / "captures").exists()

    stockade.write(stockade.state / "captures", "in the way")
    result = stockade.sh("touch ran", "--capture")

    assert (result.status, "leave out --capture" in result.stderr) == (125, True)
    assert not (stockade.workspace / "ran").exists()


@only_as("user")
def test_a_prune_removes_the_captures_of_the_sandboxes_that_it_removes(stockade):
    stockade.run("--capture", "--name=old", "--", "true").ok()
    stockade.shell("--capture", "--name=live").do("true").ok()
    assert len(list(stockade.state.glob("captures/*"))) == 2

    stockade.cli("audit", "prune", "--before=2999-01-01").ok()

    assert [path.name.split("-")[0] for path in stockade.state.glob("captures/*")] == ["live"]
