"""The audit log over HTTP, Prometheus metrics, and export to an OpenTelemetry collector."""

import itertools
import json

import httpx_sse
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import only_as
from harness.process import wait_until
from mocks.origin import Reply

pytestmark = only_as("user")


def create(client) -> str:
    return client.post("/sandboxes", json={"policy": {}}).raise_for_status().json()["sandbox_id"]


def look_up(client, sandbox, name) -> None:
    command = {"cmd": f"getent hosts {name}"}
    client.post(f"/sandboxes/{sandbox}/commands", json=command).raise_for_status()


def hosts(client, **query) -> set[str]:
    reply = client.get("/audit", params={"kind": "dns", **query}).raise_for_status()
    return {event["host"] for event in reply.json()["events"]}


def test_each_owner_reads_and_follows_only_their_own_events(stockade, serve):
    stockade.add_base_image()
    server = serve()
    alice, bob = (server.client(server.new_key(name)) for name in ("alice", "bob"))
    hers, his = create(alice), create(bob)
    look_up(alice, hers, "early.test")
    wait_until(lambda: hosts(alice), "the first lookup")

    with httpx_sse.connect_sse(alice, "GET", "/audit/stream", params={"kind": "dns"}) as live:
        look_up(bob, his, "his.test")
        wait_until(lambda: hosts(bob), "his lookup")
        look_up(alice, hers, "hers.test")
        first = next(live.iter_sse())
    assert first.json()["host"] == "hers.test"

    look_up(alice, hers, "missed.test")
    resume = {"params": {"kind": "dns"}, "headers": {"Last-Event-ID": first.id}}
    with httpx_sse.connect_sse(alice, "GET", "/audit/stream", **resume) as live:
        heard = (event.json()["host"] for event in live.iter_sse())
        assert next(host for host in heard if host != "hers.test") == "missed.test"

    assert hosts(alice) == hosts(alice, sandbox=hers) == {"early.test", "hers.test", "missed.test"}
    assert (hosts(bob), hosts(server.http)) == ({"his.test"}, set())
    assert hosts(server.http, all=True) == hosts(alice) | hosts(bob)
    for route in ("/audit", "/audit/stream"):
        assert bob.get(route, params={"sandbox": hers}).status_code == 404
        assert bob.get(route, params={"all": True}).status_code == 403
        assert "kind" in bob.get(route, params={"kind": "dsn"}).json()["message"]


def test_pages_add_up_to_what_the_command_line_shows(stockade, server):
    sandbox = create(server.http)
    look_up(server.http, sandbox, "refused.test")
    server.http.delete(f"/sandboxes/{sandbox}").raise_for_status()
    stockade.wait_for_event(rule="sandbox.end")

    events, query = [], {"limit": 2}
    while query.get("next_token", "") is not None:
        page = server.http.get("/audit", params=query).json()
        assert len(page["events"]) <= 2
        events += page["events"]
        query["next_token"] = page["next_token"]

    assert events == stockade.audit(sandbox=sandbox)
    assert len(events) > 4


def test_prometheus_reads_the_metrics_with_the_operators_key(server):
    sandbox = create(server.http)
    look_up(server.http, sandbox, "refused.test")
    wait_until(lambda: hosts(server.http), "the lookup")
    server.http.post(f"/sandboxes/{sandbox}/pause").raise_for_status()

    text = server.http.get("/metrics").raise_for_status().text

    def value(name, **labels):
        samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
        return sum(one.value for one in samples if (one.name, one.labels) == (name, labels))

    assert value("stockade_sandboxes", state="paused") == 1
    assert value("stockade_audit_events_total", kind="dns", verdict="deny") >= 1
    pause = {"method": "POST", "route": "/sandboxes/{id}/pause"}
    assert value("stockade_api_requests_total", status="200", **pause) == 1
    assert value("stockade_api_request_duration_seconds_count", **pause) == 1
    assert sandbox not in text
    assert server.client(server.new_key("alice")).get("/metrics").status_code == 403
    assert server.client(None).get("/metrics").status_code == 401


def test_a_collector_gets_every_event_through_an_outage_and_a_restart(stockade, internet, serve):
    collector, taken, is_up = internet.origin("collector.test"), [], False

    def collect(request):
        if not is_up:
            return Reply(status=503)
        assert (request.path, request.headers["x-token"]) == ("/v1/logs", "a b")
        export = json_format.Parse(request.body, ExportLogsServiceRequest())
        taken.extend(export.resource_logs[0].scope_logs[0].log_records)
        return Reply.json({})

    collector.handler = collect
    flag, env = "--otlp=https://collector.test", {"OTEL_EXPORTER_OTLP_HEADERS": "x-token=a%20b"}
    stockade.sh("true").ok()
    server = serve(flag, env=env)
    before = len(stockade.audit())
    look_up(server.http, create(server.http), "refused.test")
    wait_until(lambda: collector.requests, "a first try")
    server.stop()
    is_up = True
    server = serve(flag, env=env)
    create(server.http)
    server.stop()

    fields = [{pair.key: pair.value for pair in record.attributes} for record in taken]
    got = [(at["stockade.sandbox"].string_value, at["stockade.seq"].int_value) for at in fields]
    assert got == [(event["sandbox"], event["seq"]) for event in stockade.audit()[before:]]
    warned = itertools.compress(fields, (record.severity_text == "WARN" for record in taken))
    assert "refused.test" in {at["stockade.host"].string_value for at in warned}
    assert "a%20b" not in json.dumps(server.log())
    assert "--otlp" in stockade.cli("serve", "--otlp=collector.test:4318").failed().stderr


def test_pages_go_backwards_under_each_filter_and_a_stream_follows_on(stockade, server):
    script = "for n in $(seq 300); do : > file$n; done; getent hosts one.test two.test"
    stockade.sh(script, "--name=laptop").failed()

    def read(**query):
        found, query = [], query | {"all": True, "limit": 130}
        while True:
            page = server.http.get("/audit", params=query).raise_for_status().json()
            found += page["events"]
            if not page["next_token"]:
                return found
            query["next_token"] = page["next_token"]

    for query, least in [
        ({}, 300),
        ({"sandbox": "laptop"}, 300),
        ({"kind": "file", "since": "2000-01-01T00:00:00Z"}, 300),
        ({"verdict": "deny"}, 2),
        ({"contains": "FILE29"}, 11),
    ]:
        forwards = read(**query)
        assert len(forwards) >= least, query
        assert read(**query, newest_first=True) == forwards[::-1], query
    assert len(forwards) < 20

    token = server.http.get("/audit?all=true&newest_first=true").json()["stream_token"]
    stockade.sh("true", "--name=later").ok()
    route = f"/audit/stream?all=true&next_token={token}"
    with httpx_sse.connect_sse(server.http, "GET", route) as stream:
        first = next(event.json() for event in stream.iter_sse() if event.data)
    assert (first["sandbox"], first["seq"]) == ("later", 1)
