"""This shows a reply as it arrives: its reasoning, its words, and the tools that it calls."""

import re

from rich.cells import cell_len
from rich.console import Console

from machine_api.cli.terminal import Terminal, styled
from machine_api.sessions.session import Progress, RunEvent
from machine_core.models.prompt import Delta
from machine_core.records.messages import AssistantMessage, Message, ToolResult
from machine_core.records.text import excerpt

_LONGEST_HELD_WORD = 20  # a URL, or a script without spaces, must not look like a stall
_GAP_AND_WORD = re.compile(r"(\s*)(\S*)")

_RESULT_LINES = 4


class Flow:
    """Code between fences is left as it is, to be copied. With no `width`, so is everything."""

    def __init__(self, width: int | None) -> None:
        self._width = width
        self._column = 0
        self._in_code = False
        self._held = ""  # white space until a word follows it, and a word until it is whole

    def add(self, piece: str) -> str:
        """Return what can be shown now."""
        *whole, (gap, word) = _GAP_AND_WORD.findall(self._held + piece)[:-1] or [("", "")]
        if len(word) > _LONGEST_HELD_WORD:
            whole, gap, word = [*whole, (gap, word)], "", ""
        self._held = gap + word
        return "".join(self._place(*pair) for pair in whole)

    def finish(self) -> str:
        return self.add(" ")

    def _place(self, gap: str, word: str) -> str:
        self._in_code ^= word.count("```") % 2 == 1
        if "\n" in gap:
            self._column = 0
        length = cell_len(gap.rpartition("\n")[2] + word)
        if self._width and gap and self._column and self._column + length > self._width and not self._in_code:
            gap, self._column, length = "\n", 0, cell_len(word)
        self._column += length
        return gap + word


class Speech:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._words = Console(file=terminal.stdout, quiet=terminal.as_json, soft_wrap=True)
        self._kind: str | None = None  # of the words on the unfinished line
        self._flow = Flow(None)

    def show(self, event: RunEvent | Message) -> None:
        if isinstance(event, Delta) and event.kind != "restart":
            return self._write(event)
        was_writing = self.end_line()
        if isinstance(event, Delta) and was_writing:
            self._say("The reply begins again.", "yellow")
        elif isinstance(event, AssistantMessage):
            if event.request is None and (words := event.text or event.loop_fault):  # a loop's own, never streamed
                self._say(words, "red" if event.loop_fault else "")
            for call in event.tool_calls:
                self._say(f"→ {excerpt(call.name)} {excerpt(call.arguments, 200)}", "cyan")
        elif isinstance(event, ToolResult):
            self._result(event)
        elif isinstance(event, Progress):
            self._say(f"  {event.text}", "dim")
        return None

    def end_line(self) -> bool:
        """Return whether a line was unfinished."""
        if self._kind is None:
            return False
        self._print(self._flow.finish())
        self._terminal.line()
        self._kind = None
        return True

    def _write(self, delta: Delta) -> None:
        text = delta.text
        if delta.kind != self._kind:
            if not (text := text.lstrip()):
                return
            self.end_line()
            self._kind, self._flow = delta.kind, Flow(self._words.width if self._words.is_terminal else None)
        self._print(self._flow.add(text))

    def _print(self, text: str) -> None:
        if text:
            self._words.print(styled(text, "dim italic" if self._kind == "reasoning" else ""), end="")

    def _result(self, result: ToolResult) -> None:
        lines = result.text.splitlines()
        for line in lines[:_RESULT_LINES]:
            self._say(f"  {excerpt(line, 120)}", "red" if result.is_error else "dim")
        if rest := len(lines[_RESULT_LINES:]):
            self._say(f"  … and {rest:,} more", "dim")

    def _say(self, text: str, style: str) -> None:
        self._terminal.line(styled(text, style))
