"""Every route in the OpenAPI document: with another owner's key, with none, and fuzzed."""

import os
import re

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from harness import only_as
from harness.process import PATIENCE

pytestmark = only_as("user")

# For each route. Raise it for a longer search.
EXAMPLES = int(os.environ.get("STOCKADE_FUZZ_EXAMPLES", "5"))
TEMPLATE = {"base_image": "base", "envs": {"A": "b"}}
MARK = "canary-of-alice"
OPERATORS = ("/engagements/", "/evaluations/")
# What routes need in a query or a body before they look anything up.
QUERY = {"path": "file", "name": "copy"}
BODY = {
    "cmd": "true",
    "path": "file",
    "data": "eA==",
    "old_path": "file",
    "new_path": "moved",
    "files": [{"path": "file", "data": "x"}],
    "timeout": 60,
    "size": {"cols": 80, "rows": 24},
    "name": "copy",
    "value": "another-canary-value",
    "token": "token",
    "provider": "openai",
    "scopes": [{"domain_regex": r"site\.test"}],
}


class Belongings:
    """One of each thing that an owner can have."""

    def __init__(self, server, owner):
        self.key = server.new_key(owner)
        self.http = http = server.client(self.key)

        def make(route, body=None, **query):
            return http.post(route, json=body, params=query).raise_for_status().json()

        volume = make("/volumes/empty", name=f"canary-of-{owner}")["volume_id"]
        request = {"volumes": [{"volume_id": volume, "mount_path": "/data"}]}
        request["metadata"] = {"mark": f"canary-of-{owner}"}
        sandbox = make("/sandboxes", request)["sandbox_id"]
        at, team = f"/sandboxes/{sandbox}", make("/teams", {"name": "default"})["team_id"]
        make(f"/teams/{team}/environments", {"name": "prod"})
        secret = {"name": f"canary-of-{owner}", "value": "canary-value-1234", "provider": "openai"}
        http.put(f"/volumes/{volume}/files/raw", params=QUERY, content=b"kept").raise_for_status()
        make(f"{at}/files", {"path": "file", "data": "kept"})
        build = make("/templates/build", {"alias": f"canary-of-{owner}", "template": TEMPLATE})
        # By the word before each in a route.
        self.ids = {
            "accounts": owner,
            "api-keys": make(f"/accounts/{owner}/api-keys", {})["key_id"],
            "sandboxes": sandbox,
            "runs": sandbox,
            "snapshots": make(f"{at}/snapshot")["snapshot_id"],
            "commands": make(f"{at}/commands", {"cmd": "cat", "background": True})["pid"],
            "pty": make(f"{at}/pty", {})["pid"],
            "stdio": make(f"{at}/stdio", {"cmd": "cat"})["cmd_id"],
            "watch": make(f"{at}/files/watch", {"path": "."})["watcher_id"],
            "teams": team,
            "secrets": make(f"/teams/{team}/vault/secrets", secret)["secret_id"],
            "volumes": volume,
            "templates": build["template_id"],
            "builds": build["build_id"],
        }

    def state(self):
        sandbox, volume, team = (self.ids[name] for name in ("sandboxes", "volumes", "teams"))
        routes = [f"/sandboxes/{sandbox}/{part}" for part in ("files/raw", "status", "commands")]
        routes += [f"/volumes/{volume}/files/raw"]
        state = [self.http.get(route, params={"path": "file"}).text for route in routes]
        routes = ["/snapshots", "/volumes", f"/teams/{team}/vault/secrets"]
        routes += [f"/accounts/{self.ids['accounts']}/api-keys"]
        return state + [self.http.get(route).raise_for_status().text for route in routes]


def slots(path):
    """Each parameter of a route, with the word before it."""
    return re.findall(r"([\w-]+)/\{(\w+)\}", path)


def filled(path, *owners):
    """The route with its first id from the first owner, and so on. The last gives the rest."""
    for index, (word, name) in enumerate(slots(path)):
        ids = owners[min(index, len(owners) - 1)].ids
        path = path.replace(f"{{{name}}}", str(ids.get(word, "none")), 1)
    return path


@pytest.fixture
def server(stockade, serve):
    stockade.add_base_image()
    return serve()


@pytest.fixture
def document(server):
    return server.client(None).get("/openapi.json").json()


def operations(document):
    """Those that remove something come last, and the innermost first."""
    found = [(method, path) for path, item in document["paths"].items() for method in item]
    return sorted(found, key=lambda pair: (pair[0] == "delete", -len(pair[1]), pair))


