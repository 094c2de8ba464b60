"""The lifecycle of served sandboxes, through Declaw's own SDK."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from declaw import (
    AsyncSandbox,
    PtySize,
    Sandbox,
    SandboxLifecycle,
    SandboxQuery,
    SandboxState,
    WriteEntry,
)
from declaw.exceptions import (
    AuthenticationException,
    ConflictException,
    NotFoundException,
    RateLimitException,
    SandboxException,
)

from harness import only_as, wait_until

pytestmark = only_as("user")


def listed(**options) -> list[str]:
    return [info["sandbox_id"] for info in Sandbox.list(**options)["sandboxes"]]


def running(stockade) -> set[str]:
    return {sandbox["name"] for sandbox in json.loads(stockade.cli("ps", "--json").ok().stdout)}


def test_sandboxes_are_described_listed_and_killed(server):
    first = Sandbox.create(timeout=600, metadata={"team": "it's", "n": "1"}, envs={"A": "1"})
    second, third = Sandbox.create(metadata={"team": "it's"}), Sandbox.create()
    ids = [box.sandbox_id for box in (first, second, third)]

    info = first.get_info()
    assert (info.template_id, info.state, info.metadata["n"]) == ("base", SandboxState.RUNNING, "1")
    assert round((info.end_at - info.started_at).total_seconds()) == 600
    raw = server.http.get(first.envd_api_url).json()
    assert (raw["timeout"], raw["envs"]) == (600, {"A": "1"})
    assert any("host's system folders" in warning for warning in raw["warnings"])

    assert listed(query=SandboxQuery(metadata={"team": "it's"})) == ids[:2]
    page = Sandbox.list(limit=2)
    assert (listed(limit=2), listed(next_token=page["next_token"])) == (ids[:2], ids[2:])
    assert server.http.get("/sandboxes?team=x").status_code == 400

    assert (first.kill(wait=True), first.kill(wait=True), first.is_running()) == (
        True,
        False,
        False,
    )
    assert first.get_info().state == SandboxState.KILLED
    with pytest.raises(SandboxException, match="has ended"):
        first.commands.run("true")
    results = Sandbox.kill_many([ids[1], "sbx-missing"])
    assert (results[ids[1]], "error" in results["sbx-missing"]) == ({"queued": True}, True)
    assert (listed(), listed(query=SandboxQuery(state=[SandboxState.KILLED]))) == (ids[2:], ids[:2])
    with pytest.raises(NotFoundException):
        Sandbox.connect("sbx-missing")


def test_a_timeout_kills_or_pauses_and_can_be_moved(stockade, server):
    kept = Sandbox.create(timeout=30)
    Sandbox.connect(kept.sandbox_id, timeout=900)
    Sandbox.connect(kept.sandbox_id, timeout=1)
    lifecycle = SandboxLifecycle(on_timeout="pause", auto_resume=True)
    napping, doomed = Sandbox.create(lifecycle=lifecycle), Sandbox.create(timeout=1)
    napping.files.write("note", "kept")
    napping.set_timeout(1)

    wait_until(lambda: napping.get_info().state == SandboxState.PAUSED, "the pause")
    napping.set_timeout(900)
    assert (napping.files.read("note"), napping.is_running()) == ("kept", True)
    ended = stockade.wait_for_event(sandbox=doomed.sandbox_id, rule="sandbox.end")
    assert ended["detail"]["outcome"] == server.http.get(doomed.envd_api_url).json()["end_reason"]
    assert ended["detail"]["outcome"] == "timeout"
    assert kept.get_info().end_at > datetime.now(UTC) + timedelta(seconds=600)


def test_the_command_line_works_on_a_served_sandbox_and_its_pause_outranks_an_owners(
    stockade, serve
):
    stockade.add_base_image()
    server = serve()
    box = Sandbox.create(api_key=server.new_key("team"))
    name = box.sandbox_id
    box.files.write("note", "served")
    assert running(stockade) == {name}
    assert stockade.cli("exec", name, "--", "cat", "note").ok().stdout == "served"

    box.pause()
    with pytest.raises(ConflictException, match="paused"):
        box.commands.run("true")
    box.resume()
    box.pause()
    stockade.cli("pause", name).ok()
    with pytest.raises(ConflictException, match="Only the operator"):
        box.resume()
    stockade.cli("resume", name).ok()
    assert box.commands.run("true").exit_code == 0

    stockade.cli("kill", name).ok()
    assert box.get_info().state == SandboxState.KILLED
    assert stockade.recorded(sandbox=name, rule="api.create")["detail"]["owner"] == "team"


def test_a_repeated_create_gives_one_sandbox(server):
    def create(key: str, **body):
        return server.http.post("/sandboxes", json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(create, ["same"] * 4))
    (only,) = listed()
    outcomes = {reply.json().get("sandbox_id") or reply.json()["code"] for reply in replies}
    assert outcomes - {"idempotency_in_progress"} == {only}
    assert create("same").json()["sandbox_id"] == only
    reused = create("same", timeout=9)
    assert (reused.status_code, reused.json()["code"]) == (422, "idempotency_key_reused")

    assert create("other", template="missing").is_client_error
    assert create("other").json()["sandbox_id"] != only


def test_quotas_hold_in_a_burst_and_a_kill_frees_a_place(stockade, serve):
    stockade.add_base_image()
    server = serve("--max-per-owner=2", "--max-sandboxes=3", "--max-lifetime=10m")
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda _: server.http.post("/sandboxes").status_code, range(6))
    assert sorted(replies) == [201, 201, 429, 429, 429, 429]

    other = server.new_key("other")
    box = Sandbox.create(api_key=other)
    with pytest.raises(RateLimitException, match="--max-sandboxes"):
        Sandbox.create(api_key=other)
    with pytest.raises(AuthenticationException, match="at most 600 seconds"):
        box.set_timeout(601)
    box.set_timeout(600)
    info = box.get_info()
    assert info.end_at - info.started_at < timedelta(seconds=600.1)

    box.kill()
    with pytest.raises(AuthenticationException, match="at most 600 seconds"):
        Sandbox.create(api_key=other, timeout=601)
    assert Sandbox.create(api_key=other).is_running()


def test_a_warm_sandbox_is_used_once_and_only_for_its_own_policy(stockade, serve, internet):
    site = internet.origin("site.test")
    server = serve("--pool=1")

    def started() -> set[str]:
        return {event["sandbox"] for event in stockade.audit(rule="sandbox.start")}

    def next_warm(known: set[str]) -> str:
        (name,) = wait_until(lambda: started() - known, "a warm sandbox")
        # It is in the pool a moment after it answers.
        stockade.cli("exec", name, "--", "true").ok()
        return name

    warm = next_warm(set())
    assert (listed(), server.http.get(f"/sandboxes/{warm}").status_code) == ([], 404)
    closed = Sandbox.create(allow_internet_access=False)
    assert closed.commands.run("curl -sSf https://site.test").exit_code != 0
    first = Sandbox.create(envs={"A": "1"})
    assert first.sandbox_id == warm
    assert first.commands.run("touch mark; echo $A; curl -sf site.test").stdout.startswith(
        "1\nhello"
    )
    assert len(site.requests) == 1

    first.kill(wait=True)
    warm = next_warm({warm, closed.sandbox_id})
    second = Sandbox.create()
    assert (second.sandbox_id, second.commands.run("ls; echo $A").stdout) == (warm, "\n")
    server.stop().ok()
    assert {run["state"] for run in json.loads(stockade.cli("ps", "-a", "--json").stdout)} == {
        "ended"
    }


def test_metrics_follow_what_the_sandbox_uses(server):
    box = Sandbox.create()
    (idle,) = box.get_metrics()
    hog = "$kept = 'x' x 30e6; 1 while (times)[0] < 0.1; open F, '>ready'; sleep 600"
    box.commands.run("head -c 3145728 /dev/zero > big")
    box.commands.run('perl -e "$HOG"', envs={"HOG": hog}, background=True)
    wait_until(lambda: box.files.exists("ready"), "the memory to be taken")
    wait_until(lambda: box.get_metrics()[-1].memory_usage_mb > 25, "a new sample")

    later = box.get_metrics(start=idle.timestamp + timedelta(microseconds=1))
    assert (idle.memory_usage_mb, idle.disk_usage_mb, later[-1].disk_usage_mb) == (0, 0, 3)
    assert max(sample.cpu_usage_percent for sample in later) > 0
    assert box.get_metrics(end=datetime(2001, 1, 1)) == []


def test_the_async_client_reaches_each_route_group(server):
    async def drive():
        box = await AsyncSandbox.create(metadata={"client": "async"})
        await box.set_timeout(500)
        await box.pause()
        assert (await box.get_info()).state == SandboxState.PAUSED
        await box.resume()
        found = await AsyncSandbox.list(query=SandboxQuery(metadata={"client": "async"}))
        assert [info["sandbox_id"] for info in found["sandboxes"]] == [box.sandbox_id]
        assert len(await box.get_metrics()) >= 1

        results = await asyncio.gather(*(box.run_command(f"echo {n}") for n in range(12)))
        assert [int(result.stdout) for result in results] == list(range(12))
        handle = await box.run_command("head -n1", background=True)
        assert [process.pid for process in await box.list_commands()] == [handle.pid]
        await box.send_command_stdin(handle.pid, "line\n")
        assert (await handle.wait()).stdout == "line\n"

        assert await box.make_dir("d")
        await box.write_file("d/raw", b"\x00\x01")
        await box.write_files([WriteEntry("d/a", "text")])
        await box.rename_file("d/a", "d/b")
        await box.remove_file("d/raw")
        assert [entry.name for entry in await box.list_files("d")] == ["b"]
        assert (await box.read_file("d/b"), await box.file_exists("d/a")) == ("text", False)

        terminal = await box.pty.create(PtySize(cols=77, rows=11))
        await terminal.send_stdin("stty size; exit\n")
        assert b"11 77" in b"".join([chunk async for chunk in terminal])
        piped = await box.stdio.start("cat")
        await piped.send_stdin(b"\xfe")
        await piped.close_stdin()
        assert [item async for item in piped] == [("stdout", b"\xfe")]

        assert await box.kill(wait=True)
        assert not await box.is_running()

    asyncio.run(drive())
