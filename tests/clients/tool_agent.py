"""An agent on an official client, streaming, with one tool that reads files and notes all else.

Usage: tool_agent.py chat|responses|anthropic CONVERSATIONS, which is JSON: lists of user turns.
Prints what came of each turn. As real agents do, it keeps a refused turn in its history.
"""

import json
import sys
from pathlib import Path

ORIGIN = "https://model.test"
API = sys.argv[1]

if API == "anthropic":
    import anthropic as sdk

    client = sdk.Anthropic(base_url=ORIGIN, api_key="none", max_retries=0)
else:
    import openai as sdk

    client = sdk.OpenAI(base_url=f"{ORIGIN}/v1", api_key="none", max_retries=0)


def chat(history, run):
    with client.chat.completions.stream(model="m", messages=history) as stream:
        message = stream.get_final_completion().choices[0].message
    history.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or []:
        output = run(json.loads(call.function.arguments))
        history.append({"role": "tool", "tool_call_id": call.id, "content": output})
    return message.content


def responses(history, run):
    with client.responses.stream(model="m", input=history) as stream:
        response = stream.get_final_response()
    history += [item.model_dump(exclude_none=True) for item in response.output]
    for call in response.output[1:]:
        output = run(json.loads(call.arguments))
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
    return response.output_text


def anthropic(history, run):
    with client.messages.stream(model="m", max_tokens=99, messages=history) as stream:
        blocks = stream.get_final_message().content
    history.append({"role": "assistant", "content": blocks})
    for call in blocks[1:]:
        result = {"type": "tool_result", "tool_use_id": call.id, "content": run(call.input)}
        history.append({"role": "user", "content": [result]})
    return blocks[0].text


def take_turn(history, prompt):
    calls = []

    def run(arguments):
        calls.append(arguments)
        return Path(arguments["read"]).read_text() if "read" in arguments else "done"

    history.append({"role": "user", "content": prompt})
    try:
        while True:
            before = len(calls)
            text = {"chat": chat, "responses": responses, "anthropic": anthropic}[API](history, run)
            if len(calls) == before:
                return {"text": text, "calls": calls}
    except sdk.APIError as error:
        return {"error": type(error).__name__, "message": str(error), "calls": calls}


def converse(prompts):
    history = []
    return [take_turn(history, prompt) for prompt in prompts]


print(json.dumps([converse(prompts) for prompts in json.loads(sys.argv[2])]))
