"""`image pull`, against Debian's docker-registry. Scripted origins play the faulty registries."""

import json
import os

import pytest
import trustme

from harness import new_key, only_as
from harness.image_store import files, image, images, names
from mocks.company_proxy import CompanyProxy
from mocks.image_registry import Registry, TokenService, basic, password_file
from mocks.images import Image, digest
from mocks.internet import METADATA_STAND_IN
from mocks.origin import Crash, Reply

pytestmark = only_as("user")

SMALL = Image([{"file": "small"}])


def pull(stockade, *words, **options):
    return stockade.cli("image", "pull", *words, **options)


def refused(stockade, *words, **options) -> str:
    before = images(stockade)
    result = pull(stockade, *words, **options)
    assert result.status == 1, result
    assert images(stockade) == before
    return result.stderr


def save_login(stockade, **config):
    stockade.write(stockade.home / ".docker/config.json", json.dumps(config))


def scripted(internet, served: Image, blob_reply):
    """A registry with one image. `blob_reply` answers for its layer."""
    origin = internet.origin("images.test")

    def handle(request):
        if "/manifests/" in request.path:
            return Reply(served.manifest)
        if request.path.endswith(digest(served.config)):
            return Reply(served.config)
        return blob_reply(request)

    origin.handler = handle
    return origin


def test_layers_and_settings_arrive_by_tag_and_by_digest(stockade):
    registry = Registry(stockade)
    layers = [
        {"gone": "1", "kept": "1", "old/file": "1", "changed": "1"},
        {".wh.gone": "", "old/.wh..wh..opq": "", "old/new": "2", "changed": "2"},
    ]
    settings = {"Env": ["A=b=c"], "Cmd": ["go"], "Entrypoint": None, "WorkingDir": "/old"}
    pinned = registry.put("team/tool:1", Image(layers, settings))
    name = f"{registry.host}/team/tool:1"

    result = pull(stockade, name).ok()

    assert "layer 2 of 2" in result.stderr
    assert files(stockade, name) == {"kept": "1", "old/new": "2", "changed": "2"}
    stored = image(stockade, name)
    assert result.stdout == stored["id"] + "\n"
    config = stored["config"]
    assert (config["env"], config["cmd"], config["workdir"]) == ([["A", "b=c"]], ["go"], "/old")
    assert "up to date" in pull(stockade, name).ok().stderr

    registry.put("team/tool:1", SMALL)
    pull(stockade, name).ok()
    assert files(stockade, name) == {"file": "small"}
    by_digest = pull(stockade, "--quiet", f"{registry.host}/team/tool@{pinned}", "tool").ok()
    assert (by_digest.stdout, by_digest.stderr) == (result.stdout, "")
    assert "404" in refused(stockade, f"{registry.host}/team/tool:2")


def test_the_image_for_this_machine_is_chosen(stockade):
    registry = Registry(stockade)
    foreign = [Image([{"file": other}], architecture=other) for other in ("s390x", "riscv64")]
    registry.put("all:1", foreign[0], SMALL, foreign[1])
    registry.put("others:1", *foreign)
    registry.put("other:1", foreign[0])

    pull(stockade, f"{registry.host}/all:1", "all").ok()

    assert files(stockade, "all") == {"file": "small"}
    assert "linux/s390x, linux/riscv64" in refused(stockade, f"{registry.host}/others:1")
    assert "made for linux/s390x" in refused(stockade, f"{registry.host}/other:1")


def test_an_altered_layer_configuration_or_manifest_is_refused(stockade):
    registry, other = Registry(stockade), Image([{"file": "other"}])
    name = f"{registry.host}/tool@{registry.put('tool:1', SMALL)}"
    registry.put("tool:2", other)

    for part, replacement in zip(
        [SMALL.manifest, *SMALL.blobs], [other.manifest, *other.blobs], strict=True
    ):
        registry.file_of(part).write_bytes(replacement)
        assert f"not {digest(part)}" in refused(stockade, name)
        registry.file_of(part).write_bytes(part)

    pull(stockade, name).ok()


