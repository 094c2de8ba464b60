"""The vault's routes through the unmodified `declaw`, checked at a mock origin."""

import asyncio
from base64 import b64encode

import pytest
from declaw import (
    AsyncSandbox,
    AsyncVaultClient,
    ConflictException,
    InvalidArgumentException,
    Sandbox,
    VaultClient,
    VaultScope,
)

from harness import new_key, only_as
from harness.declaw import output, refusal, status
from mocks.origin import Reply

pytestmark = only_as("user")

API = r"^api\.test$"


def test_a_secret_is_attached_outside_and_follows_rotation_and_removal(server, stockade, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    api.handler = lambda request: Reply(request.headers["Authorization"])
    vault, first, second = VaultClient(), new_key(), new_key()
    vault.create_secret(first, name="api", scopes=[VaultScope(API)], rotation_interval_days=30)
    sandbox = Sandbox.create(vault_refs={"API_KEY": "api"})
    call = 'curl -sS -H "Authorization: Bearer $API_KEY" https://{}/'.format

    assert output(sandbox, "echo $API_KEY") == "declaw:vault-managed\n"
    assert first not in output(sandbox, call("api.test")) + output(sandbox, call("other.test"))
    assert api.requests[-1].headers["Authorization"] == f"Bearer {first}"
    assert other.requests[-1].headers["Authorization"] == "Bearer declaw:vault-managed"
    vault.rotate_secret("api", second)
    output(sandbox, call("api.test"))
    assert api.requests[-1].headers["Authorization"] == f"Bearer {second}"
    [listed] = vault.list_secrets()
    assert listed.rotated_at
    assert not listed.rotation_due
    stored = b"".join(file.read_bytes() for file in stockade.state.glob("*.db*"))
    assert first.encode() not in stored
    assert second.encode() not in stored
    vault.delete_secret("api")
    assert status(sandbox, "https://api.test/") != 200
    assert (len(api.requests), vault.list_secrets()) == (2, [])


def test_each_kind_of_scope_reaches_its_place(server, internet):
    names = ["header.test", "basic.test", "a.query.test"]
    header, basic, query = map(internet.origin, names)
    key = new_key()
    extras = {"extra_headers": {"X-Version": "2"}, "query_params": {"tier": "a b"}}
    scopes = [
        VaultScope(r"^header\.test$", "header", "X-Token", "Token ", **extras),
        VaultScope("basic.test", "basic", basic_username="me"),
        VaultScope(r"^.*\.query\.test$", "query", "key"),
    ]

    async def use():
        async with AsyncVaultClient() as vault:
            await vault.create_secret(key, name="all", scopes=[VaultScope(API)])
            await vault.update_scopes("all", scopes)
        sandbox = await AsyncSandbox.create(vault_refs={"KEY": "all"})
        await sandbox.run_command("curl -sS " + " ".join(f"https://{name}/" for name in names))

    asyncio.run(use())

    [sent] = header.requests
    assert (sent.headers["X-Token"], sent.headers["X-Version"]) == (f"Token {key}", "2")
    assert sent.query == {"tier": "a b"}
    assert (
        basic.requests[0].headers["Authorization"][6:] == b64encode(f"me:{key}".encode()).decode()
    )
    assert query.requests[0].query == {"key": key}


def test_a_secret_opens_no_host_that_the_network_settings_close(server, internet):
    api = internet.origin("api.test")
    VaultClient().create_secret(new_key(), name="api", scopes=[VaultScope(API)])

    closed = Sandbox.create(vault_refs={"KEY": "api"}, allow_internet_access=False)
    listed = Sandbox.create(vault_refs={"KEY": "api"}, network={"allow_out": ["*.test"]})

    assert (status(closed, "https://api.test/"), api.connections) == (0, 0)
    assert status(listed, "https://api.test/") == 200
    assert "Bearer canary" in api.requests[0]


def test_presets_and_what_cannot_be_brokered(server):
    vault = VaultClient()
    assert {"openai", "anthropic", "github"} <= {preset.key for preset in vault.list_presets()}
    assert vault.create_secret(new_key(), provider="anthropic").scopes[0].header_name == "x-api-key"

    with pytest.raises(ConflictException):
        vault.create_secret(new_key(), provider="anthropic")
    for fault, value, scope in [
        ("postgres", new_key(), VaultScope(API, "postgres")),
        ("any host", new_key(), VaultScope(".*")),
        ("domain_regex", new_key(), VaultScope(r"^[a-z]+\.test$")),
        ("header", new_key(), VaultScope(API, extra_headers={"Host": "other.test"})),
        ("value", " ", VaultScope(API)),
        ("value", "a\0b", VaultScope(API)),
    ]:
        with pytest.raises(InvalidArgumentException, match=fault):
            vault.create_secret(value, name="bad", scopes=[scope])
    with pytest.raises(InvalidArgumentException, match=r"envs\.KEY"):
        Sandbox.create(vault_refs={"KEY": "anthropic"}, envs={"KEY": "plain"})
    assert [secret.name for secret in vault.list_secrets()] == ["anthropic"]


def test_owners_share_no_secret(stockade, serve, internet):
    stockade.add_base_image()
    api, server = internet.origin("api.test"), serve()
    keys = {name: server.new_key(name) for name in ("alice", "bob")}
    values = {name: new_key() for name in keys}
    made = {
        name: VaultClient(api_key=key).create_secret(
            values[name], name="api", scopes=[VaultScope(API)]
        )
        for name, key in keys.items()
    }
    bob, secret = server.client(keys["bob"]), made["alice"]

    for team in (secret._team_id, made["bob"]._team_id):
        path = f"/teams/{team}/vault/secrets/{secret.secret_id}"
        refusal(bob.delete(path), 404)
        refusal(bob.post(f"{path}/rotate", json={"value": "mine"}), 404)
        refusal(bob.post(f"{path}/scopes", json={"scopes": [{"domain_regex": "other.test"}]}), 404)
    for path, body in [("environments", {"name": "a"}), ("vault/secrets", {"value": "a"})]:
        refusal(bob.get(f"/teams/{secret._team_id}/{path}"), 404)
        refusal(bob.post(f"/teams/{secret._team_id}/{path}", json=body), 404)
    for name in [f"vault://{secret._team_id}/prod/api", f"api.{secret.secret_id}"]:
        refusal(bob.post("/sandboxes", json={"vault_refs": {"KEY": name}}), 422)
        binding = {"env": "KEY", "name": name, "hosts": "other.test"}
        refusal(bob.post("/sandboxes", json={"policy": {"secrets": binding}}), 422)
    for name, key in keys.items():
        status(Sandbox.create(vault_refs={"KEY": "api"}, api_key=key), "https://api.test/")
        assert values[name] in api.requests[-1]
