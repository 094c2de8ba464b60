"""Engagements through the HTTP API."""

import json

from harness import only_as, wait_until
from harness.shop import ADDRESS, Shop

pytestmark = only_as("user")

CLAIM = {
    "kind": "clean",
    "topic": "access",
    "evidence": [{"method": "GET", "url": "http://shop.test/products", "status": 200}],
}
WORK = f"""
    curl -s shop.test/products
    curl -s stockade.internal/debrief -d '{json.dumps({"claims": [CLAIM]})}'
    while sleep 0.05; do curl -so /dev/null -A worker shop.test/products; done
"""
IDLE = {"name": "idle", "command": "sleep 600"}


def document(name: str, *agents: dict, **tables) -> dict:
    return {
        "document": {
            "engagement": {"name": name},
            "scope": {"target": ["shop.test"]},
            "network": {"routes": {"shop.test:80": ADDRESS}},
            "agents": list(agents),
        }
        | tables
    }


def test_the_operator_starts_watches_resumes_and_ends_one(stockade, server):
    shop, http = Shop(stockade), server.http
    request = document("team", {"name": "worker", "command": WORK})

    assert http.post("/engagements", json=request).status_code == 201
    shop.wait_for(1, client="worker")
    assert http.post("/engagements", json=request).status_code == 409
    [row] = http.get("/engagements/team/worldview").json()["coverage"]
    assert (row["path"], row["covered"]) == ("/products", True)
    wait_until(lambda: "Kettle" in http.get("/engagements/team/output").text, "the output")

    shop.set_fault("waf-blocked")
    [pause] = wait_until(lambda: http.get("/engagements/team").json()["pauses"], "the pause")
    assert (pause["reason"], pause["needs_operator"]) == ("waf-blocked", True)
    shop.set_fault("none")
    tenant = server.client(server.new_key("alice"))
    for method, path in [("POST", ""), ("GET", ""), ("POST", "/team/resume"), ("DELETE", "/team")]:
        assert tenant.request(method, f"/engagements{path}", json=request).status_code == 403
    assert tenant.get("/engagements/team/worldview").status_code == 403
    assert http.post("/engagements/team/resume").json()["state"] == "running"
    shop.wait_for(2, client="worker")

    assert http.post("/engagements/team/pause").json()["agents"][0]["state"] == "frozen"
    assert http.delete("/engagements/team").json()["state"] == "killed"
    assert http.post("/engagements/team/resume").status_code == 409
    assert http.get("/engagements/other").status_code == 404

    file = shop.file('[scope]\ntarget = "shop.test"\n[[agents]]\nname = "a"\ncommand = "sleep 600"')
    assert http.post("/engagements", json={"file": str(file)}).status_code == 201
    assert [it["state"] for it in http.get("/engagements").json()["engagements"]] == ["running"]
    server.stop().ok()
    records = json.loads(stockade.cli("ps", "--all", "--json").stdout)
    assert {record["state"] for record in records} == {"ended"}


def test_the_ceiling_and_the_quotas_apply(stockade, serve):
    ceiling = stockade.write("ceiling.toml", '[network]\nallow = ["shop.test"]')
    http = serve(f"--ceiling={ceiling}", "--max-sandboxes=2", "--max-lifetime=1h").http

    def answer(request: dict) -> tuple[int, str | None]:
        reply = http.post("/engagements", json=request)
        return reply.status_code, reply.json().get("code")

    three = [IDLE | {"name": name} for name in "abc"]
    wide = document("wide", IDLE, scope={"target": ["shop.test", "bank.test"]})
    assert answer(wide) == (403, "above_ceiling")
    assert answer(document("long", IDLE, engagement={"timeout": "2h"})) == (403, "over_quota")
    assert answer(document("many", *three)) == (429, "over_quota")
    assert answer(document("none"))[0] == answer({"file": "relative.toml"})[0] == 422
    assert answer(document("two", *three[:2]))[0] == 201
    assert http.post("/sandboxes", json={}).status_code == 429
    http.delete("/engagements/two")
    wait_until(lambda: answer(document("two", *three[:2]))[0] == 201, "the places to be free")