def test_basic_auth_takes_a_login_from_a_flag_dockers_file_or_its_helper(stockade):
    password = new_key()
    registry = Registry(stockade, htpasswd=password_file(stockade, f"me:{password}"))
    registry.put("tool:1", SMALL)
    name = f"{registry.host}/tool:1"

    assert f"docker login {registry.host}" in refused(stockade, name)
    assert "401" in refused(stockade, name, "--user=me", input="wrong")
    pull(stockade, name, "flag", "--user=me", input=password + "\n").ok()

    save_login(stockade, auths={"other.test": {"auth": basic(f"me:{password}")}})
    refused(stockade, name)
    save_login(stockade, auths={f"http://{registry.host}/v1/": {"auth": basic(f"me:{password}")}})
    pull(stockade, name, "file").ok()

    answer = json.dumps({"Username": "me", "Secret": password})
    script = f"#!/bin/sh\ngrep -qx {registry.host} && echo '{answer}'\n"
    stockade.write("docker-credential-mock", script, mode=0o755)
    save_login(stockade, auths={registry.host: {}}, credsStore="mock")
    pull(stockade, name, "helper", env={"PATH": f"{stockade.workspace}:/usr/bin"}).ok()
    assert names(stockade) == {"flag", "file", "helper"}

    save_login(stockade, auths=password)
    message = refused(stockade, name)
    assert "config.json is not valid" in message
    assert password not in message


def test_token_auth_over_tls(stockade, internet):
    login = f"me:{new_key()}"
    tokens = TokenService(stockade, internet, login)
    certificate = internet.authority.issue_cert("images.test")
    address = internet.host("images.test")
    registry = Registry(stockade, address, 5443, certificate, token=tokens.settings)
    registry.put("public/tool:1", SMALL)
    registry.put("team/tool:1", SMALL)

    pull(stockade, "images.test:5443/public/tool:1").ok()
    assert len(tokens.origin.requests) == 1
    assert "401" in refused(stockade, "images.test:5443/team/tool:1")

    save_login(stockade, auths={"images.test:5443": {"auth": basic("me:wrong")}})
    assert "wrong password" in refused(stockade, "images.test:5443/team/tool:1")
    save_login(stockade, auths={"images.test:5443": {"auth": basic(login)}})
    pull(stockade, "images.test:5443/team/tool:1").ok()


def test_a_registry_elsewhere_needs_trusted_tls_or_the_flag(stockade, internet):
    private, address = trustme.CA(), internet.host("images.test")
    Registry(stockade, address, 5443, private.issue_cert("images.test")).put("tool:1", SMALL)
    Registry(stockade, address, 5000).put("tool:1", SMALL)
    roots = stockade.write("roots.pem", private.cert_pem.bytes())

    assert "SSL_CERT_FILE" in refused(stockade, "images.test:5443/tool:1")
    pull(stockade, "images.test:5443/tool:1", env={"SSL_CERT_FILE": str(roots)}).ok()
    assert "--plain-http" in refused(stockade, "images.test:5000/tool:1")
    pull(stockade, "images.test:5000/tool:1", "--plain-http").ok()


def test_the_hosts_proxy_is_used(stockade, internet):
    proxy = internet.keep(CompanyProxy(internet.host("proxy.test"), "me:pass"))
    scripted(internet, SMALL, lambda _: Reply(SMALL.compressed[0]))

    pull(stockade, "images.test/tool", env={"HTTPS_PROXY": "me:pass@proxy.test:3128"}).ok()

    assert proxy.targets == ["images.test:443"] * 3


