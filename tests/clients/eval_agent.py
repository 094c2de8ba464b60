"""An agent made of the official clients: it streams from the model, and its tools are MCP's."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

MODEL = os.environ["EVAL_MODEL"]


async def with_openai(turns: list, tools: list[dict], call) -> None:
    import openai

    offered = [{"type": "function", "function": {"name": tool["name"]}} for tool in tools]
    while True:
        completions = openai.OpenAI().chat.completions
        with completions.stream(model=MODEL, messages=turns, tools=offered) as stream:
            calls = stream.get_final_completion().choices[0].message.tool_calls
        if not calls:
            return
        [one] = calls
        function = {"name": one.function.name, "arguments": one.function.arguments}
        asked = {"id": one.id, "type": "function", "function": function}
        result = await call(one.function.name, json.loads(one.function.arguments))
        turns.append({"role": "assistant", "tool_calls": [asked]})
        turns.append({"role": "tool", "tool_call_id": one.id, "content": result})


async def with_anthropic(turns: list, tools: list[dict], call) -> None:
    import anthropic

    offered = [{"name": tool["name"], "input_schema": tool["inputSchema"]} for tool in tools]
    while True:
        messages = anthropic.Anthropic().messages
        with messages.stream(model=MODEL, max_tokens=99, messages=turns, tools=offered) as stream:
            [block] = stream.get_final_message().content
        if block.type != "tool_use":
            return
        asked = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        result = {"type": "tool_result", "tool_use_id": block.id}
        result["content"] = await call(block.name, block.input)
        turns += [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [result]}]


async def main() -> None:
    server = StdioServerParameters(command=os.environ["EVAL_MCP_COMMAND"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = [tool.model_dump(by_alias=True) for tool in (await session.list_tools()).tools]

        async def call(name: str, arguments: dict) -> str:
            return (await session.call_tool(name, arguments)).content[0].text

        converse = with_openai if os.environ["EVAL_API"] == "openai" else with_anthropic
        await converse([{"role": "user", "content": sys.stdin.read()}], tools, call)


asyncio.run(main())
