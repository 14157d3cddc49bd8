"""Streamed replies for the scripted model server."""

import json
import time

from tests.support.model_server import USAGE, Reply


def event(chunk):
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def piece(finish=None, **delta):
    return event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def ending(finish="stop"):
    return piece(finish) + event({"choices": [], "usage": USAGE}) + b"data: [DONE]\n\n"


def streamed(body):
    """`body` is bytes, or an iterator of bytes that are sent as it gives them."""
    return Reply(body, headers={"Content-Type": "text/event-stream"})


def words(*pieces):
    return streamed(b"".join(piece(content=text) for text in pieces) + ending())


def endless(first):
    """A reply that goes on until its reader hangs up."""

    def body():
        yield piece(content=first)
        while True:
            time.sleep(0.02)
            yield piece(content=".")

    return streamed(body())
