"""Our Python SDK, against a real server."""

import asyncio
import os
import textwrap
from contextlib import aclosing
from pathlib import Path

import pytest

import stockade as sdk
from harness import only_as
from harness.process import wait_until
from harness.stockade import DECOY

pytestmark = only_as("user")


@pytest.fixture
def configured(server, monkeypatch):
    monkeypatch.setenv("STOCKADE_URL", server.url)
    monkeypatch.setenv("STOCKADE_API_KEY", server.key)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_three_lines_need_no_service_and_leave_none(stockade, ending):
    for source in Path(sdk.__file__).parent.glob("*.py"):
        stockade.write(f"stockade/{source.name}", source.read_bytes())
    program = f"""
        import os
        from stockade import Sandbox
        sandbox = Sandbox.create()
        print(sandbox.run("echo $((6 * 7))").stdout, flush=True)
        {ending}
    """
    command = ["python", "-c", textwrap.dedent(program)]

    result = stockade.host(*command, env={"STOCKADE_BINARY": str(stockade.binary)})

    assert result.stdout.strip() == "42", result
    stockade.wait_for_event(rule="sandbox.end")
    assert "STOCKADE_URL" in stockade.host(*command, env={"STOCKADE_BINARY": "none"}).stderr


@pytest.mark.usefixtures("configured")
def test_commands_files_and_the_wall(stockade, internet):
    site, other = internet.origin("site.test"), internet.origin("other.test")
    key = stockade.set_secret("KEY")
    policy = stockade.write("policy.toml", "[sandbox]\nenv = ['FROM_FILE=1']")

    with sdk.Sandbox.create(policy=policy, secrets={"KEY": "site.test"}, env={"A": "b"}) as box:
        assert box.run("echo $KEY $A $FROM_FILE $C", env={"C": "d"}).stdout == f"{DECOY} b 1 d\n"
        box.run('curl -sSf -H "Authorization: Bearer $KEY" https://site.test/').check()
        with pytest.raises(sdk.CommandFailed, match="resolve"):
            box.run(["curl", "-sSf", "https://other.test/"]).check()
        assert (key in site.requests[0], other.connections) == (True, 0)
        assert next(box.follow(verdict="deny")).host == "other.test"
        assert [event.host for event in box.audit(kind="http")] == ["site.test"]

        box.files.write("a/b c.bin", b"\xff\x00")
        box.files.rename("a/b c.bin", "a/d&e")
        assert box.files.read("a/d&e") == b"\xff\x00"
        assert [(entry.name, entry.size) for entry in box.files.list("a")] == [("d&e", 2)]
        box.files.remove("a")
        assert not box.files.exists("a")
        with pytest.raises(sdk.NotFound):
            box.files.read_text("a")

        pid = box.start("head -n 1")
        box.send(pid, "typed\n")
        assert box.wait(pid).stdout == "typed\n"
        pieces = list(box.stream("echo one; echo two; exit 3"))
        assert ("".join(piece.data for piece in pieces), pieces[-1].exit_code) == ("one\ntwo\n", 3)
        box.files.write("page", "served")
        pid = box.start("/usr/bin/python3 -m http.server 8000 --bind 127.0.0.1")
        wait_until(lambda: box.fetch(8000, "/page?x=1").text == "served", "the inner server")
        assert box.fetch(8000, "/missing").status_code == 404
        box.stop(pid)

        box.pause()
        with pytest.raises(sdk.Conflict, match="paused"):
            list(box.stream("true"))
        box.resume()
        assert sdk.Sandbox.connect(box.id).info().state == "running"
    assert box.info().state == "killed"
    with pytest.raises(sdk.Invalid, match="allow"):
        sdk.Sandbox.create(policy={"network": {"alow": []}})
    with pytest.raises(TypeError, match="alow"):
        sdk.Sandbox.create(alow=[])


@pytest.mark.usefixtures("configured")
def test_a_workspace_is_reviewed(stockade):
    notes = stockade.write("notes", "old\n")

    with sdk.Sandbox.create(workspace=stockade.workspace) as box:
        box.run("echo new > notes; echo true > .envrc", cwd=str(stockade.workspace)).check()
        changes = {change.path: change for change in box.diff()}
        assert "-old\n+new\n" in changes["notes"].patch
        assert changes[".envrc"].flag
        with pytest.raises(sdk.Conflict):
            box.apply()
    assert notes.read_text() == "old\n"

    assert list(box.apply()) == [".envrc"]
    box.discard()

    assert (notes.read_text(), os.listdir(stockade.workspace), box.diff()) == (
        "new\n",
        ["notes"],
        [],
    )


@pytest.mark.usefixtures("configured")
def test_an_engagement_is_started_paused_and_ended(stockade):
    file = """
        engagement.name = "team"
        scope.target = ["shop.test"]
        agents = [{ name = "idle", command = "sleep 600" }]
    """
    with sdk.Client() as client:
        team = client.engage(stockade.write("team.toml", file))
        team.pause()
        assert client.engagement("team").status()["pauses"]
        team.resume()
        assert (team.status()["pauses"], team.worldview()["coverage"]) == ([], [])
        team.kill()
        assert team.status()["state"] == "killed"


def test_asyncio_snapshots_and_forks(stockade, serve, monkeypatch):
    stockade.add_base_image()
    server = serve()
    monkeypatch.setenv("STOCKADE_URL", server.url)
    monkeypatch.setenv("STOCKADE_API_KEY", server.new_key("alice"))

    async def scenario():
        async with await sdk.AsyncSandbox.create(metadata={"job": "1"}) as box:
            await box.files.write("state", "first")
            snapshot = await box.snapshot()
            forks = await box.fork(2)
            await box.files.write("state", "second")
            results = await asyncio.gather(*(one.run("cat state") for one in (box, *forks)))
            assert [result.stdout for result in results] == ["second", "first", "first"]
            await box.restore(snapshot.snapshot_id)
            assert [piece.data async for piece in box.stream("cat state")] == ["first", ""]
            async with aclosing(box.follow(kind="command")) as events:
                assert "cat state" in (await anext(events)).detail["command"]
            async with sdk.AsyncClient() as client:
                assert len(await client.sandboxes()) == 3
                assert (await client.call("GET", "/auth/me"))["owner_id"] == "alice"
                assert "site.test" in str(await client.check_policy(allow=["site.test"]))
                with pytest.raises(sdk.Forbidden):
                    await client.create(workspace=stockade.workspace)

    asyncio.run(scenario())
    with pytest.raises(sdk.Forbidden), sdk.Client(api_key="wrong") as client:
        client.sandboxes()
    server.stop()
    with pytest.raises(sdk.StockadeError, match="Is it running"):
        sdk.Sandbox.create()
    for name in ("Client", "Sandbox", "Files", "Engagement"):
        one, other = ({*dir(getattr(sdk, kind + name))} for kind in ("", "Async"))
        assert [method for method in one ^ other if not method.startswith("_")] == []
