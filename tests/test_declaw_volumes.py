"""Volumes through the unmodified `declaw`."""

import asyncio
import gzip
import io
import os
import tarfile

import pytest
from declaw import (
    AsyncVolumes,
    AuthenticationException,
    ConflictException,
    InvalidArgumentException,
    NotEnoughSpaceException,
    NotFoundException,
    Sandbox,
    Volumes,
)

from harness import only_as
from harness.declaw import output, refusal
from harness.process import wait_until
from mocks.images import Link, tar


def downloaded(volume) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(Volumes.download(volume.volume_id))) as archive:
        return {it.name: archive.extractfile(it).read() for it in archive if it.isfile()}


@only_as("user")
def test_a_copy_is_private_until_it_is_committed(server, stockade):
    source = stockade.write("data/bin/run", "#!/bin/sh\necho ran", 0o755).parent.parent
    volume = Volumes.create("data", source)
    sandbox = Sandbox.create(volumes=[volume.attach("/data")])

    assert output(sandbox, "/data/bin/run; echo new > /data/new") == "ran\n"

    assert list(downloaded(volume)) == ["bin/run"]
    committed = Volumes.commit(sandbox.sandbox_id, volume.volume_id, "next")
    assert (committed.name, downloaded(committed)["new"]) == ("next", b"new\n")
    assert list(downloaded(Volumes.snapshot(sandbox.sandbox_id, "/data/bin"))) == ["run"]
    assert len(Volumes.list()) == 3
    sandbox.snapshot()
    assert output(Sandbox.restore(sandbox.sandbox_id), "cat /data/new") == "new\n"


def test_mounts_are_live_and_copies_go_anywhere(stockade, serve):
    stockade.add_base_image()
    serve()
    volume = Volumes.ingest("shared", gzip.compress(tar({"top": "1", "part/inner": "2"})))
    files = Volumes.files(volume.volume_id)
    writer = Sandbox.create(volumes=[volume.attach("/data", mode="mount"), volume.attach("/copy")])
    reader = Sandbox.create(volumes=[volume.attach("/part", mode="mount-ro", subpath="part")])

    files.write("part/from-api", b"3")
    output(writer, "cd /data/part; echo 4 >> from-api; cp /copy/top .; echo 5 > /copy/top")

    assert output(reader, "cd /part; cat inner from-api top; ls /data 2>&1 | wc -l") == "234\n11\n"
    assert reader.commands.run("touch /part/x").exit_code != 0
    assert (files.read("part/top"), files.read("top")) == (b"1", b"1")
    with pytest.raises(ConflictException, match="mounted"):
        Volumes.delete(volume.volume_id)
    output(writer, "chmod 0 /data/part")
    writer.kill(wait=True), reader.kill(wait=True)
    Volumes.delete(volume.volume_id)
    assert not list((stockade.state / "volumes").iterdir())


@only_as("user")
def test_files_versions_and_locks(server):
    volume = asyncio.run(AsyncVolumes.empty("notes"))
    files, locks = Volumes.files(volume.volume_id), Volumes.locks(volume.volume_id)

    files.write("a/b", b"one", if_version="")
    version = files.info("/a/b").version
    files.write("a/b", b"two", if_version=version)
    for stale in (version, ""):
        with pytest.raises(ConflictException):
            files.write("a/b", b"three", if_version=stale)
    files.mkdir("c/d")
    files.rename("a/b", "c/e")
    assert [(it.path, it.is_dir, it.size) for it in files.list("c")] == [
        ("/c/d", True, 0),
        ("/c/e", False, 3),
    ]
    assert (files.read("c/e"), files.exists("a/b"), Volumes.get(volume.volume_id).size_bytes) == (
        b"two",
        False,
        3,
    )
    with pytest.raises(ConflictException):
        files.remove("c")
    files.remove("c", recursive=True)
    with pytest.raises(NotFoundException):
        files.read("c/e")

    token = locks.acquire("a", ttl_seconds=600)["token"]
    for attempt in [lambda: locks.acquire("/a"), lambda: locks.release("a", "guess")]:
        with pytest.raises(ConflictException):
            attempt()
    locks.renew("a", token, ttl_seconds=1)
    wait_until(lambda: not locks.status("a")["held"], "the lease to run out")
    assert locks.release("a", locks.acquire("a")["token"])


