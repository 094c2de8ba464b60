"""Keys in the vault, as running sandboxes meet them."""

import base64
import stat

from harness import DECOY, new_key
from harness.http import curl
from mocks import Reply
from mocks.origin import heartbeat

BIND = "--secret=KEY@api.test"
CALL = ("--oauth2-bearer", DECOY, "https://api.test/")


def keys_seen(origin):
    return [r.headers["Authorization"].removeprefix("Bearer ") for r in origin.requests]


def test_a_vault_entry_comes_before_a_host_variable(stockade, internet):
    origin, key = internet.origin("api.test"), stockade.set_secret("KEY")

    stockade.run(BIND, "--", "curl", "-sSf", *CALL, env={"KEY": new_key()}).ok()

    assert keys_seen(origin) == [key]
    listing = stockade.cli("secret", "list", "--json").ok().stdout
    assert "KEY" in listing
    assert key not in listing


def test_a_missing_secret_stops_the_launch_with_the_remedy(stockade):
    result = stockade.run(BIND, "--", "touch", "ran")

    assert result.status == 125
    assert "stockade secret set KEY" in result.stderr
    assert not (stockade.workspace / "ran").exists()


def test_rotation_reaches_a_running_sandbox_and_the_old_key_stays_masked(stockade, internet):
    origin, old, new = internet.origin("api.test"), stockade.set_secret("KEY"), new_key()
    origin.handler = lambda _: Reply(f"seen: {keys_seen(origin)}")
    shell = stockade.shell(BIND)
    curl(shell, *CALL)

    stockade.cli("secret", "rotate", "KEY", input=new + "\n").ok()
    answer = curl(shell, *CALL)

    assert keys_seen(origin) == [old, new]
    assert answer.body.startswith("seen: ")
    assert old not in answer.body
    assert new not in answer.body


def test_removal_reaches_a_running_sandbox(stockade, internet):
    origin, key = internet.origin("api.test"), stockade.set_secret("KEY")
    shell = stockade.shell(BIND)
    assert curl(shell, *CALL).status == 200

    stockade.cli("secret", "rm", "KEY").ok()

    assert "KEY" in str(curl(shell, *CALL).refused())
    assert keys_seen(origin) == [key]
    stockade.wait_for_event(verdict="deny", host="api.test")


def test_removal_breaks_off_a_stream_that_carried_the_key(stockade, internet):
    stockade.set_secret("KEY")
    internet.origin("api.test").handler = lambda _: Reply.events(heartbeat())
    agent = stockade.start(BIND, "--", "curl", "-sSN", *CALL)
    agent.expect("data: beat")

    stockade.cli("secret", "rm", "KEY").ok()

    agent.wait().failed()
    stockade.recorded(kind="secret", verdict="deny", host="api.test")


def test_no_state_file_holds_a_key_or_a_body(stockade, internet):
    stored, passed = stockade.set_secret("KEY"), new_key()
    sent, returned, marker = new_key(), new_key(), new_key()
    for name in ("api.test", "second.test"):
        internet.origin(name).handler = lambda r: Reply(f"{returned} {r.headers['Authorization']}")
    # From a file, since a program's arguments are recorded.
    stockade.write("body", sent)
    shell = stockade.shell(BIND, "--secret=SECOND@second.test", env={"SECOND": passed})

    def state() -> bytes:
        files = [path for path in stockade.state.rglob("*") if path.is_file()]
        assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files)
        return b"".join(path.read_bytes() for path in files)

    for name in ("api.test", "second.test"):
        answer = curl(shell, "--oauth2-bearer", DECOY, "-d", "@body", f"https://{name}/{marker}")
        assert returned in answer.body
    while_running = state()
    shell.wait().ok()

    for content in (while_running, state()):
        # A path is recorded, so this search does find what is there.
        assert marker.encode() in content
        for value in map(str.encode, (stored, passed, sent, returned)):
            for spelling in (value, value.hex().encode(), base64.b64encode(value)):
                assert spelling not in content
