"""What images add to a call."""

from machine_core.models.bodies import Body, blocks_of
from machine_core.models.prompt import Prompt
from machine_core.records.parts import images_in

# Services scale a large image down. These are the most tokens that one is known to become.
_MOST_TOKENS = 16_384
_MOST_TOKENS_ON_4O_MINI = 48_169
_SAMPLE = 64


def most_prompt_tokens(model: str, prompt: Prompt, body: Body) -> int:
    """A token for each byte of the request, except that an image counts as its tokens."""
    each = _MOST_TOKENS_ON_4O_MINI if "gpt-4o-mini" in model else _MOST_TOKENS
    with_parts = [message.content for message in prompt.messages if message.content]
    data = [image.base64 or "" for parts in with_parts for image in images_in(parts)]
    sent = sum(len(one) for one in data if any(one[:_SAMPLE].encode() in block for block in blocks_of(body)))
    return max(0, len(body) - sent) + each * len(data)