@only_as("user")
def test_no_path_link_or_tarball_leads_out(server, stockade):
    outside = stockade.write("outside/file", "canary").parent
    volume = Volumes.create("links", tar({"out": Link(str(outside)), "kept": "1"}))
    assert (volume.metadata, list(downloaded(volume))) == ({"dropped": "1"}, ["kept"])
    files = Volumes.files(volume.volume_id)
    sandbox = Sandbox.create(volumes=[volume.attach("/data", mode="mount")])
    output(sandbox, f"cd /data; ln -s {outside} out; ln -s {outside}/file link; mkfifo pipe")

    for attempt in [
        *(
            lambda path=path: files.read(path)
            for path in ["out/file", "link", "pipe", "../../vault.key"]
        ),
        lambda: files.write("out/new", b"1"),
        lambda: files.list("out"),
        lambda: files.mkdir("out/new"),
        lambda: files.rename("out/file", "mine"),
        lambda: files.remove("out/file"),
        lambda: files.remove("/", recursive=True),
        lambda: Volumes.create("bad", tar({"../escape": "1"})),
        lambda: Volumes.create("bad", b"not a tarball" * 100),
        lambda: Sandbox.create(volumes=[volume.attach("/data", mode="mount", subpath="out")]),
        lambda: Sandbox.create(volumes=[volume.attach("/data", mode="mount", subpath="../..")]),
        lambda: Sandbox.create(volumes=[volume.attach("/data:rw", mode="mount-ro")]),
        lambda: Sandbox.create(volumes=[volume.attach("/proc", mode="mount")]),
    ]:
        with pytest.raises(InvalidArgumentException):
            attempt()
    files.write("link", b"replaces the link")
    files.remove("out", recursive=True)

    assert downloaded(volume) == {"kept": b"1", "link": b"replaces the link"}
    assert [(it.name, it.read_text()) for it in outside.iterdir()] == [("file", "canary")]


@only_as("user")
def test_a_restore_is_refused_once_a_link_stands_for_its_mount(server, stockade):
    outside = stockade.write("outside/file", "canary").parent
    volume = Volumes.create("parts", tar({"part/file": "1"}))
    part = Sandbox.create(volumes=[volume.attach("/data", mode="mount", subpath="part")])
    whole = Sandbox.create(volumes=[volume.attach("/data", mode="mount")])
    part.snapshot()
    restore = f"/sandboxes/{part.sandbox_id}/restore"
    assert server.http.post(restore).is_success

    output(whole, f"cd /data; mv part moved; ln -s {outside} part")

    assert "/data" in refusal(server.http.post(restore), 409)
    assert output(part, "cat /data/file") == "1"


@pytest.fixture
def volumes_in_memory(stockade, machine):
    """Some disks take a minute to remove 20,000 folders."""
    stockade.mkdir(stockade.state).chmod(0o700)
    with machine.small_disk(stockade.mkdir(stockade.state / "volumes"), "16m"):
        yield


@only_as("user")
def test_a_tree_of_any_depth_is_removed(volumes_in_memory, server, stockade):
    volume = Volumes.empty("deep").volume_id
    files = stockade.state / "volumes" / volume / "files"
    owner, folder = files.stat(), os.open(files, os.O_RDONLY)
    # As a guest could through a mount, but without an audit event for each.
    for _ in range(20_000):
        os.mkdir("1", dir_fd=folder)
        parent, folder = folder, os.open("1", os.O_RDONLY, dir_fd=folder)
        os.fchown(folder, owner.st_uid, owner.st_gid)
        os.close(parent)
    os.fchmod(folder, 0)
    os.close(folder)

    assert server.http.delete(f"/volumes/{volume}").is_success

    assert not list((stockade.state / "volumes").iterdir())


@only_as("user")
def test_quotas_refuse_and_lose_nothing(stockade, serve):
    serve("--max-volumes=2", "--max-volume-mib=1")
    volume, almost = Volumes.empty("one"), bytes(1_000_000)
    files = Volumes.files(volume.volume_id)

    files.write("a", almost), files.write("a", almost)
    for attempt in [
        lambda: files.write("b", almost),
        lambda: files.write("a", almost * 2),
        lambda: Volumes.create("bomb", gzip.compress(tar({"zeros": "\0" * 2_000_000}))),
    ]:
        with pytest.raises(NotEnoughSpaceException):
            attempt()
    Volumes.empty("two")
    with pytest.raises(AuthenticationException, match="quota"):
        Volumes.empty("three")

    assert downloaded(volume) == {"a": almost}
    assert len(list((stockade.state / "volumes").iterdir())) == 2


@only_as("user")
def test_owners_share_no_volume(stockade, serve):
    stockade.add_base_image()
    server = serve()
    alice, key = server.new_key("alice"), server.new_key("bob")
    volume = Volumes.create("hers", tar({"a": "1"}), api_key=alice)
    hers = Sandbox.create(volumes=[volume.attach("/data")], api_key=alice).sandbox_id
    bob, path = server.client(key), f"/volumes/{volume.volume_id}"
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [
        (method, route)
        for route in paths
        if "/volumes/" in route and "{id}" in route
        for method in paths[route]
    ]
    body = {"path": "a", "old_path": "a", "new_path": "b"}

    assert len(routes) >= 17
    for method, route in routes:
        url = route.format(
            id=hers if "sandboxes" in route else volume.volume_id, volume=volume.volume_id
        )
        refusal(bob.request(method, f"{url}?path=a", json=body), 404)
    with pytest.raises(NotFoundException):
        Sandbox.create(volumes=[volume.attach("/data")], api_key=key)
    assert Volumes.list(api_key=key) == []
    assert server.client(alice).get(f"{path}/files/raw?path=a").content == b"1"
