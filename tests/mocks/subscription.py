"""A subscription's token endpoint, whose refresh tokens work once."""

import json
import threading
import time

from harness import new_key
from mocks.origin import Reply, Request

ACCOUNT = "account-of-the-tester"
TOKEN_HOSTS = {"claude": "platform.claude.com", "chatgpt": "auth.openai.com"}


class Subscription:
    """Serves the endpoint under its real name, which here resolves to the mock."""

    def __init__(self, internet, service: str):
        self.service = service
        self.issued: list[str] = []
        self.refreshes = 0
        # Cleared to make a refresh wait.
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.origin = internet.origin(TOKEN_HOSTS[service])
        self.origin.handler = self._refresh
        self.issue()

    def issue(self) -> None:
        self.access, self.refresh = new_key(), new_key()
        self.issued += [self.access, self.refresh]

    def file(self, seconds_left: int = 0) -> str:
        """The login as the provider's own program stores it."""
        if self.service == "chatgpt":
            tokens = {"access_token": self.access, "refresh_token": self.refresh}
            return json.dumps({"tokens": tokens | {"account_id": ACCOUNT}})
        tokens = {"accessToken": self.access, "refreshToken": self.refresh}
        expires = int(time.time() + seconds_left) * 1000
        return json.dumps({"claudeAiOauth": tokens | {"expiresAt": expires}})

    def store(self, stockade, seconds_left: int = 0) -> None:
        file = stockade.write(stockade.folder / "login.json", self.file(seconds_left))
        stockade.cli("secret", "login", self.service, "--from", file).ok()
        file.unlink()

    def _refresh(self, request: Request) -> Reply:
        asked = json.loads(request.body)
        if (asked["grant_type"], asked["refresh_token"]) != ("refresh_token", self.refresh):
            return Reply.json({"error": "invalid_grant"}, 400)
        self.issue()
        self.refreshes += 1
        self.may_answer.wait(60)
        tokens = {"access_token": self.access, "refresh_token": self.refresh}
        return Reply.json(tokens | {"expires_in": 3600})
