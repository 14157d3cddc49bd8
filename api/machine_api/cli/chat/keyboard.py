"""What the person types: with line editing at a terminal, and a message to a line from a pipe."""

import sys
import termios

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import CompleteStyle

from machine_core.records.text import printable


class Keyboard:
    def __init__(self, commands: dict[str, str]) -> None:
        self.is_person = sys.stdin.isatty()
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        slashed = {f"/{name}": summary for name, summary in commands.items()}
        completer = WordCompleter([*slashed], meta_dict=slashed, sentence=True)
        self._prompt: PromptSession[str] | None = None
        if self.is_person:
            self._prompt = PromptSession(
                [("bold ansicyan", "> ")],
                completer=completer,
                complete_while_typing=False,
                reserve_space_for_menu=0,
                complete_style=CompleteStyle.READLINE_LIKE,
                key_bindings=keys,
            )

    def read(self) -> str:
        """Raise EOFError when there is no more."""
        if self._prompt:
            return self._prompt.prompt()
        if line := sys.stdin.buffer.readline():
            return line.decode(errors="replace").rstrip("\r\n")
        raise EOFError

    def confirm(self, question: str) -> bool:
        """Only a typed yes counts, and nothing that was typed before the question stood there."""
        if not self.is_person:
            return False
        preamble, _, last_line = printable(question).rpartition("\n")
        if preamble:  # a prompt cannot be taller than the screen
            print(preamble, file=sys.stderr, flush=True)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        asking: PromptSession[str] = PromptSession(f"{last_line} [y/N] ")
        clear_typeahead(asking.input)
        try:
            return asking.prompt().strip().lower() in ("y", "yes")
        except EOFError:
            return False
