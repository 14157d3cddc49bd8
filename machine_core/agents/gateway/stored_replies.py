"""An outside agent always starts from the top. A request that it repeats gets the reply that was already paid for.

A request counts as repeated if it differs only in the time of day, a random id, or how long a tool took.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from machine_core.records.messages import AssistantMessage, Message, ModelRequest, SideCall, images_in
from machine_core.records.run import Run
from machine_core.records.steps import prompts_sent

_IDS_AND_INSTANTS = (
    r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
    r"(?<![0-9A-Za-z])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}\b",
    r"(?:\d{4}-\d\d-\d\d[T ]|\b)\d\d?:\d\d:\d\d(?:[.,]\d+)?",
    r"\b(?:1[7-9]|2\d)\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",
    r"(?<=/tmp)[a-z0-9_]{8}\b",
)
_DATES = (
    r"\b\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b",
    r"\b\d\d?:\d\d(?: ?[AP]M)?\b",
    r"\b(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b",
    r"\b(?:\d\d? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} +(?:\d\d?,? )?\d\d(?:\d\d)?\b(?!:)",
)
_LONG_NUMBERS_AND_TOKENS = (
    r"\b(?:\d+\.)?\d{6,}\b",
    r"(?<![\w-])(?=[\w-]{0,64}\d)(?=[\w-]{0,64}[a-z])(?=[\w-]{0,64}[A-Z])[\w-]{10,64}(?![\w-])",
)
_DURATIONS = (r"\b\d+\.\d+(?= ?(?:m?s|secs?|seconds)\b)", r'(?<=_seconds":)[\d.e-]+', r'(?<=chunk_id":")\w+')

# Calls made side by side may differ in nothing but a date or a number, so a user's words are held to the most.
_IN_ANY_TEXT = re.compile("|".join(_IDS_AND_INSTANTS))
_IN_INSTRUCTIONS = re.compile("|".join(_IDS_AND_INSTANTS + _DATES + _LONG_NUMBERS_AND_TOKENS))
_CHANGING = {"system": _IN_INSTRUCTIONS, "tool": re.compile("|".join(_IDS_AND_INSTANTS + _DURATIONS))}


def lasting_text(text: str) -> str:
    """Take out of an agent's settings and tools whatever may change in them when it starts again."""
    return _IN_INSTRUCTIONS.sub("", text)


class _Likeness(NamedTuple):
    lasting: int  # This is a hash of all that must be the same.
    changing: list[str]

    @classmethod
    def of(cls, message: Message) -> "_Likeness":
        pattern = _CHANGING.get(message.role, _IN_ANY_TEXT)
        calls = message.tool_calls if isinstance(message, AssistantMessage) else []
        beside = [*(call.name + call.arguments for call in calls), *(one.url for one in images_in(message.content))]
        return cls(hash((message.role, pattern.sub("\0", message.text), *beside)), pattern.findall(message.text))

    @classmethod
    def joined(cls, parts: list["_Likeness"]) -> "_Likeness":
        return cls(hash(tuple(part.lasting for part in parts)), [text for part in parts for text in part.changing])


class StoredReplies:
    def __init__(self, run: Run) -> None:
        self._steps = defaultdict[int, list[tuple[list[str], AssistantMessage]]](list)
        self._side_calls = defaultdict[str, list[SideCall]](list)
        self._known: dict[int, tuple[Message, _Likeness]] = {}
        used = {one.request for one in run.history if isinstance(one, AssistantMessage)}
        for attempt in reversed(run.earlier_attempts):
            self._take_in(attempt, used)
        for call in run.side_calls:
            self._side_calls[call.digest].append(call)
        # What the case or the model said is no passing detail, and a reply that quotes the old one would be stale.
        replies = (reply for stored in self._steps.values() for _, reply in stored)
        said = [run.input, *(text for one in replies for text in (one.text, *(c.arguments for c in one.tool_calls)))]
        self._meant = set(_changing_in(said)) if self._steps else set()

    def _take_in(self, attempt: list[Message], used: set[ModelRequest | None]) -> None:
        for place, (messages, _) in prompts_sent(attempt).items():
            if isinstance(reply := attempt[place], AssistantMessage) and reply.request not in used:
                used.add(reply.request)
                likeness = self._likeness(messages)
                self._steps[likeness.lasting].append((likeness.changing, reply))

    def _likeness(self, messages: list[Message]) -> _Likeness:
        """Successive prompts share most of their messages, and each is read only once."""
        for message in messages:
            if id(message) not in self._known:
                self._known[id(message)] = message, _Likeness.of(message)
        return _Likeness.joined([self._known[id(message)][1] for message in messages])

    def step(self, messages: list[Message], digest: str) -> AssistantMessage | None:
        """Take the reply whose request is most like this one, if any is like enough."""
        if not any(self._steps.values()):
            return None
        asked, distances = self._likeness(messages), {}
        for number, (changing, reply) in enumerate(stored := self._steps[asked.lasting]):
            differing = [
                text for pair in zip(changing, asked.changing, strict=True) if len({*pair}) > 1 for text in pair
            ]
            if _has_settings(reply, digest) and self._meant.isdisjoint(differing):
                distances[number] = len(differing)
        return stored.pop(min(distances, key=distances.__getitem__))[1] if distances else None

    def side_call(self, digest: str) -> SideCall | None:
        return stored.pop(0) if (stored := self._side_calls[digest]) else None


def _changing_in(texts: Iterable[str]) -> Iterable[str]:
    return (found for text in texts for pattern in (_IN_INSTRUCTIONS, _IN_ANY_TEXT) for found in pattern.findall(text))


def _has_settings(reply: AssistantMessage, digest: str) -> bool:
    """A run that release 0.2.0 paused names no model on its requests, and its digests are of something else."""
    assert reply.sent and reply.request
    return reply.sent.digest == digest or reply.request.model is None
