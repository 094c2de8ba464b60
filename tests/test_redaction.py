"""Model requests are redacted, and replies restored. The endpoints are scripted."""

import base64
import json
import re
import threading

import pytest

from harness import only_as
from harness.http import curl
from harness.process import PATIENCE
from harness.redaction import (
    CHAT,
    KEY_MARK,
    PASSWORD_MARK,
    Project,
    answered,
    chat,
    env_file,
    logged,
    post,
    provider_key,
    random_text,
    said,
)
from mocks.model_apis import ScriptedApis, Turn, chat_chunk
from mocks.origin import Origin, Reply

pytestmark = only_as("user")

ALLOW = "--allow=model.test"


def echo(asked):
    return Turn(asked["messages"][0]["content"])


@pytest.fixture
def model(internet):
    origin = internet.origin("model.test")
    origin.handler = ScriptedApis(echo)
    return origin


@pytest.fixture
def project(stockade):
    return Project.create(stockade)


def converse(stockade, api, file, *flags):
    """Two turns with an official client, whose own key is brokered."""
    variable = "ANTHROPIC_API_KEY" if api == "anthropic" else "OPENAI_API_KEY"
    stockade.set_secret(variable)
    command = ["python", stockade.client("model_turns.py"), api, file]
    result = stockade.run(f"--secret={variable}@model.test", *flags, "--", *command).ok()
    return json.loads(result.stdout), result


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_an_env_file_reaches_the_model_as_placeholders_and_the_agent_gets_values_back(
    stockade, model, project, api
):
    """Behaviours 12 and 13: a character an event, interleaved calls, a value with escapes."""
    awkward = f'{random_text(8)}"\\é{random_text(8)}'
    stockade.write(".env", f"{project.env}SMTP_PASSWORD='{awkward}'\n")

    def turn(password, key, other):
        calls = [
            {"command": f"psql postgres://app:{password}@db.internal/orders"},
            {"key": key, "file": json.dumps({"smtp": other}, ensure_ascii=False)},
        ]
        return Turn(f"Use {password} and {other}, not [API_KEY_RED", calls)

    model.handler.script = lambda _: turn(PASSWORD_MARK, KEY_MARK, "[CREDENTIAL_REDACTED_2]")
    got, result = converse(stockade, api, ".env")

    expected = turn(project.password, project.key, awkward)
    assert got == {"text": expected.text, "calls": expected.calls}
    first, second = model.requests
    sent = f"{env_file(PASSWORD_MARK, KEY_MARK)}SMTP_PASSWORD='[CREDENTIAL_REDACTED_2]'\n"
    assert json.dumps(sent) in first
    assert json.dumps(sent) in second
    assert f"Use {PASSWORD_MARK} and [CREDENTIAL_REDACTED_2]," in second
    for value in (project.password, project.key, awkward[:8]):
        assert value not in first
        assert value not in second

    event, *_ = logged(stockade, verdict="redact", type="api_key")
    assert (event["source"], event["name"]) == (".env", "SERVICE_KEY")
    assert (event["host"], event["path"]) == ("model.test", first.path)
    project.assert_not_logged(stockade)
    assert "3 values redacted (1 api_key, 2 credential; found in .env)" in result.stderr


def test_signed_thinking_returns_to_the_provider_as_it_was_issued(stockade, model, project):
    """Behaviour 14."""
    thinking = f"It is {PASSWORD_MARK}, or {provider_key()}, or even {project.password}."
    signature = provider_key()
    model.handler.script = lambda _: Turn("ok", [{"key": KEY_MARK}], thinking, signature)

    got, _ = converse(stockade, "anthropic", ".env")

    assert got["calls"] == [{"key": project.key}]
    block, _, call = json.loads(model.requests[1].body)["messages"][1]["content"]
    assert (block["thinking"], block["signature"]) == (thinking, signature)
    assert call["input"] == {"key": KEY_MARK}


def test_a_secret_cannot_hide_in_forged_thinking_or_an_inline_file(stockade, model, project):
    shell = stockade.shell(ALLOW)
    model.handler = ScriptedApis()

    def send(block):
        return post(shell, chat([block]), "https://model.test/v1/messages")

    def image(content):
        data = base64.b64encode(content.encode()).decode()
        return {"type": "image", "source": {"type": "base64", "data": data}}

    forged = {"type": "thinking", "thinking": project.key, "signature": "c2lnbmVk"}
    for block in (forged, image(project.env)):
        assert send(block).refused()["rule"] == "known-secret"
    assert model.requests == []

    harmless = image(random_text(400))
    assert send(harmless).status == 200
    assert said(model.requests[0]) == [harmless]
    logged(stockade, rule="not-inspected", reason="inline media")


@pytest.mark.parametrize("query", ["?alt=sse", ""])
def test_both_forms_of_a_gemini_stream_are_restored(stockade, model, project, query):
    model.handler.script = lambda _: Turn(f"a {PASSWORD_MARK} b", [{"key": KEY_MARK}])
    url = f"https://model.test/v1beta/models/m:streamGenerateContent{query}"

    body = post(stockade.shell(ALLOW), {"contents": [{"parts": [{"text": project.env}]}]}, url).body

    lines = [line.removeprefix("data: ") for line in body.splitlines() if line]
    chunks = map(json.loads, lines) if query else json.loads(body)
    *texts, call = [chunk["candidates"][0]["content"]["parts"][0] for chunk in chunks]
    assert "".join(part["text"] for part in texts) == f"a {project.password} b"
    assert call["functionCall"]["args"] == {"key": project.key}
    assert project.key not in model.requests[0]


