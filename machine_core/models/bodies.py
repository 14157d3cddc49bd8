"""A request's body bounds the tokens that its prompt can come to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from machine_core.models.prompt import Prompt
from machine_core.records.messages import images_in

# Services scale a large image down. These are the most tokens that one is known to become.
_MOST_TOKENS = 16_384
_MOST_TOKENS_ON_4O_MINI = 48_169
_SAMPLE = 64


@dataclass(frozen=True)
class Blocks:
    """This is a long body, most of whose blocks are those of the same run's last request. `bytes()` joins them."""

    blocks: tuple[bytes, ...]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.blocks)

    def __bytes__(self) -> bytes:
        return b"".join(self.blocks)


Body: TypeAlias = bytes | Blocks


def blocks_of(body: Body) -> tuple[bytes, ...]:
    return body.blocks if isinstance(body, Blocks) else (body,)


def most_prompt_tokens(model: str, prompt: Prompt, body: Body) -> int:
    """Count a token for each byte of the request, except that an image counts as its tokens."""
    each = _MOST_TOKENS_ON_4O_MINI if "gpt-4o-mini" in model else _MOST_TOKENS
    with_parts = [message.content for message in prompt.messages if message.content]
    data = [image.base64 or "" for parts in with_parts for image in images_in(parts)]
    sent = sum(len(one) for one in data if any(one[:_SAMPLE].encode() in block for block in blocks_of(body)))
    earlier = prompt.written.earlier_tokens if prompt.written else 0
    return max(0, len(body) - sent) + each * len(data) + earlier