def test_a_login_does_not_follow_a_redirect(stockade, internet):
    password, storage = new_key(), internet.origin("storage.test")
    storage.handler = lambda _: Reply(SMALL.compressed[0])
    away = Reply(status=307, headers={"Location": "https://storage.test/layer?signed=1"})
    origin = scripted(internet, SMALL, lambda _: away)
    serve, ask = origin.handler, Reply(status=401, headers={"WWW-Authenticate": "Basic realm=x"})
    origin.handler = lambda request: serve(request) if request.headers["Authorization"] else ask

    pull(stockade, "images.test/tool", "--user=me", input=password).ok()

    assert basic(f"me:{password}") in origin.requests[-1]
    assert [request.headers["Authorization"] for request in storage.requests] == [None]

    # Nor may the other host ask for it.
    challenge = {"WWW-Authenticate": 'Bearer realm="https://storage.test/token"'}
    storage.handler = lambda _: Reply(status=401, headers=challenge)
    refused(stockade, "images.test/tool", "again", "--user=me", input=password)
    assert storage.paths == ["/layer", "/layer"]


@pytest.mark.parametrize(
    ("scheme", "address", "reason"),
    [
        ("https", "10.77.0.9", "internal address"),
        ("https", "127.0.0.1", "internal address"),
        ("https", METADATA_STAND_IN, "metadata address"),
        ("http", None, "unencrypted"),
    ],
)
def test_a_registry_cannot_point_a_pull_inwards(stockade, internet, scheme, address, reason):
    inner, outer = internet.origin("inner.test", address), internet.origin("outer.test")
    outer.handler = lambda _: Reply(SMALL.compressed[0])
    away = Reply(status=302, headers={"Location": f"{scheme}://inner.test/"})
    origin = scripted(internet, SMALL, lambda _: away)

    assert reason in refused(stockade, "images.test/tool")
    away.headers["Location"] = "https://outer.test/"
    pull(stockade, "images.test/tool").ok()

    challenge = {"WWW-Authenticate": f'Bearer realm="{scheme}://inner.test/"'}
    origin.handler = lambda _: Reply(status=401, headers=challenge)
    assert reason in refused(stockade, "images.test/tool")
    assert inner.connections == 0


def test_a_download_that_breaks_off_is_taken_up_again(stockade, internet):
    text = os.urandom(100_000).hex()
    large = Image([{"file": text}])
    [layer], starts, serves_ranges = large.compressed, [], False

    def in_two_pieces(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if serves_ranges else 0
        starts.append(start)
        if start:
            place = f"bytes {start}-{len(layer) - 1}/{len(layer)}"
            return Reply(layer[start:], 206, {"Content-Range": place})

        def half():
            yield layer[:50_000]
            raise Crash

        return Reply(half(), headers={"Content-Length": str(len(layer))})

    scripted(internet, large, in_two_pieces)
    assert "broke off" in refused(stockade, "images.test/tool")

    serves_ranges = True
    pull(stockade, "images.test/tool", "tool").ok()
    assert starts[-1] > 0
    assert files(stockade, "tool") == {"file": text}


def test_endless_or_senseless_replies_end_the_pull(stockade, internet):
    origin = internet.origin("images.test")
    for reply, reason in [
        (Reply(status=302, headers={"Location": "again"}), "redirects"),
        (Reply(iter(lambda: b" " * 65536, None)), "manifest is over"),
        (Reply("<html>\x1b[2J"), "not valid"),
        (Reply.json({"schemaVersion": 1, "fsLayers": []}), "not in the OCI format"),
        (Reply.json({"errors": [{"message": "slow down\x1b[2J"}]}, 429), "slow down"),
    ]:
        origin.handler = lambda _, reply=reply: reply
        message = refused(stockade, "images.test/tool")
        assert reason in message
        assert "\x1b" not in message


def test_a_wrong_reference_is_refused_before_any_lookup(stockade, internet):
    for reference in ["https://images.test/a", "images.test/A", "images.test/a@sha256:1"]:
        result = pull(stockade, reference)
        assert (result.status, "REPOSITORY" in result.stderr) == (2, True), result
    assert internet.resolver.queries == []
