"""All that the command line prints goes through here, so that nobody's text is taken for markup or an escape code."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, TextIO

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from machine_core.records.text import printable

_WIDTH_IN_A_PIPE = 200

Cell = str | Text


@dataclass(frozen=True)
class Shown:
    document: dict[str, Any] = field(default_factory=dict)  # joins the job's own fields under --json
    refused: bool = False  # finished, but below a threshold or refused by the gate
    complete: bool = False  # even if trials errored on the way, since the result rests on none of them


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


def _console(file: TextIO, *, quiet: bool = False) -> Console:
    width = None if file.isatty() else _WIDTH_IN_A_PIPE
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False, quiet=quiet)


def _as_json(content: Any) -> str:
    return json.dumps(to_jsonable_python(content), indent=2)


class Terminal:
    """With `as_json`, stdout gets one document and nothing else."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json = as_json
        self.stdout = sys.stdout
        self._out = _console(sys.stdout, quiet=as_json)
        self.err = _console(sys.stderr)

    def line(self, *parts: Cell) -> None:
        self._out.print(Text.assemble(*map(_text, parts)), soft_wrap=True)

    def heading(self, text: str) -> None:
        self.line()
        self.line(styled(text, "bold"))

    def note(self, text: str, style: str = "dim") -> None:
        """Print on stderr what is about the command, and is no part of its result."""
        self.err.print(styled(text, style), soft_wrap=True)

    def ask(self, question: str) -> bool:
        """Anything but a yes is a no, and so is having no terminal to ask at."""
        if not sys.stdin.isatty():
            return False
        self.note(f"{question} [y/N]", "bold")
        with suppress(EOFError):
            return input().strip().lower() in ("y", "yes")
        return False

    def show(self, renderable: RenderableType) -> None:
        self._out.print(renderable)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """A column named `>x` is set to the right. One named `~x` gives way when the terminal is narrow."""
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, header_style="dim")
        for column in columns:
            justify: Any = "right" if column.startswith(">") else "left"
            table.add_column(styled(column.lstrip(">~")), justify=justify, no_wrap=not column.startswith("~"))
        for row in rows:
            table.add_row(*map(_text, row))
        self.show(table)

    def facts(self, facts: Iterable[tuple[str, Cell | None]]) -> None:
        known = [(label, value) for label, value in facts if value]
        width = max((len(label) for label, _ in known), default=0) + 2
        for label, value in known:
            self.line(styled(label.ljust(width), "dim"), value)

    def document(self, content: Any) -> None:
        """An iterator under `cases` is written last, and one case at a time."""
        if not self.as_json:
            return
        if not (isinstance(content, dict) and isinstance(cases := content.get("cases"), Iterator)):
            self.raw(_as_json(content) + "\n")
            return
        others = {name: value for name, value in content.items() if name != "cases"}
        self.stdout.write(_as_json(others).removesuffix("\n}") + ',\n  "cases": [')
        for number, case in enumerate(cases):
            self.stdout.write(("," if number else "") + "\n" + indent(_as_json(case), "    "))
        self.raw("\n  ]\n}\n")

    def raw(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
