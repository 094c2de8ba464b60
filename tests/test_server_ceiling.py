"""What a native policy may name, by whose key, and the operator's ceiling over all of them."""

import pytest
from declaw import AuthenticationException, InjectionDefenseConfig, Sandbox, SecurityPolicy

from harness import new_key, only_as
from harness.declaw import EMAIL, heard, output, post, refusal, status
from harness.injection import OVERRIDE

pytestmark = only_as("user")

CEILING = """
[sandbox]
processes = 200

[network]
allow = ["*.ok.test", "api.test", "read docs.test/public"]
deny = ["bad.ok.test"]

[redact]
types = ["secrets", "email"]
hosts = ["api.test"]

[injection]
all_requests = true
"""


def native(client, policy: dict, key: str) -> Sandbox:
    reply = client.post("/sandboxes", json={"policy": policy})
    assert reply.status_code == 201, reply.text
    return Sandbox.connect(reply.json()["sandbox_id"], api_key=key)


def ceiling(stockade, text: str) -> str:
    return f"--ceiling={stockade.write(stockade.folder / 'ceiling.toml', text)}"


def test_only_the_operator_names_anything_of_the_hosts(stockade, serve):
    stockade.add_base_image()
    stockade.set_secret("OPERATORS")
    stockade.env["OF_THE_HOST"] = new_key()
    shared = stockade.write("shared/file", "from the host").parent
    server = serve()
    alice = server.client(server.new_key("alice"))
    grants = [
        {"sandbox": {"mounts": [f"{shared}:/shared"]}},
        {"sandbox": {"workspace": str(shared)}},
        {"sandbox": {"volumes": ["vol-other/files:/data"]}},
        {"sandbox": {"image": "host"}},
        {"sandbox": {"home": "kept"}},
        {"sandbox": {"host_ports": [5432]}},
        {"sandbox": {"publish": [8000]}},
        {"sandbox": {"env": ["OF_THE_HOST"]}},
        {"network": {"routes": {"db.test:5432": "127.0.0.1:5432"}}},
        {"network": {"allow": ["10.77.0.0/24"]}},
        {"network": {"allow": ["127.0.0.1:*"]}},
        {"scope": {"target": ["10.77.0.5"]}},
        {"network": {"allow": ["@packages"]}},
        {"network": {"deny": ["@packages"]}},
        {"injection": {"judge": {"url": "https://10.77.0.5/v1", "model": "m"}}},
        {"guardian": {"judge": {"url": "https://[::ffff:10.77.0.5]/v1", "model": "m"}}},
        {"network": {"learn": True}},
        {"toxicity": {"model": str(shared)}},
    ]
    for policy in grants:
        assert "only the operator" in refusal(
            alice.post("/sandboxes", json={"policy": policy}), 403
        )
        assert server.http.post("/policy/check", json={"policy": policy}).status_code == 200
    refusal(alice.post("/sandboxes", json={"network": {"allow_out": ["10.77.0.5"]}}), 403)
    refusal(alice.post("/sandboxes", json={"template": "host"}), 404)
    for name in ["OPERATORS", "OF_THE_HOST"]:
        policy = {"secrets": [{"env": name, "hosts": ["api.test"]}]}
        assert "no such secret" in refusal(alice.post("/sandboxes", json={"policy": policy}), 422)
        assert output(native(server.http, policy, server.key), f"echo ${name}").startswith(
            "stockade:"
        )
    assert output(native(server.http, grants[0], server.key), "cat /shared/file") == "from the host"


def test_the_hosts_groups_and_the_servers_memory_are_the_operators(stockade, serve):
    stockade.add_base_image()
    stockade.write(stockade.state / "config.toml", 'groups.work = ["canary.corp.test"]')
    server = serve(ceiling(stockade, "network.deny = ['@work']"))
    alice = server.client(server.new_key("alice"))

    def check(client, policy):
        return client.post("/policy/check", json={"policy": policy})

    def transforms(regex):
        return {"transform": [{"regex": regex, "replace": "", "hosts": ["*"]}] * 16}

    own_group = {"network": {"allow": ["@work"]}}
    assert "unknown group" in refusal(check(alice, own_group), 422)
    assert "@work" not in refusal(check(alice, {"network": {"allow": ["@wonk"]}}), 422)
    assert check(server.http, own_group).is_success
    assert "too large" in refusal(check(alice, transforms(r"\w{30}")), 422)
    judge = {"injection": {"judge": {"url": "https://judge.test/v1", "model": "m"}}}
    for policy in (transforms(r"\w+@\w+"), {"network": {"allow": ["@github"]}}, judge):
        assert check(alice, policy).is_success


def test_a_native_policy_takes_a_vault_address(server):
    team = server.http.post("/teams", json={"name": "ops"}).json()["team_id"]
    server.http.post(f"/teams/{team}/environments", json={"name": "test"})
    secret = {"environment": "test", "provider": "openai", "value": new_key()}
    made = server.http.post(f"/teams/{team}/vault/secrets", json=secret).json()
    binding = {"env": "KEY", "name": "vault://ops/test/openai", "hosts": ["api.test"]}

    reply = server.http.post("/policy/check", json={"policy": {"secrets": [binding]}})

    assert made["secret_id"] in reply.raise_for_status().text


