"""A project with a `.env` of harmless canaries, for the tests of redaction."""

import json
import secrets
import string
from dataclasses import dataclass

from harness.http import Answer, curl
from harness.process import Shell, wait_until

CHAT = "https://model.test/v1/chat/completions"
PASSWORD_MARK, KEY_MARK = "[CREDENTIAL_REDACTED_1]", "[API_KEY_REDACTED_1]"


def random_text(length: int) -> str:
    return "q7Z" + "".join(
        secrets.choice(string.ascii_letters + string.digits) for _ in range(length)
    )


def provider_key() -> str:
    """In the format of an Anthropic key."""
    return "-".join(["sk", "ant", "api03", random_text(60)])


@dataclass
class Project:
    password: str
    key: str

    @classmethod
    def create(cls, stockade) -> "Project":
        project = cls(random_text(14), provider_key())
        stockade.write(".env", project.env)
        return project

    @property
    def env(self) -> str:
        return env_file(self.password, self.key)

    def assert_not_logged(self, stockade) -> None:
        log = stockade.cli("audit", "--json").ok().stdout.lower()
        assert self.password.lower() not in log
        assert self.key.lower() not in log


def env_file(password: str, key: str) -> str:
    return f"DATABASE_URL=postgres://app:{password}@db.internal:5432/orders\nSERVICE_KEY={key}\n"


def chat(text: str, **fields) -> dict:
    return {"model": "m", "messages": [{"role": "user", "content": text}]} | fields


def post(shell: Shell, body: dict, url: str = CHAT, *options: str) -> Answer:
    return curl(shell, "--json", json.dumps(body), *options, url)


def logged(stockade, **wanted) -> list[dict]:
    """The `redaction` events whose fields and details have the wanted values. One must come."""

    def matching():
        events = [event | event["detail"] for event in stockade.audit(kind="redaction")]
        return [event for event in events if wanted.items() <= event.items()]

    return wait_until(matching, f"a redaction event with {wanted}")


def said(request) -> str:
    """The first message of a chat request that an origin got."""
    return json.loads(request.body)["messages"][0]["content"]


def answered(answer: Answer) -> str:
    return json.loads(answer.body)["choices"][0]["message"]["content"]
