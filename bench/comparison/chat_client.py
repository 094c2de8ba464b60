"""Sends chat requests on one connection, and times the first token. It runs as a program.

Each line of input is the last turn of a request, and follows the history in a file.
"""

import http.client
import json
import os
import sys
import time
from pathlib import Path

# Lets the relay of this program's input finish, so that it is not timed.
SETTLE_SECONDS = 0.005


def main(url: str, history_file: str) -> None:
    history = Path(history_file).read_bytes()
    model = http.client.HTTPSConnection(url.removeprefix("https://"))
    key = os.environ.get("MODEL_KEY", "none")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    print("ready", flush=True)
    for turn in sys.stdin:
        body = history + turn.strip().encode() + b"]}"
        time.sleep(SETTLE_SECONDS)
        started = time.perf_counter()
        model.request("POST", "/v1/chat/completions", body, headers)
        reply = model.getresponse()
        first = reply.readline()
        waited = time.perf_counter() - started
        print(json.dumps([waited * 1000, first.decode(), reply.read().decode()]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
