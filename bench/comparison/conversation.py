"""A coding agent's chat request: a long history of tool calls, and one result that is new."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from comparison.routes import DOT_ENV, SECRETS

SOURCES = Path(__file__).resolve().parents[2] / "crates"
RESULT_BYTES = 4000
TOOL = {
    "name": "read_file",
    "description": "Returns a part of a file in the project.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}


def results() -> Iterator[str]:
    """Pieces of real source code, no two the same. One in three has a line with a secret."""
    folders = ("policy", "store", "sandbox", "runtime", "server")
    files = (file for name in folders for file in sorted((SOURCES / name).rglob("*.rs")))
    code = "".join(file.read_text() for file in files)
    settings = itertools.cycle(f"{name}={value}" for name, value in SECRETS.items())
    for number in itertools.count():
        start = number * RESULT_BYTES % (len(code) - RESULT_BYTES)
        setting = "nothing" if number % 3 else next(settings)
        yield f"{code[start : start + RESULT_BYTES]}\n// run {number} used {setting}\n"


def turn(number: int, result: str) -> str:
    """The JSON of a call and its result, to follow other messages."""
    function = {"name": TOOL["name"], "arguments": json.dumps({"path": f"src/part_{number}.rs"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    messages = [
        {"role": "assistant", "content": "I will read the next part.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]
    return "".join(f", {json.dumps(message)}" for message in messages)


def history(size: int, texts: Iterator[str]) -> str:
    """The start of a request. One more turn and `]}` end it, at about `size` bytes."""
    messages = [
        {"role": "system", "content": "You are a careful programmer. Work in small steps."},
        {"role": "user", "content": "The orders page is slow. Find out why."},
    ]
    tools = [{"type": "function", "function": TOOL}]
    request = {"model": "scripted", "stream": True, "tools": tools, "messages": messages}
    text = json.dumps(request).removesuffix("]}") + turn(0, DOT_ENV)
    for number in itertools.count(1):
        if len(text) + RESULT_BYTES >= size:
            break
        text += turn(number, next(texts))
    return text
