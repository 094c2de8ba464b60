"""Templates through the unmodified `declaw`. The registries are scripted."""

import asyncio
import json
import signal
import threading

import pytest
from declaw import (
    AsyncTemplate,
    ConflictException,
    NotFoundException,
    Sandbox,
    Template,
    TemplateBase,
    VaultClient,
    Volumes,
)

from harness import only_as
from harness.declaw import build, finished, output, refusal
from harness.image_store import names
from harness.process import PATIENCE, wait_until
from mocks.image_registry import basic
from mocks.images import Image, digest, tar
from mocks.origin import Reply

pytestmark = only_as("user")


def registry(internet, name: str, address: str | None = None, login: str | None = None):
    """It has one small image, under any name."""
    origin, image = internet.origin(name, address), Image([{"file": "small"}])
    blobs = {digest(blob): blob for blob in (image.config, *image.blobs)}

    def handle(request):
        if login and request.headers["Authorization"] != f"Basic {basic(login)}":
            return Reply(status=401, headers={"WWW-Authenticate": "Basic"})
        return Reply(blobs.get(request.path.rpartition("/")[2], image.manifest))

    origin.handler = handle
    return origin


def test_a_tenant_builds_a_template_and_starts_from_it(stockade, serve, internet):
    stockade.add_base_image()
    internet.origin("downloads.test")
    inner, server = internet.origin("inner.test", "10.77.0.5"), serve()
    alice, bob = server.new_key("alice"), server.new_key("bob")
    recipe = (
        TemplateBase()
        .from_base_image("base")
        .set_envs({"FLAVOUR": "mint"})
        .run_cmd(["curl -sSf https://downloads.test/ > /opt/fetched"])
        .run_cmd(["curl -sf http://inner.test/ || echo no way in"])
        .set_start_cmd("echo started > /tmp/started")
    )

    began = Template.build_in_background(recipe, "tools", api_key=alice)
    built = finished(server.client(alice), began.build_id)

    assert built["status"] == "completed", built
    assert "  no way in" in Template.get_build_status(began.build_id, api_key=alice).logs
    sandbox = Sandbox.create("tools", api_key=alice)
    assert output(sandbox, "echo $FLAVOUR; cat /opt/fetched") == "mint\nhello from downloads.test"
    wait_until(lambda: sandbox.files.exists("/tmp/started"), "the start command")
    assert inner.connections == 0

    his, path = server.client(bob), f"/templates/{began.template_id}"
    for name in ["tools", began.template_id, f"template/{began.template_id}"]:
        with pytest.raises(NotFoundException):
            Sandbox.create(name, api_key=bob)
    for reply in [
        his.get(path),
        his.delete(path),
        his.post(f"{path}/rebuild"),
        his.get(f"/templates/builds/{began.build_id}"),
    ]:
        refusal(reply, 404)
    assert his.get("/templates").json() == {"templates": []}
    sandbox.kill(wait=True)
    assert server.client(alice).delete(path).json() == {"deleted": True}
    assert names(stockade) == {"base"}


def test_a_tenants_base_is_public_and_needs_no_login_of_the_operators(stockade, serve, internet):
    registry(internet, "images.test")
    inner = registry(internet, "inner.test", "10.77.0.5")
    private = registry(internet, "private.test", login="me:canary")
    logins = {"auths": {"private.test": {"auth": basic("me:canary")}}}
    stockade.write(stockade.home / ".docker/config.json", json.dumps(logins))
    stockade.cli("image", "pull", "private.test/app").ok()
    private.requests.clear()
    server = serve()
    alice = server.client(server.new_key("alice"))

    assert "internal address" in build(alice, "a", base_image="inner.test/app")["logs"][-1]
    assert "login" in build(alice, "b", dockerfile="FROM private.test/app")["logs"][-1]
    assert inner.connections == 0
    assert not any(request.headers["Authorization"] for request in private.requests)
    copying = build(alice, "c", dockerfile="FROM images.test/app\nCOPY ../policy.json /")
    assert copying["status"] == "failed"
    for client, base in [(alice, "images.test/app"), (server.http, "inner.test/app")]:
        assert build(client, "d", base_image=base)["status"] == "completed"
    assert "no base image" in refusal(alice.post("/sandboxes", json={}), 409)


def test_a_failed_build_can_be_tried_again_and_a_new_one_replaces_it(serve, internet):
    server = serve()
    recipe = TemplateBase().from_dockerfile("FROM images.test/app\nENV A=b")
    failed = finished(server.http, Template.build_in_background(recipe, "app").build_id)
    assert failed["status"] == "failed"
    with pytest.raises(ConflictException, match="build failed"):
        Sandbox.create("app")
    registry(internet, "images.test")

    assert asyncio.run(AsyncTemplate.rebuild(failed["template_id"])).status == "completed"

    with pytest.raises(ConflictException):
        Template.rebuild(failed["template_id"])
    newer = build(server.http, "app", base_image="app", envs={"A": "c"})
    [listed] = server.http.get("/templates").json()["templates"]
    assert listed["template_id"] == newer["template_id"]


def test_after_a_kill_a_build_has_failed_and_stored_things_are_whole(stockade, serve, internet):
    asked, go_on = threading.Event(), threading.Event()
    internet.origin("images.test").handler = lambda _: (asked.set(), go_on.wait(), Reply())[-1]
    server = serve()
    volume = Volumes.create("data", tar({"file": "kept"}))
    VaultClient().create_secret("canary-value", provider="openai")
    began = Template.build_in_background(TemplateBase().from_base_image("images.test/app"), "app")
    assert asked.wait(PATIENCE)
    half_made = stockade.mkdir(stockade.state / "volumes/.work-half")

    server.process.signal(signal.SIGKILL)
    server.process.wait()
    go_on.set()
    serve()

    assert "server stopped" in Template.get_build_status(began.build_id).logs[-1]
    assert Volumes.files(volume.volume_id).read("file") == b"kept"
    assert output(Sandbox.create(vault_refs={"KEY": "openai"}), "echo $KEY").startswith("declaw:")
    assert not half_made.exists()
