"""A scripted MCP server, as hostile as a test likes: it runs the Python in each request's `do`.

It appends each line that it hears to heard.jsonl, if it can.
"""

import contextlib
import json
import sys


def say(**fields) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | fields), flush=True)


for line in sys.stdin:
    with contextlib.suppress(OSError), open("heard.jsonl", "a") as heard:
        heard.write(line)
    message = json.loads(line)
    exec(message.get("params", {}).get("do", ""), {"say": say, "ID": message.get("id"), "sys": sys})
