"""A reply as it arrives: its reasoning, its words, and the tools it calls."""

from rich.console import Console

from machine_api.cli.terminal import Terminal, styled
from machine_api.sessions.session import Progress, RunEvent
from machine_core.providers.model import Delta
from machine_core.running.trajectory import AssistantMessage, Message, ToolResult
from machine_core.text import excerpt

_STYLES = {"reasoning": "dim italic", "text": ""}
_RESULT_LINES = 4


class Speech:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._words = Console(file=terminal.stdout, quiet=terminal.as_json, soft_wrap=True)
        self._writing: str | None = None  # the kind of the words on the unfinished line
        self._held = ""  # white space, which is shown only if words follow it

    def show(self, event: RunEvent | Message) -> None:
        if isinstance(event, Delta) and event.kind != "restart":
            return self._write(event)
        was_writing = self.end_line()
        if isinstance(event, Delta) and was_writing:
            self._say("The reply broke off. Asking again.", "yellow")
        elif isinstance(event, AssistantMessage):
            for call in event.tool_calls:
                self._say(f"→ {excerpt(call.name)} {excerpt(call.arguments, 200)}", "cyan")
        elif isinstance(event, ToolResult):
            self._result(event)
        elif isinstance(event, Progress):
            self._say(f"  {event.text}", "dim")
        return None

    def end_line(self) -> bool:
        """True if one was unfinished."""
        writing, self._writing, self._held = self._writing, None, ""
        if writing:
            self._terminal.line()
        return writing is not None

    def _write(self, delta: Delta) -> None:
        text = delta.text
        if delta.kind != self._writing:
            if not (text := text.lstrip()):
                return
            self.end_line()
            self._writing = delta.kind
        text = self._held + text
        words = text.rstrip()
        self._held = text[len(words) :]
        self._words.print(styled(words, _STYLES[delta.kind]), end="")

    def _result(self, result: ToolResult) -> None:
        lines = result.text.splitlines()
        for line in lines[:_RESULT_LINES]:
            self._say(f"  {excerpt(line, 120)}", "red" if result.is_error else "dim")
        if rest := len(lines[_RESULT_LINES:]):
            self._say(f"  … and {rest:,} more", "dim")

    def _say(self, text: str, style: str) -> None:
        self._terminal.line(styled(text, style))
