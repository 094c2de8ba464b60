"""Sends a file to a model through an official client, streaming, and answers its tool calls.

Usage: model_turns.py chat|responses|anthropic FILE. Prints what it got in the first turn, as JSON.
"""

import json
import sys
from pathlib import Path

ORIGIN = "https://model.test"


def chat(prompt):
    import openai

    client = openai.OpenAI(base_url=f"{ORIGIN}/v1", max_retries=0)

    def turn(messages):
        with client.chat.completions.stream(model="m", messages=messages) as stream:
            return stream.get_final_completion().choices[0].message

    history = [{"role": "user", "content": prompt}]
    message = turn(history)
    calls = message.tool_calls or []
    results = [{"role": "tool", "tool_call_id": call.id, "content": "done"} for call in calls]
    turn([*history, message.model_dump(exclude_none=True), *results])
    return message.content, [json.loads(call.function.arguments) for call in calls]


def responses(prompt):
    import openai

    client = openai.OpenAI(base_url=f"{ORIGIN}/v1", max_retries=0)
    history, streamed = [{"role": "user", "content": prompt}], {}
    with client.responses.stream(model="m", input=history) as stream:
        for step in stream:
            if step.type.endswith(".delta"):
                streamed[step.output_index] = streamed.get(step.output_index, "") + step.delta
        response = stream.get_final_response()
    text, *arguments = streamed.values()
    assert [text, *arguments] == [response.output_text, *(c.arguments for c in response.output[1:])]
    history += [item.model_dump(exclude_none=True) for item in response.output]
    list(client.responses.create(model="m", input=history, stream=True))
    return text, list(map(json.loads, arguments))


def messages(prompt):
    import anthropic

    client = anthropic.Anthropic(base_url=ORIGIN, max_retries=0)

    def turn(history):
        with client.messages.stream(model="m", max_tokens=99, messages=history) as stream:
            return stream.get_final_message().content

    history = [{"role": "user", "content": prompt}]
    blocks = turn(history)
    calls = [block for block in blocks if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "done"} for call in calls]
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    turn(history)
    return "".join(b.text for b in blocks if b.type == "text"), [call.input for call in calls]


converse = {"chat": chat, "responses": responses, "anthropic": messages}[sys.argv[1]]
try:
    text, calls = converse(Path(sys.argv[2]).read_text())
    print(json.dumps({"text": text, "calls": calls}))
except Exception as error:
    if not hasattr(error, "status_code"):
        raise
    print(json.dumps({"error": type(error).__name__, "body": error.body}))
