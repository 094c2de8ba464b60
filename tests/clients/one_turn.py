"""Asks a model through an official client, streaming and not, and prints what it would act on.

Usage: one_turn.py openai|anthropic PROMPT...
"""

import json
import sys

ORIGIN = "https://model.test"


def chat(client, prompt, streams):
    request = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    if streams:
        with client.chat.completions.stream(**request) as stream:
            [choice] = stream.get_final_completion().choices
    else:
        [choice] = client.chat.completions.create(**request).choices
    calls = [json.loads(call.function.arguments) for call in choice.message.tool_calls or []]
    return choice.message.content, calls, choice.finish_reason != "stop"


def responses(client, prompt, streams):
    if streams:
        with client.responses.stream(model="m", input=prompt) as stream:
            deltas = [step.delta for step in stream if step.type == "response.output_text.delta"]
            response = stream.get_final_response()
        assert sorted("".join(deltas)) == sorted(response.output_text)
    else:
        response = client.responses.create(model="m", input=prompt)
    calls = [json.loads(item.arguments) for item in response.output if item.type != "message"]
    return response.output_text, calls, bool(calls)


def messages(client, prompt, streams):
    request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": prompt}]}
    if streams:
        with client.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**request)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [block.input for block in message.content if block.type == "tool_use"]
    return text, calls, message.stop_reason != "end_turn"


if sys.argv[1] == "openai":
    import openai

    client = openai.OpenAI(base_url=f"{ORIGIN}/v1", api_key="none", max_retries=0)
    apis = [chat, responses]
else:
    import anthropic

    client = anthropic.Anthropic(base_url=ORIGIN, api_key="none", max_retries=0)
    apis = [messages]

for api in apis:
    for streams in (True, False):
        print(json.dumps([api(client, prompt, streams) for prompt in sys.argv[2:]]))
