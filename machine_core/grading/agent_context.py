"""A judge of faithfulness must see what an outside agent retrieved, which it puts into prompts of its own."""

import re
from collections.abc import Iterator

from machine_core.records.messages import AssistantMessage, SystemMessage, UserMessage
from machine_core.records.run import Run
from machine_core.records.steps import shared_start

_BETWEEN_PIECES = re.compile(r"\n|\{+[^{}\n]*\}+|\$\{?\w+\}?|%s")


def fixed_pieces(instructions: str) -> list[str]:
    """Give the lines of some instructions, cut at each place where an agent may fill something in."""
    return [piece for piece in map(str.strip, _BETWEEN_PIECES.split(instructions)) if piece]


class AgentContext:
    """This gives what each prompt added, less the machine's instructions and whatever the judge has been shown."""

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
