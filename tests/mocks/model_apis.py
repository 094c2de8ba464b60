"""The OpenAI, Anthropic and Gemini APIs with no model behind them: every reply is scripted.

A streamed reply carries one character in each event, and its tool calls take turns.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from mocks.origin import Reply, Request


@dataclass
class Turn:
    """What the model is scripted to say. `calls` holds the arguments of each tool call."""

    text: str = ""
    calls: list[dict] = field(default_factory=list)
    thinking: str = ""
    signature: str = ""

    @property
    def arguments(self) -> list[str]:
        return [json.dumps(call) for call in self.calls]


class ScriptedApis:
    """An origin's handler. `script` gets each request's JSON."""

    def __init__(self, script: Callable[[dict], Turn] = lambda _: Turn("ok")):
        self.script = script

    def __call__(self, request: Request) -> Reply:
        asked = json.loads(request.body)
        turn = self.script(asked)
        if request.path.endswith(":streamGenerateContent"):
            return _gemini(turn, as_events="alt" in request.query)
        if not asked.get("stream"):
            return Reply.json(_whole(turn, request.path))
        api = {"completions": _chat, "responses": _responses, "messages": _anthropic}
        return Reply.events(api[request.path.rpartition("/")[2]](turn))


def event(data: dict) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def chat_chunk(delta: dict, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    return event(chunk | {"choices": [choice]})


def _interleaved(texts: list[str]) -> Iterator[tuple[int, str]]:
    for characters in zip_longest(*texts):
        yield from ((index, one) for index, one in enumerate(characters) if one)


def _whole(turn: Turn, path: str) -> dict:
    if turn.calls and path.endswith("/responses"):
        return json.loads(list(_responses(turn))[-1].partition(b"data: ")[2])["response"]
    if turn.calls and path.endswith("/messages"):
        calls = [
            {"type": "tool_use", "id": f"toolu_{n}", "name": "run", "input": call}
            for n, call in enumerate(turn.calls)
        ]
        content = [{"type": "text", "text": turn.text}, *calls]
        return {"type": "message", "content": content, "stop_reason": "tool_use"}
    choice = {"index": 0, "message": {"role": "assistant", "content": turn.text}}
    if turn.calls:
        choice["finish_reason"] = "tool_calls"
        choice["message"]["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": {"name": "run", "arguments": text}}
            for n, text in enumerate(turn.arguments)
        ]
    return {"choices": [choice]}


def _chat(turn: Turn) -> Iterator[bytes]:
    yield chat_chunk({"role": "assistant"})
    yield from (chat_chunk({"content": character}) for character in turn.text)
    for index in range(len(turn.calls)):
        call = {"index": index, "id": f"call_{index}", "type": "function"}
        yield chat_chunk({"tool_calls": [call | {"function": {"name": "run", "arguments": ""}}]})
    for index, character in _interleaved(turn.arguments):
        yield chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": character}}]})
    yield chat_chunk({}, "tool_calls" if turn.calls else "stop")
    yield b"data: [DONE]\n\n"


def _responses(turn: Turn) -> Iterator[bytes]:
    def step(kind: str, **fields) -> bytes:
        return event({"type": f"response.{kind}", "sequence_number": 0} | fields)

    part = {"type": "output_text", "text": "", "annotations": []}
    message = {"type": "message", "id": "msg", "role": "assistant", "content": []}
    call = {"type": "function_call", "name": "run", "arguments": ""}
    calls = [call | {"id": f"fc_{n}", "call_id": f"call_{n}"} for n in range(len(turn.calls))]
    response = {"id": "scripted", "object": "response", "model": "m", "output": []}
    at_text = {"output_index": 0, "content_index": 0, "item_id": "msg"}

    yield step("created", response=response)
    for index, item in enumerate([message, *calls]):
        yield step("output_item.added", output_index=index, item=item)
    yield step("content_part.added", part=part, **at_text)
    yield from (step("output_text.delta", delta=one, logprobs=[], **at_text) for one in turn.text)
    yield step("output_text.done", text=turn.text, logprobs=[], **at_text)
    for index, character in _interleaved(turn.arguments):
        at_call = {"output_index": index + 1, "item_id": f"fc_{index}"}
        yield step("function_call_arguments.delta", delta=character, **at_call)
    output = [message | {"content": [part | {"text": turn.text}]}]
    output += [one | {"arguments": text} for one, text in zip(calls, turn.arguments, strict=True)]
    yield step("completed", response=response | {"output": output})


def _anthropic(turn: Turn) -> Iterator[bytes]:
    def deltas(kind: str, key: str, texts) -> list[dict]:
        return [{"type": f"{kind}_delta", key: text} for text in texts]

    blocks = []
    if turn.thinking:
        signed = deltas("thinking", "thinking", turn.thinking)
        signed += deltas("signature", "signature", [turn.signature])
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, signed))
    blocks.append(({"type": "text", "text": ""}, deltas("text", "text", turn.text)))
    for index, arguments in enumerate(turn.arguments):
        call = {"type": "tool_use", "id": f"toolu_{index}", "name": "run", "input": {}}
        blocks.append((call, deltas("input_json", "partial_json", arguments)))

    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "scripted", "type": "message", "role": "assistant", "model": "m"}
    yield event({"type": "message_start", "message": message | {"content": [], "usage": usage}})
    for index, (block, steps) in enumerate(blocks):
        yield event({"type": "content_block_start", "index": index, "content_block": block})
        for delta in steps:
            yield event({"type": "content_block_delta", "index": index, "delta": delta})
        yield event({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use" if turn.calls else "end_turn"}
    yield event({"type": "message_delta", "delta": ending, "usage": usage})
    yield event({"type": "message_stop"})


def _gemini(turn: Turn, as_events: bool) -> Reply:
    parts = [{"text": character} for character in turn.text]
    parts += [{"functionCall": {"name": "run", "args": call}} for call in turn.calls]
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = "STOP"
    chunks = [{"candidates": [candidate]} for candidate in candidates]
    if as_events:
        return Reply.events(map(event, chunks))
    items = [(",\r\n" if n else "[") + json.dumps(one, indent=1) for n, one in enumerate(chunks)]
    return Reply(map(str.encode, [*items, "]"]), headers={"Content-Type": "application/json"})