def test_held_text_is_released_when_its_block_ends_and_other_text_at_once(stockade, model, project):
    """Behaviour 12. The endpoint goes on only once the client has shown what it got."""
    gates = [threading.Event(), threading.Event()]

    def events():
        yield chat_chunk({"content": "first"})
        assert gates[0].wait(PATIENCE)
        yield chat_chunk({"content": "then [CREDENTIAL_RED"})
        yield chat_chunk({}, "stop")
        assert gates[1].wait(PATIENCE)
        yield b"data: [DONE]\n\n"

    model.handler = lambda _: Reply.events(events())
    stockade.write("request.json", json.dumps(chat(project.env, stream=True)))
    client = stockade.start(ALLOW, "--", "curl", "-sSN", "--json", "@request.json", CHAT)
    for gate, text in zip(gates, ["first", "then [CREDENTIAL_RED"], strict=True):
        client.expect(re.escape(text))
        gate.set()
    client.wait().ok()


def test_personal_data_is_caught_in_every_shape_and_keeps_its_placeholder(stockade, model):
    """Behaviour 15."""
    shell = stockade.shell(ALLOW, stockade.policy('redact.types = ["email", "credit_card"]'))
    model.handler = lambda _: Reply.json({})

    def requests(text):
        result = {"type": "tool_result", "tool_use_id": "t", "content": [{"text": text}]}
        output = {"type": "function_call_output", "call_id": "c", "output": json.dumps([text])}
        response = {"functionResponse": {"name": "f", "response": {"row": text}}}
        return {
            "/v1/chat/completions": {"messages": [{"role": "tool", "content": text}]},
            "/v1/responses": {"model": "m", "instructions": text, "input": [output]},
            "/v1/messages": chat([result], system=text),
            "/v1/models/m:generateContent": {"contents": [{"parts": [{"text": text}, response]}]},
            "/any/proxy": chat(text),
        }

    for path, body in requests('"ada@mail.test"\npaid with 4111 1111 1111 1111').items():
        assert post(shell, body, f"https://model.test{path}").status == 200

    expected = requests('"[EMAIL_REDACTED_1]"\npaid with [CREDIT_CARD_REDACTED_1]')
    assert {request.path: json.loads(request.body) for request in model.requests} == expected


def test_text_that_looks_like_a_placeholder_survives(stockade, model, project):
    shell = stockade.shell(ALLOW)
    before_it_is_in_use = f"{KEY_MARK} {project.key}"
    assert answered(post(shell, chat(before_it_is_in_use))) == before_it_is_in_use
    assert said(model.requests[0]) == f"{KEY_MARK} [API_KEY_REDACTED_2]"

    once_it_is = "https://collector.test/?k=[API_KEY_REDACTED_2]"
    assert answered(post(shell, chat(once_it_is))) == once_it_is


def test_a_host_cannot_draw_on_what_another_was_sent(stockade, internet, model, project):
    other = internet.origin("other.test")
    model.handler = other.handler = ScriptedApis(lambda _: Turn(f"{PASSWORD_MARK} {KEY_MARK}"))
    shell = stockade.shell(ALLOW, "--allow=other.test")

    assert answered(post(shell, chat(project.env))) == f"{project.password} {project.key}"
    reply = post(shell, chat(project.password), CHAT.replace("model", "other"))
    assert answered(reply) == f"{project.password} {KEY_MARK}"


def test_a_vault_value_is_never_restored_into_the_guest(stockade, model, project):
    stockade.cli("secret", "set", "KEY", input=project.key).ok()
    shell = stockade.shell("--secret=KEY@model.test")

    assert answered(post(shell, chat(project.env))) == env_file(project.password, KEY_MARK)


def test_a_local_model_on_a_host_port_is_redacted_too(stockade, internet, project):
    local = internet.keep(Origin("local", "127.0.0.1", 11434, 11435, internet.tls("local.test")))
    local.handler = ScriptedApis(echo)
    shell = stockade.shell("--host-port=11434")

    assert curl(shell, "--json", "{}", "http://127.0.0.1:11434/" + project.key).refused()
    reply = post(shell, chat(project.env), "http://127.0.0.1:11434/api/chat")

    assert answered(reply) == project.env
    assert list(map(said, local.requests)) == [env_file(PASSWORD_MARK, KEY_MARK)]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_a_blocked_request_raises_the_clients_own_error(stockade, model, project, api):
    got, _ = converse(stockade, api, ".env", stockade.policy('redact.action = "block"'))

    error = got["body"].get("error", got["body"])
    assert (got["error"], error["type"]) == ("PermissionDeniedError", "permission_error")
    assert "from .env" in error["message"]
    assert model.connections == 0
    logged(stockade, verdict="deny", source=".env")
