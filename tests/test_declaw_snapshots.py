"""Snapshots and restore through the unmodified `declaw`, and our fork route."""

import asyncio

import pytest
from declaw import (
    AsyncSandbox,
    AuthenticationException,
    PIIConfig,
    Sandbox,
    SecurityPolicy,
    Volumes,
)

from harness import new_key, only_as
from harness.declaw import EMAIL, heard, output, post, refusal
from harness.process import PATIENCE
from mocks.images import tar

pytestmark = only_as("user")


def test_a_restore_brings_back_files_variables_and_policy_after_a_restart(
    stockade, serve, internet
):
    api, server, value = internet.origin("api.test"), serve(), new_key()
    policy = SecurityPolicy(pii=PIIConfig(enabled=True))
    sandbox = Sandbox.create(security=policy, envs={"TOKEN": value})
    output(sandbox, "echo first > file")
    first = server.http.post(f"/sandboxes/{sandbox.sandbox_id}/snapshot").json()
    output(sandbox, "echo second > file")
    second = sandbox.create_snapshot()

    assert first["keeps"] == "disk"
    assert "no processes" in first["contents"]
    assert [it.snapshot_id for it in sandbox.list_snapshots()] == [
        second.snapshot_id,
        first["snapshot_id"],
    ]
    Sandbox.restore(sandbox.sandbox_id, snapshot_id=first["snapshot_id"])
    assert output(sandbox, "cat file") == "first\n"
    server.stop()
    server = serve()
    restored = Sandbox.restore(sandbox.sandbox_id)

    assert output(restored, "cat file; echo $TOKEN") == f"second\n{value}\n"
    assert (post(restored, EMAIL), heard(api)) == (200, "[EMAIL_REDACTED_1]")
    assert all(value.encode() not in file.read_bytes() for file in stockade.state.glob("*.db*"))
    page = server.http.get("/snapshots?limit=1").json()
    rest = server.http.get("/snapshots", params={"next_token": page["next_token"]}).json()
    assert (rest["snapshots"], rest["next_token"]) == ([first], None)


def test_forks_start_alike_and_then_differ(server):
    volume = Volumes.empty("shared")
    original = Sandbox.create(volumes=[volume.attach("/data", mode="mount")])
    output(original, "echo before > file; echo shared > /data/file")

    reply = server.http.post(f"/sandboxes/{original.sandbox_id}/fork", json={"count": 2})

    one, two = (Sandbox.connect(it["sandbox_id"]) for it in reply.json()["sandboxes"])
    output(one, "echo after > file")
    assert [output(it, "cat file") for it in (original, one, two)] == [
        "before\n",
        "after\n",
        "before\n",
    ]
    assert output(two, "cat /data/file; touch /data/new 2>/dev/null || echo no") == "shared\nno\n"
    assert original.list_snapshots() == []


def test_a_fork_is_charged_for_the_empty_files_that_it_inherits(server):
    original = Sandbox.create()
    output(original, "cd /tmp && seq 512 | xargs touch")

    reply = server.http.post(f"/sandboxes/{original.sandbox_id}/fork", json={"count": 1})

    fork = Sandbox.connect(reply.json()["sandboxes"][0]["sandbox_id"])
    assert round(fork.get_metrics()[-1].disk_usage_mb) == 2


def test_the_async_client_and_the_quota(serve):
    serve("--max-snapshots=1")

    async def tour():
        sandbox = await AsyncSandbox.create()
        taken = await sandbox.snapshot()
        with pytest.raises(AuthenticationException, match="quota"):
            await sandbox.snapshot()
        for _ in range(2):
            assert await sandbox.delete_snapshot(taken.snapshot_id)
        await sandbox.snapshot()
        await sandbox.kill(wait=True)
        return await (await AsyncSandbox.restore(sandbox.sandbox_id)).is_running()

    assert asyncio.run(tour())


def test_owners_share_no_snapshot(server):
    sandbox = Sandbox.create()
    snapshot, path = sandbox.snapshot().snapshot_id, f"/sandboxes/{sandbox.sandbox_id}"
    bob = server.client(server.new_key("bob"))

    for method, route, body in [
        ("POST", "snapshot", None),
        ("GET", "snapshots", None),
        ("DELETE", f"snapshots/{snapshot}", None),
        ("POST", f"restore?snapshot_id={snapshot}", None),
        ("POST", "fork", {}),
        ("POST", "fork", {"snapshot_id": snapshot}),
    ]:
        refusal(bob.request(method, f"{path}/{route}", json=body), 404)

    assert bob.get("/snapshots").json()["snapshots"] == []
    assert server.http.post(f"{path}/fork", json={"snapshot_id": snapshot}).status_code == 201


def test_a_vm_keeps_its_processes_and_its_copy_of_a_volume(vm, serve):
    ceiling = vm.write(vm.folder / "ceiling.toml", "sandbox.emulate = true")
    server = serve("--min-isolation=vm", f"--ceiling={ceiling}")
    volume = Volumes.create("data", tar({"file": "copied"}))
    mounted = {"volumes": [volume.attach("/data", mode="mount").to_dict()]}
    assert "mode `copy`" in refusal(server.http.post("/sandboxes", json=mounted), 422)
    sandbox = Sandbox.create(volumes=[volume.attach("/data")], request_timeout=PATIENCE)
    output(sandbox, "setsid sleep 600 >/dev/null 2>&1 &")

    taken = server.http.post(f"/sandboxes/{sandbox.sandbox_id}/snapshot")
    assert taken.json().get("keeps") == "memory", taken.text
    output(sandbox, "rm /data/file")
    Sandbox.restore(sandbox.sandbox_id, request_timeout=PATIENCE)

    assert output(sandbox, "pgrep -c sleep; cat /data/file") == "1\ncopied"
