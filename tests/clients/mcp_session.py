"""The official MCP client: it starts the server in its arguments, calls it, and prints JSON."""

import asyncio
import json
import os
import sys

from mcp import Client, MCPError, StdioServerParameters


async def main(mode: str, calls: str, program: str, *arguments: str) -> None:
    state = {"STOCKADE_HOME": os.environ["STOCKADE_HOME"]}
    server = StdioServerParameters(command=program, args=list(arguments), env=state)
    async with Client(server, mode=mode) as client:
        tools = [tool.model_dump() for tool in (await client.list_tools()).tools]
        results = []
        for name, values in json.loads(calls):
            try:
                results.append((await client.call_tool(name, values)).content[0].text)
            except MCPError as error:
                results.append(f"refused: {error}")
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(*sys.argv[1:]))