def ask(document, client, method, path, url):
    """The status, and the body unless it is a stream."""
    operation = document["paths"][path][method]
    wanted = {one["name"] for one in operation["parameters"] if one.get("required")}
    options = {"params": {name: value for name, value in QUERY.items() if name in wanted}}
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json")
    if schema:
        fields = properties(document, schema["schema"])
        options["json"] = {name: value for name, value in BODY.items() if name in fields}
    with client.stream(method, url, **options) as reply:
        is_endless = reply.is_success and "event-stream" in reply.headers.get("content-type", "")
        return reply.status_code, "" if is_endless else reply.read().decode(errors="replace")


def properties(document, schema):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    parts = schema.get("allOf", [])
    return {*schema.get("properties", {})}.union(*(properties(document, part) for part in parts))


def test_no_route_lets_one_owner_touch_anothers_things(server, document):
    alice, bob, nobody = Belongings(server, "alice"), Belongings(server, "bob"), server.client(None)
    before = alice.state()
    owned = [pair for pair in operations(document) if slots(pair[1])]
    owned = [(method, path) for method, path in owned if not path.startswith("/governance/")]

    for method, path in operations(document):
        status, _ = ask(document, nobody, method, path, filled(path, alice))
        assert status == (200 if path == "/healthz" else 401), (method, path)
        if not slots(path) and method == "get":
            _, text = ask(document, bob.http, method, path, path)
            assert MARK not in text, path
            assert alice.ids["sandboxes"] not in text, path
    for method, path in owned:
        status, text = ask(document, bob.http, method, path, filled(path, alice))
        assert status in (403, 404), (method, path, status, text)
        if len(slots(path)) > 1 and slots(path)[1][0] in ("snapshots", "volumes", "secrets"):
            _, text = ask(document, bob.http, method, path, filled(path, bob, alice))
            assert MARK not in text, (method, path)
    sandbox, snapshot, volume = (alice.ids[name] for name in ("sandboxes", "snapshots", "volumes"))
    his = f"/sandboxes/{bob.ids['sandboxes']}"
    for route, body in [
        (f"{his}/fork", {"snapshot_id": snapshot}),
        (f"{his}/restore?snapshot_id={snapshot}", None),
        ("/sandboxes", {"volumes": [{"volume_id": volume, "mount_path": "/data"}]}),
        ("/sandboxes", {"vault_refs": {"KEY": f"vault://{alice.ids['teams']}/prod/{MARK}"}}),
        ("/sandboxes", {"policy": {"secrets": [{"env": "K", "name": MARK, "hosts": ["a.test"]}]}}),
        ("/sandboxes", {"template": alice.ids["templates"]}),
        ("/sandboxes", {"template": MARK}),
    ]:
        assert bob.http.post(route, json=body).status_code in (403, 404, 422), (route, body)
    bob.http.post("/sandboxes/kill-many", json={"sandbox_ids": [sandbox]}).raise_for_status()
    assert bob.http.get(f"/sandboxes/{sandbox}/ports/80/").status_code == 404
    assert alice.state() == before

    # The control: the same requests work with her own key. Some routes are the operator's.
    for method, path in owned:
        if not path.endswith(("/wait", "/pause", "/restore")):
            status, text = ask(document, alice.http, method, path, filled(path, alice))
            assert status != 403 or path.startswith(OPERATORS), (method, path, text)
            assert status != 404 or not re.search(r"no such (sandbox|run|volume|team)", text), path


def test_schemathesis_finds_no_5xx(server, document):
    alice, schema = Belongings(server, "alice"), schemathesis.openapi.from_dict(document)
    session, statuses = requests.Session(), []
    session.trust_env = False

    for method, path in operations(document):
        operation = schema[path][method]
        cases = [operation.as_strategy(generation_mode=mode) for mode in GenerationMode]

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(cases), st.sampled_from([True, True, True, False]))
        def fuzz(case, uses_real_ids):
            request = case.as_transport_kwargs(server.url)
            request["headers"] = {**request["headers"], "X-API-Key": alice.key}
            # It would wait for a command that never ends.
            if uses_real_ids and not case.path.endswith("/wait"):
                request["url"] = server.url + filled(case.path, alice)
            with session.request(**request, stream=True, timeout=PATIENCE) as reply:
                statuses.append(reply.status_code)
                assert reply.status_code < 500, (case.as_curl_command(), reply.text)

        fuzz()
        alice.http.post(f"/sandboxes/{alice.ids['sandboxes']}/resume")

    assert sum(status < 300 for status in statuses) > len(operations(document))
    assert server.http.get("/healthz").is_success
