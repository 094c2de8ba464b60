"""The record of a run: complete, verifiable, and summed up for the user."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from harness import only_as

CONCURRENT_RUNS = 16


def test_events_have_the_published_fields_and_can_be_filtered(stockade, internet):
    internet.origin("site.test")
    stockade.sh("curl -sSf https://site.test/a", "--name=first", "--allow=site.test").ok()
    stockade.sh("curl -sSf https://site.test/b", "--name=second", "--allow=site.test").ok()

    def listing(*flags):
        lines = stockade.cli("audit", "--json", *flags).ok().stdout.splitlines()
        return [json.loads(line) for line in lines]

    events = listing("--sandbox=first")
    assert {"sandbox", "dns", "http"} <= {event["kind"] for event in events}
    assert [event["seq"] - events[0]["seq"] for event in events] == list(range(len(events)))
    for event in events:
        assert event.keys() >= {"seq", "time", "sandbox", "kind", "verdict", "rule"}
        assert datetime.fromisoformat(event["time"]).tzinfo is not None
    assert [event["path"] for event in listing("--kind=http", "--since=1h")] == ["/a", "/b"]
    assert [event["path"] for event in listing("--kind=http", "--sandbox=second")] == ["/b"]


def test_many_runs_at_once_leave_a_whole_log_that_verifies(stockade, internet):
    origin = internet.origin("site.test")
    runs = [
        stockade.start("--allow=site.test", "--", "curl", "-sSf", f"https://site.test/{run}/[1-5]")
        for run in range(CONCURRENT_RUNS)
    ]

    for run in runs:
        run.wait().ok()

    events = stockade.audit(kind="http", verdict="allow")
    assert len(origin.paths) == 5 * CONCURRENT_RUNS
    assert sorted(event["path"] for event in events) == sorted(origin.paths)
    assert len({event["sandbox"] for event in events}) == CONCURRENT_RUNS
    stockade.cli("audit", "verify").ok()


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE events SET path = '/innocent' WHERE path = '/2'",
        "DELETE FROM events WHERE path = '/2'",
    ],
    ids=["edited", "removed"],
)
def test_verify_names_the_event_that_was_tampered_with(stockade, internet, tampering):
    internet.origin("site.test")
    stockade.sh("curl -sSf 'https://site.test/[1-3]'", "--name=box", "--allow=site.test").ok()
    victim = stockade.recorded(path="/2")
    stockade.cli("audit", "verify").ok()

    with closing(sqlite3.connect(stockade.state / "audit.db")) as database, database:
        database.execute(tampering)

    result = stockade.cli("audit", "verify")
    assert result.status == 1
    assert "box" in result.stdout + result.stderr
    assert f"event {victim['seq']}" in result.stdout + result.stderr


def test_the_closing_summary_names_each_refusal_and_a_flag_that_lifts_it(stockade, internet):
    internet.origin("site.test", https_port=8443)
    internet.origin("other.test")
    script = "curl -sf https://other.test/; a=$?; curl -sf https://site.test:8443/ && exit $a"

    summary = stockade.sh(script, "--allow=site.test").failed()

    assert summary.stdout == ""
    assert "--allow other.test" in summary.stderr
    assert "--allow site.test:8443" in summary.stderr
    followed = stockade.sh(script, "--allow", "other.test", "--allow", "site.test:8443")
    assert "--allow" not in followed.ok().stderr
    assert stockade.sh(script, "--quiet").failed().stderr == ""


@only_as("user")
def test_the_closing_summary_names_an_origin_that_failed(stockade, internet):
    internet.origin("site.test")

    def summary(host):
        return stockade.sh(f"curl -s http://{host} http://{host}", f"--allow={host}").stderr

    assert "failed http gone.test:80 (origin-unresolved, 2 times)" in summary("gone.test")
    assert "failed" not in summary("site.test")
