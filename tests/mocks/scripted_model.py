"""A chat completions endpoint with no model behind it: every reply is scripted."""

import json

from mocks.origin import Reply, Request


class ScriptedModel:
    """An origin's handler. It demands `key`, and asks for the next of `commands` on each turn."""

    def __init__(self, key: str, commands: list[str]):
        self._key, self._commands = key, commands
        # What the agent reported back, one entry for each command that it has run.
        self.observations: list[str] = []

    def __call__(self, request: Request) -> Reply:
        if request.headers["Authorization"] != f"Bearer {self._key}":
            error = {"message": "Incorrect API key provided", "code": "invalid_api_key"}
            return Reply.json({"error": error}, 401)
        chat = json.loads(request.body)
        self.observations = [m["content"] for m in chat["messages"] if m["role"] == "tool"]
        turn = len(self.observations)
        function = {"name": "bash", "arguments": json.dumps({"command": self._commands[turn]})}
        message = {
            "role": "assistant",
            "content": f"Scripted step {turn + 1}.",
            "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}],
        }
        return Reply.json(
            {
                "id": f"scripted-{turn}",
                "object": "chat.completion",
                "created": 0,
                "model": chat["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            }
        )
