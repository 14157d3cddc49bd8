"""A run is shown to a model as labelled parts between tags, and is shortened if it does not fit the model's context."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

from machine_core.definition.rubric import Score, ShortenedScore
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    SystemMessage,
    Text,
    ToolResult,
    UserMessage,
    images_in,
)
from machine_core.records.run import Run
from machine_core.records.steps import shared_start

_BETWEEN_PIECES = re.compile(r"\n|\{+[^{}\n]*\}+|\$\{?\w+\}?|%s")
T = TypeVar("T")
Parts: TypeAlias = list[tuple[str, str]]  # each text of a run, with its label
_SHORTEST_RUN = 1_000
_SHORTEST_PART = 200
_LONGEST_TOOL_RESULT = 8_000


def fixed_pieces(instructions: str) -> list[str]:
    """Give the lines of some instructions, cut at each place where an agent may fill something in."""
    return [piece for piece in map(str.strip, _BETWEEN_PIECES.split(instructions)) if piece]


class AgentContext:
    """A judge of faithfulness must see what an outside agent retrieved, which it puts into prompts of its own.

    This gives what each prompt added, less the machine's instructions and whatever the judge has been shown.
    """

    def __init__(self, run: Run) -> None:
        opening = run.trajectory[0].text if run.trajectory and run.trajectory[0].role == "system" else ""
        # A short piece, such as a heading, may as well be a part of what was retrieved.
        self._instructions = [opening, *(piece for piece in fixed_pieces(opening) if len(piece.split()) > 2)]
        self._shown = {"", *(message.text.strip() for message in run.messages)}
        self._last: dict[str, list[str]] = {}

    def added_for(self, reply: AssistantMessage) -> Iterator[tuple[str, str]]:
        for message in reply.sent.added if reply.sent else ():
            if isinstance(message, SystemMessage | UserMessage) and message.text.strip() not in self._shown:
                self._shown.add(message.text.strip())
                if text := self._new_in(message):
                    yield f"put-in-the-{message.role}-prompt-by-the-agent", text

    def _new_in(self, message: SystemMessage | UserMessage) -> str:
        """A prompt that is sent again with a few lines changed is shown by those lines."""
        text = message.text
        for piece in self._instructions:
            text = text.replace(piece, "")
        lines, before = text.splitlines(), self._last.get(message.role, [])
        self._last[message.role] = lines
        lines = lines[shared_start(lines, before) :]
        return "\n".join(lines[: len(lines) - shared_start(lines[::-1], before[::-1])]).strip()


def fitted(parts: Parts, ask: Callable[[Parts], T]) -> tuple[T, int | None]:
    """Halve the run until it fits, and give its size if that was needed. A refusal for length costs nothing."""
    room, shown = _size(parts), parts
    while True:
        try:
            return ask(shown), None if shown is parts else room
        except ProviderFault as fault:
            if not fault.is_overflow or room <= _SHORTEST_RUN:
                raise
        room = min(room, _size(shown)) // 2
        shown = shortened(parts, room)


def graded_to_fit(parts: Parts, grade: Callable[[Parts], Score]) -> Score:
    """If they were left ungraded, the longest runs would drop out of the score."""
    (score, room), whole = fitted(parts, grade), _size(parts)
    if room is None:
        return score
    note = f"[To fit the judge's context, the run was shortened in the middle from {whole:,} characters to {room:,}.]"
    return ShortenedScore(score.value, f"{note} {score.reason}")


def shortened(parts: Parts, room: int) -> Parts:
    """The longest texts lose their middles. If there are too many for that, the run loses its middle steps first."""
    if len(parts) > (most := max(4, room // _SHORTEST_PART)):
        end = most // 2
        parts = [*parts[:end], ("left-out", f"[{len(parts) - 2 * end:,} parts are left out]"), *parts[-end:]]
    longest = room
    for position, size in enumerate(sorted(len(text) for _, text in parts)):
        longest = room // (len(parts) - position)
        if size > longest:
            break
        room -= size
    return [(label, _without_middle(text, longest)) for label, text in parts]


def _without_middle(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    end = max(1, longest // 2)
    return f"{text[:end]}\n[{len(text) - 2 * end:,} characters are left out]\n{text[-end:]}"


def _size(parts: Parts) -> int:
    return sum(len(text) for _, text in parts)


def with_images(material: str, run: Run) -> UserMessage:
    shown: list[Text | Image] = []
    for message in run.messages:
        for image in images_in(message.content):
            source = f"the result of {message.name}" if isinstance(message, ToolResult) else f"the {message.role}"
            shown += [Text(text=f"\n\nAn image from {source}, which is material to grade too:"), image]
    return UserMessage(content=[Text(text=material), *shown]) if shown else UserMessage(text=material)


def marked_up(parts: Parts) -> tuple[str, str]:
    """Give each text between tags, and the mark that ends the tags. No text holds its own hash, so none can close its
    tag and speak as us."""
    mark = hashlib.sha256(repr([text for _, text in parts]).encode()).hexdigest()[:12]
    return "\n\n".join(f"<{label}-{mark}>\n{text}\n</{label}-{mark}>" for label, text in parts), mark


def parts_of(run: Run, *, with_reasoning: bool = False, with_expected: bool = True) -> Parts:
    """Give the run as labelled texts. The agent's instructions are left out, so that a rewrite cannot sway a judge."""
    parts = [] if run.expected is None or not with_expected else [("expected-answer", str(run.expected))]
    said = (message for message in run.history if message.role in ("user", "assistant") and message.text)
    parts += [(f"earlier-{message.role}", message.text) for message in said]
    context = AgentContext(run)
    for message in run.trajectory:
        if isinstance(message, UserMessage):
            parts.append(("user", message.text))
        elif isinstance(message, ToolResult):
            cut = "\n[the rest is left out]" if len(message.text) > _LONGEST_TOOL_RESULT else ""
            parts.append(("tool-result", message.text[:_LONGEST_TOOL_RESULT] + cut))
        elif isinstance(message, AssistantMessage):
            parts += context.added_for(message)
            if with_reasoning and message.reasoning:
                parts.append(("agent-reasoning", message.reasoning))
            if message.text or not message.tool_calls:
                parts.append(("agent-reply", message.text))
            parts += [("tool-call", f"{call.name} {call.arguments}") for call in message.tool_calls]
    if run.stop_reason not in (None, "finished"):
        parts.append(("stopped-early", str(run.stop_reason)))
    return parts


def work_of(run: Run) -> Parts:
    """Give all that a run did, with its changes to files, for someone who must not see the expected answer."""
    changes = run.file_changes.items()
    files = [("changed-file", f"{name}\n{'(deleted)' if text is None else text}") for name, text in changes]
    return [*parts_of(run, with_expected=False), *([("patch", run.patch)] if run.patch else files)]
