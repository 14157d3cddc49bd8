"""A loopback model that answers after a fixed delay, and costs next to no CPU: python model_server.py PORT SECONDS MOST

Past MOST calls in flight it answers 429. GET /stats gives, and forgets, when each call began and how many it refused.
"""

import asyncio
import json
import re
import sys
import time

VERDICT = json.dumps({"reason": "It is right.", "score": 1, "pass": True})
HEAD = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
USAGE = {"prompt_tokens": 120, "completion_tokens": 30, "total_tokens": 150}


def completion(message: dict[str, object], finish_reason: str = "stop") -> bytes:
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "bench", "choices": [choice], "usage": USAGE}
    return json.dumps(body).encode()


def tool_call(id: str, name: str, arguments: str) -> bytes:
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return completion({"content": None, "tool_calls": [call]}, "tool_calls")


def answer(request: bytes) -> bytes:
    """Each tool's judge gets a passing verdict in the form that it asks for."""
    if asked := re.search(rb"Take (\d+) steps", request[:2000]):
        last = request.rfind(b'"step_')
        step = 1 if last < 0 else int(request[last + 6 : last + 10]) + 1
        if step <= int(asked[1]):
            return tool_call(f"step_{step:04}", "look", json.dumps({"page": step}))
        return completion({"content": "The answer is 42."})
    if b"final_result" in request:
        return tool_call("1", "final_result", VERDICT)
    if b"GRADE: " in request:
        return completion({"content": "It is right.\nGRADE: C"})
    return completion({"content": VERDICT if b"You grade one run" in request else "The answer is 42."})


async def serve(port: int, latency: float, most_in_flight: float) -> None:
    began: list[float] = []
    in_flight = refused = 0

    async def reply_to(request: bytes | None) -> tuple[bytes, bytes]:
        nonlocal in_flight, refused
        if request is None:
            stats, refused = json.dumps({"began": began, "refused": refused}).encode(), 0
            began.clear()
            return b"200 OK", stats
        if in_flight >= most_in_flight:
            refused += 1
            return b"429 Too Many Requests", b'{"error": {"message": "Too many requests at once."}}'
        began.append(time.time())
        in_flight += 1
        await asyncio.sleep(latency)
        in_flight -= 1
        return b"200 OK", answer(request)

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                length = re.search(rb"content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"), re.IGNORECASE)
                status, body = await reply_to(await reader.readexactly(int(length[1])) if length else None)
                writer.write(HEAD % (status, len(body)) + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    await (await asyncio.start_server(talk, "127.0.0.1", port, backlog=4096, limit=2**22)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])))
