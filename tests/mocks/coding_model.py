"""A provider for real coding agents, with no model behind it: every reply is scripted.

It speaks Anthropic's API and both of OpenAI's, and calls whichever shell tool the agent offers.
"""

import json
from collections.abc import Callable, Iterator

import zstandard

from mocks.model_apis import chat_chunk, event
from mocks.origin import Reply, Request

# Each agent's shell tool, and the argument that holds the command.
SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "exec_command": "cmd",
    "terminal": "command",
    "exec": "command",
    "shell": "command",
}
FINAL_WORDS = "The scripted work is done."
USAGE = {"input_tokens": 1, "output_tokens": 1}

type Call = tuple[str, str, dict] | None


class CodingModel:
    """An origin's handler. `script` gets the tools' results so far, and gives a command or None."""

    def __init__(self, script: Callable[[list[str]], str | None], is_valid: Callable[[str], bool]):
        self._script, self._is_valid = script, is_valid
        self.bodies: list[str] = []
        self.results: list[str] = []

    def __call__(self, request: Request) -> Reply:
        api = request.path.rpartition("/")[2]
        if request.headers["Upgrade"]:
            return Reply(status=426)
        if request.method != "POST" or api not in ("messages", "responses", "completions"):
            return Reply.json({}, 404)
        key = request.headers["x-api-key"] or request.headers["Authorization"] or ""
        if not self._is_valid(key.removeprefix("Bearer ")):
            return Reply.json({"error": {"type": "authentication_error", "message": "no"}}, 401)
        body = request.body
        if request.headers["Content-Encoding"] == "zstd":
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        self.bodies.append(body.decode())
        asked = json.loads(body)
        call = self._next_call(asked)
        if not asked.get("stream"):
            return Reply.json({"messages": _message, "completions": _completion}[api](call, asked))
        events = {"messages": _anthropic, "responses": _responses, "completions": _chat}[api]
        return Reply.events([b"".join(events(call, asked))])

    def _next_call(self, asked: dict) -> Call:
        """Agents also ask for titles and the like, with no tools."""
        offered = [tool.get("function", tool).get("name") for tool in asked.get("tools") or []]
        tool = next((name for name in SHELL_TOOLS if name in offered), None)
        if tool is None:
            return None
        self.results = list(_results(asked.get("messages") or asked["input"]))
        command = self._script(self.results)
        return command and (f"call_{len(self.results)}", tool, {SHELL_TOOLS[tool]: command})


def _results(turns: list[dict]) -> Iterator[str]:
    for turn in turns:
        blocks = turn["content"] if isinstance(turn.get("content"), list) else []
        for part in [turn, *blocks]:
            if part.get("role") == "tool" or part.get("type") == "tool_result":
                yield json.dumps(part["content"])
            elif part.get("type") == "function_call_output":
                yield json.dumps(part["output"])


def _deltas(arguments: dict) -> list[str]:
    """Short enough to cut any placeholder."""
    text = json.dumps(arguments)
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _message(call: Call, asked: dict) -> dict:
    block = {"type": "text", "text": FINAL_WORDS}
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
    return {
        "id": f"msg_{len(asked['messages'])}",
        "type": "message",
        "role": "assistant",
        "model": asked["model"],
        "content": [block],
        "stop_reason": "tool_use" if call else "end_turn",
        "usage": USAGE,
    }


def _anthropic(call: Call, asked: dict) -> Iterator[bytes]:
    message = _message(call, asked)
    empty, deltas = {"text": ""}, [{"type": "text_delta", "text": FINAL_WORDS}]
    if call:
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in _deltas(call[2])]
    opening = message | {"content": [], "stop_reason": None}
    yield event({"type": "message_start", "message": opening})
    block = message["content"][0] | empty
    yield event({"type": "content_block_start", "index": 0, "content_block": block})
    yield from (event({"type": "content_block_delta", "index": 0, "delta": at}) for at in deltas)
    yield event({"type": "content_block_stop", "index": 0})
    ending = {"stop_reason": message["stop_reason"]}
    yield event({"type": "message_delta", "delta": ending, "usage": USAGE})
    yield event({"type": "message_stop"})


def _responses(call: Call, asked: dict) -> Iterator[bytes]:
    name = f"scripted_{len(asked['input'])}"
    text = {"type": "output_text", "text": FINAL_WORDS, "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [text]}
    empty, kind, deltas = {"content": []}, "output_text", [FINAL_WORDS]
    if call:
        item = {"type": "function_call", "call_id": call[0], "name": call[1]}
        item["arguments"] = json.dumps(call[2])
        empty, kind, deltas = {"arguments": ""}, "function_call_arguments", _deltas(call[2])
    item |= {"id": name, "status": "completed"}
    response = {"id": name, "object": "response", "created_at": 0, "model": asked["model"]}
    done = {"status": "completed", "output": [item], "usage": USAGE | {"total_tokens": 2}}
    place = {"output_index": 0, "content_index": 0, "item_id": name}
    steps = [
        ("created", {"response": response | {"output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | empty}),
        *((f"{kind}.delta", place | {"delta": part}) for part in deltas),
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": response | done}),
    ]
    for number, (step, fields) in enumerate(steps):
        yield event({"type": f"response.{step}", "sequence_number": number} | fields)


def _completion(call: Call, asked: dict) -> dict:
    message = {"role": "assistant", "content": FINAL_WORDS}
    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        calls = [{"index": 0, "id": call[0], "type": "function", "function": function}]
        message |= {"content": None, "tool_calls": calls}
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": asked["model"],
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        ],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


def _chat(call: Call, asked: dict) -> Iterator[bytes]:
    [choice] = _completion(call, asked)["choices"]
    yield chat_chunk(choice["message"])
    yield chat_chunk({}, choice["finish_reason"])
    yield b"data: [DONE]\n\n"
