"""Streams to a gRPC echo service in lockstep: each message waits for the reply to the last."""

import json
import os
import queue
import sys

import grpc

outbox = queue.SimpleQueue()
with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials()) as channel:
    call = channel.stream_stream("/echo.Echo/Chat")(
        iter(outbox.get, None), metadata=[("authorization", f"Bearer {os.environ['API_KEY']}")]
    )
    replies = []
    for word in (b"one", b"two", b"three"):
        outbox.put(word)
        replies.append(next(call).decode())
    outbox.put(None)
    replies += list(call)
    trailers = dict(call.trailing_metadata())
    print(json.dumps({"replies": replies, "code": call.code().name, "trailers": trailers}))
