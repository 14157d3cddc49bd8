"""An outside agent's whole prompts are rebuilt from the differences that its replies hold."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from machine_core.records.messages import AssistantMessage, Message


def prompts_sent(trajectory: list[Message]) -> dict[int, tuple[list[Message], list[dict[str, Any]]]]:
    """Give the messages and the tools that each reply answered, by its place."""
    prompts: dict[int, tuple[list[Message], list[dict[str, Any]]]] = {}
    for place, reply in enumerate(trajectory):
        if isinstance(reply, AssistantMessage) and (sent := reply.sent):
            before, tools = prompts[place - sent.follows] if sent.follows else ([], [])
            kept = [*before, trajectory[place - sent.follows]][: sent.kept]
            added = [trajectory[place - one] if isinstance(one, int) else one for one in sent.added]
            prompts[place] = kept + added, tools if sent.tools is None else sent.tools
    return prompts


def shared_start(messages: Sequence[object], others: Sequence[object]) -> int:
    """Count the messages that both start with."""
    pairs = zip(messages, others, strict=False)
    return sum(takewhile(bool, (one is other or one == other for one, other in pairs)))
