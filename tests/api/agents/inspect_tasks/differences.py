"""These are the only ways in which our requests may differ from those of `inspect eval`.

1. A request with no output cap gets one.
2. The gateway answers Anthropic's free `count_tokens` itself. Inspect asks it how long a reply's thinking was.
"""

import json
from collections import Counter

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_FEATURES = ("anthropic-beta", "anthropic-version", "openai-beta")


def is_token_count(request):
    return request.path.endswith("/count_tokens")


def is_probe(body):
    """Inspect makes this call to learn whether an OpenAI account may ask for summaries of reasoning."""
    return body.get("input") == "Please say 'hello, world'"


def _whole(request, without=()):
    body = {name: value for name, value in request.body.items() if name not in without}
    features = {name: request.headers.get(name) for name in _FEATURES}
    return json.dumps({"path": request.path, "headers": features, "body": body}, sort_keys=True)


def unmatched(theirs, ours):
    """Count the requests that only Inspect sent, and those that only we sent, apart from the differences above."""
    wanted = Counter(_whole(request) for request in theirs if not is_token_count(request))
    # A cap that the task set must arrive as it is, so ours is left out only where that gives a request of Inspect's.
    sent = Counter(bare if (bare := _whole(request, CAPS)) in wanted else _whole(request) for request in ours)
    return wanted - sent, sent - wanted