def test_a_native_policy_has_our_own_defaults(stockade, serve, internet):
    stockade.add_base_image()
    _, other = internet.origin("api.test"), internet.origin("other.test")
    server = serve()
    alice = server.client(key := server.new_key("alice"))

    sandbox = native(alice, {"network": {"allow": "api.test"}, "sandbox": {"env": "A=b"}}, key)

    assert (status(sandbox, "https://api.test/"), status(sandbox, "https://other.test/")) == (
        200,
        0,
    )
    assert (output(sandbox, "echo $A"), other.connections) == ("b\n", 0)
    checked = alice.post("/policy/check", json={"policy": {}}).json()["policy"]
    assert (checked["network"]["allow"], checked["redact"]["types"][0]) == ([], "api_key")
    misspelt = alice.post("/policy/check", json={"policy": {"network": {"alow": []}}})
    assert "did you mean `allow`" in refusal(misspelt, 422)
    refusal(alice.post("/sandboxes", json={"policy": {}, "security": {}}), 422)


def test_the_ceiling_narrows_defaults_and_adds_its_guardrails(stockade, serve, internet):
    names = ["api.test", "a.ok.test", "bad.ok.test", "other.test", "docs.test"]
    api, _, bad, other, docs = map(internet.origin, names)
    serve(ceiling(stockade, CEILING))
    lenient = InjectionDefenseConfig(enabled=True, threshold=1.0, domains=["a.ok.test"])

    sandbox = Sandbox.create(security=SecurityPolicy(injection_defense=lenient))

    assert [status(sandbox, f"https://{name}/") for name in names] == [200, 200, 0, 0, 403]
    assert (bad.connections, other.connections) == (0, 0)
    assert (post(sandbox, EMAIL), heard(api)) == (200, "[EMAIL_REDACTED_1]")
    assert post(sandbox, OVERRIDE) == 403
    narrowed = Sandbox.create(network={"allow_out": ["docs.test"]})
    assert [status(narrowed, f"https://docs.test/{it}") for it in ("public", "other")] == [200, 403]
    assert docs.paths == ["/public"]
    with pytest.raises(AuthenticationException, match=r"ceiling .* other\.test"):
        Sandbox.create(network={"allow_out": ["other.test"]})


def test_no_key_exceeds_the_ceiling(stockade, serve):
    server = serve(ceiling(stockade, CEILING))
    cases = {
        "sandbox.processes": {"sandbox": {"processes": 201}},
        "allow *": {"network": {"allow": ["*"]}},
        "allow api.test:22": {"network": {"allow": ["api.test:22"]}},
        "allow docs.test": {"network": {"allow": ["docs.test"]}},
        "allow POST": {"network": {"allow": ["POST docs.test/public"]}},
        "allow other.test": {"secrets": [{"env": "KEY", "hosts": ["other.test"]}]},
        "guardian.judge": {"guardian": {"judge": {"url": "https://other.test/v1", "model": "m"}}},
        "network.passthrough": {"network": {"passthrough": ["a.ok.test"]}},
        "redact.rules": {"redact": {"rules": [{"hosts": ["api.test"], "action": "allow"}]}},
        "redact.exceptions": {"redact": {"exceptions": [".*"]}},
    }
    for excess, policy in cases.items():
        assert excess in refusal(server.http.post("/sandboxes", json={"policy": policy}), 403)

    within = {"sandbox": {"processes": 200}, "network": {"allow": ["GET docs.test/public/a"]}}
    weaker = {"redact": {"types": []}, "injection": {"action": "log", "skip_hosts": ["*"]}}
    checked = server.http.post("/policy/check", json={"policy": within | weaker}).json()
    assert "email" in checked["policy"]["redact"]["types"]
    assert {"action": "block", "skip_hosts": []}.items() <= checked["policy"]["injection"].items()
    assert "the ceiling makes injection stricter than was asked" in checked["warnings"]


def test_a_minimum_isolation_refuses_namespaces_and_builds(stockade, serve):
    stockade.add_base_image()
    server = serve("--min-isolation=vm")
    namespace = {"policy": {"sandbox": {"isolation": "namespace"}}}
    recipe = {"alias": "mine", "template": {"base_image": "base", "run_cmds": ["true"]}}

    assert (
        server.http.post("/policy/check", json={}).json()["policy"]["sandbox"]["isolation"] == "vm"
    )
    assert "outside a VM" in refusal(server.http.post("/sandboxes", json=namespace), 403)
    assert "only VMs" in refusal(server.http.post("/templates/build", json=recipe), 422)


def test_a_ceiling_replaces_the_default_limits(stockade, serve):
    server = serve(ceiling(stockade, "sandbox = { disk = '1GiB', memory = '3GiB' }"))
    larger = {"policy": {"sandbox": {"disk": "2GiB"}}}

    assert Sandbox.create().commands.run("true").exit_code == 0

    limits = stockade.wait_for_event(rule="sandbox.start")["detail"]["limits"]
    assert {"limit": "disk", "value": 1 << 30, "by": "meter"} in limits
    assert {"limit": "memory", "value": 3 << 30, "by": "rlimit"} in limits
    assert "`sandbox.disk` above" in refusal(server.http.post("/sandboxes", json=larger), 403)


def test_a_snapshot_cannot_outlive_a_lowered_ceiling(stockade, serve):
    server = serve()
    kept = Sandbox.create(allow_internet_access=False)
    wide = Sandbox.create()
    kept.snapshot(), wide.snapshot()
    server.stop()
    server = serve(ceiling(stockade, "network.allow = ['api.test']"))

    assert "ceiling" in refusal(server.http.post(f"/sandboxes/{wide.sandbox_id}/restore"), 403)
    assert output(Sandbox.restore(kept.sandbox_id), "echo back") == "back\n"


def test_a_ceiling_that_grants_or_is_misspelt_stops_the_server(stockade):
    for text, fault in [
        ("sandbox.mounts = ['/usr']", "sandbox.mounts"),
        ("network.alow = []", "allow"),
    ]:
        assert fault in stockade.cli("serve", ceiling(stockade, text)).failed().stderr
