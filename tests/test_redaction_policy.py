"""What `[redact]` and `[[transform]]` change. The endpoint is scripted."""

import json

import pytest

from harness import only_as
from harness.http import curl
from harness.redaction import (
    KEY_MARK,
    PASSWORD_MARK,
    Project,
    answered,
    chat,
    env_file,
    logged,
    post,
    provider_key,
    said,
)
from mocks.model_apis import ScriptedApis, Turn
from mocks.origin import Reply

pytestmark = only_as("user")


@pytest.fixture
def model(internet):
    origin = internet.origin("model.test")
    origin.handler = ScriptedApis(lambda asked: Turn(asked["messages"][0]["content"]))
    return origin


def start(stockade, toml):
    return stockade.shell("--allow=model.test,site.test", stockade.policy(toml))


def test_log_changes_nothing_and_says_so(stockade, model):
    project = Project.create(stockade)
    shell = start(stockade, 'redact.action = "log"')

    post(shell, chat(project.env))

    assert said(model.requests[0]) == project.env
    assert "2 finds only logged" in shell.wait().ok().stderr
    logged(stockade, verdict="flag", source=".env", type="api_key")
    project.assert_not_logged(stockade)


@pytest.mark.parametrize(
    ("setting", "is_off"), [("rehydrate = false", False), ("types = []", True)]
)
def test_rehydration_or_all_of_it_can_be_off(stockade, model, setting, is_off):
    project = Project.create(stockade)
    expected = project.env if is_off else env_file(PASSWORD_MARK, KEY_MARK)
    shell = start(stockade, f"redact.{setting}")

    assert answered(post(shell, chat(project.env))) == expected
    assert answered(post(shell, chat(expected))) == expected
    assert list(map(said, model.requests)) == [expected, expected]


def test_a_rule_holds_on_its_own_hosts_only(stockade, internet, model):
    site = internet.origin("site.test")
    rule = '[[redact.rules]]\nhosts = ["site.test"]\ntypes = ["email"]\naction = "block"'
    shell = start(stockade, rule)

    assert post(shell, {"to": "ada@mail.test"}, "https://site.test/").refused()["rule"] == "pattern"
    assert curl(shell, "https://site.test/users/ada%40mail.test").refused()
    assert post(shell, {"to": "nobody"}, "https://site.test/").status == 200
    post(shell, chat("ada@mail.test"))

    assert (len(site.requests), said(model.requests[0])) == (1, "ada@mail.test")
    assert "mail.test" not in stockade.cli("audit", "--json").ok().stdout


def test_the_users_patterns_and_exceptions_apply(stockade, model):
    project, sample = Project.create(stockade), provider_key()
    toml = f"""
        [redact]
        exceptions = ['{sample[:20]}.*', '{project.password}']
        patterns = [{{ name = "case", regex = 'CASE-\\d{{4}}' }}]
    """
    text = f"CASE-0042 {sample} {project.password} {provider_key()}"

    assert answered(post(start(stockade, toml), chat(text))) == text
    assert said(model.requests[0]) == f"[CASE_REDACTED_1] {sample} {project.password} {KEY_MARK}"


@pytest.mark.parametrize(("setting", "verdict"), [("log", "flag"), ("refuse", "deny")])
def test_tools_that_the_provider_runs_are_logged_or_refused(stockade, model, setting, verdict):
    shell = start(stockade, f'redact.provider_tools = "{setting}"')

    own = post(shell, chat("hi", tools=[{"type": "function", "function": {"name": "web_fetch"}}]))
    hosted = post(shell, chat("hi", tools=[{"type": "web_fetch_20250910"}], mcp_servers=[{}]))

    assert (own.status, hosted.status) == (200, 403 if setting == "refuse" else 200)
    assert len(model.requests) == (1 if setting == "refuse" else 2)
    shell.wait().ok()
    [event] = logged(stockade, rule="provider-tool", verdict=verdict)
    assert event["tools"] == ["remote_mcp", "web_fetch"]


def test_transformations_run_in_order_in_both_directions(stockade, internet, model):
    site = internet.origin("site.test")
    site.handler = lambda _: Reply("a draft\nm", headers={"Content-Type": "text/plain"})
    toml = r"""
        transform = [
            { regex = '(\w+)\.corp', replace = '"${1}" host' },
            { regex = 'host|m', replace = 'box' },
            { regex = 'box', replace = 'machine', direction = "inbound" },
            { regex = 'draft', replace = 'final', direction = "inbound", hosts = ["site.test"] },
        ]
    """
    shell = start(stockade, toml)

    lines = post(shell, chat("db.corp is a draft", stream=True)).body.splitlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)

    assert json.loads(model.requests[0].body) == chat('"db" box is a draft', stream=True)
    assert text == '"db" machine is a draft'
    assert curl(shell, "-d", "db.corp", "https://site.test/").body == "a final\nm"
    assert site.requests[0].body == b"db.corp"
    logged(stockade, rule="transform", direction="inbound", transform=3)


def test_explain_and_check_show_the_settings(stockade):
    toml = 'network.allow = "a.test"\nredact.allow = { secrets = "TOKEN", hosts = "a.test" }'
    flag = stockade.policy(toml)

    explained = stockade.cli("policy", "explain", flag, "a.test").ok().stdout
    checked = stockade.cli("policy", "check", flag.removeprefix("--policy=")).ok().stdout

    assert "block known secrets; log pattern matches" in explained
    assert "the real TOKEN may go here" in explained
    assert "redact secrets in model requests" in checked
    assert "the real TOKEN may go to a.test" in checked
