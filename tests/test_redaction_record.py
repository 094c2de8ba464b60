"""What redaction remembers of a reply, and what it keeps out of the log. Endpoints are scripted."""

import gzip
import json

import pytest

from harness import only_as
from harness.redaction import Project, chat, logged, post, provider_key, random_text
from mocks.model_apis import ScriptedApis, Turn
from mocks.origin import Reply

pytestmark = only_as("user")

MESSAGES = "https://model.test/v1/messages"


@pytest.mark.parametrize("form", ["whole", "gzip", "stream", "no-rehydration"])
def test_thinking_goes_back_though_its_password_was_saved_later(stockade, internet, form):
    password = random_text(14)
    block = {"type": "thinking", "thinking": f"I will use {password}.", "signature": "c2lnbmVk"}
    whole = json.dumps({"role": "assistant", "content": [block]})
    streamed = ScriptedApis(lambda _: Turn("ok", [], block["thinking"], block["signature"]))

    def answer(request):
        if form == "stream":
            return streamed(request)
        headers = {"Content-Type": "application/json"}
        if form == "gzip":
            packed = gzip.compress(whole.encode())
            return Reply(packed, headers=headers | {"Content-Encoding": "gzip"})
        return Reply(whole, headers=headers)

    internet.origin("model.test").handler = answer
    flags, prompt = ["--allow=model.test"], "set up a database"
    if form == "no-rehydration":
        flags, prompt = [*flags, stockade.policy("[redact]\nrehydrate = false\n")], provider_key()
    shell = stockade.shell(*flags)

    first = post(shell, chat(prompt, stream=form == "stream"), MESSAGES, "--compressed")
    assert form == "stream" or first.body == whole
    stockade.write(".env.local", f"PG_PASSWORD={password}\n")

    assert post(shell, chat([block]), MESSAGES, "--compressed").status == 200
    forged = block | {"thinking": password}
    assert post(shell, chat([forged]), MESSAGES).refused()["rule"] == "known-secret"


def test_secrets_in_a_command_line_are_masked_in_the_log(stockade):
    project, token, in_url = Project.create(stockade), random_text(20), random_text(12)
    words = [project.password, f"--with={token}", f"redis://me:{in_url}@cache/0", "harmless-word"]

    result = stockade.run(f"--env=DEPLOY_TOKEN={token}", "--", "echo", *words).ok()

    assert result.stdout.split() == words
    shown = ["[KNOWN_SECRET]", "--with=[KNOWN_SECRET]", "redis://me:[REDACTED]@cache/0", words[3]]
    [event] = stockade.audit(kind="command")
    assert event["detail"]["command"] == ["echo", *shown]
    stored = b"".join(file.read_bytes() for file in stockade.state.glob("audit.db*"))
    assert b"harmless-word" in stored
    assert not [value for value in (project.password, token, in_url) if value.encode() in stored]


def test_a_pattern_in_an_upload_that_is_dropped_is_logged(stockade, internet):
    internet.origin("site.test")
    head = "PUT /dropped HTTP/1.1\r\nhost: site.test\r\ncontent-length: 2000000\r\n\r\n"
    sent = f"{head}key {provider_key()} and no more\n".encode()
    script = (
        "import socket, time\n"
        "connection = socket.create_connection(('site.test', 80))\n"
        f"connection.sendall({sent!r})\n"
        "time.sleep(1)\n"
        "connection.shutdown(socket.SHUT_WR)\n"
        "connection.recv(1)\n"
    )
    stockade.write("drop.py", script)

    stockade.run("--allow=site.test", "--", "python", "drop.py").ok()

    logged(stockade, rule="pattern", verdict="flag", path="/dropped")
