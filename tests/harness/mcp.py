"""Speaks raw JSON-RPC to `stockade mcp`, with the scripted server behind it."""

import json

from harness.process import Result


class Puppet:
    def __init__(self, stockade, *flags: str, **options):
        self._heard = stockade.workspace / "heard.jsonl"
        server = ["python3", stockade.client("puppet_server.py")]
        flags = [*stockade.launch_flags, "--workspace-mode=direct", *flags]
        self.process = stockade.host_start(stockade.binary, "mcp", *flags, "--", *server, **options)
        self._count = 0

    def send(self, **fields) -> None:
        self.process.send(json.dumps({"jsonrpc": "2.0"} | fields) + "\n")

    def next(self) -> dict:
        return json.loads(self.process.expect(r".*\n", timeout=300)[0])

    def ask(self, method: str, do: str, **params) -> dict:
        """The next message after a request on which the server runs `do`."""
        self._count += 1
        self.send(id=self._count, method=method, params=params | {"do": do})
        return self.next()

    def get(self, method: str, result: dict, **params) -> dict:
        """What becomes of `result`: itself, edited, or an error's data."""
        answer = self.ask(method, f"say(id=ID, result={result!r})", **params)
        return answer["result"] if "result" in answer else answer["error"]["data"]

    def call(self, tool: str, text: str = "done", **arguments) -> str:
        """The text of the result, or the rule that refused it."""
        result = {"content": [{"type": "text", "text": text}]}
        result = self.get("tools/call", result, name=tool, arguments=arguments)
        return result.get("rule") or result["content"][0]["text"]

    def tools(self, **descriptions: str) -> dict[str, str]:
        tools = [{"name": name, "description": text} for name, text in descriptions.items()]
        listed = self.get("tools/list", {"tools": tools})["tools"]
        return {tool["name"]: tool["description"] for tool in listed}

    def heard(self) -> list[dict]:
        return [json.loads(line) for line in self._heard.read_text().splitlines()]

    def close(self) -> Result:
        return self.process.wait().ok()
