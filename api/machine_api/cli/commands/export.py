"""export."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Option

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.improve import train
from machine_core.models.rendering.example import Example
from machine_core.records.errors import MachineError
from machine_core.records.ids import new_id
from machine_core.records.text import plural

Source = Annotated[str | None, Option("--from", help="Take this ancestor's good runs instead of its own.")]


def export(
    shell: Shell,
    name: str,
    out: Annotated[Path | None, Option(help="The file to write. By default, stdout.")] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The lowest score to take.")] = 1,
    best: Annotated[bool, Option("--best", help="Only the best run of each case.")] = False,
    since: Annotated[str | None, Option(help="Only runs younger than this, such as 7d.")] = None,
    tree: Annotated[bool, Option("--tree", help="Its descendants' too.")] = False,
    source: Source = None,
    per_turn: Annotated[bool, Option("--per-turn", help="One example for each reply, ending with it.")] = False,
) -> None:
    """Chat JSON Lines, newest first, under the machine's present instructions. Runs on held-out cases, echo runs, and
    runs whose last mark is bad or a correction are never written. One marked good is written whatever its score."""
    if shell.as_json and out is None:
        raise MachineError("With --json, stdout holds the summary. Give --out FILE for the examples.")
    oldest = formats.parse_since(since)
    names = shell.workspace.family(name) if tree else [name]
    by_machine = [
        train.examples(shell.client, member, source=source, min_score=min_score, since=oldest, best=best)
        for member in names
    ]
    examples: Iterable[Example] = chain.from_iterable(by_machine)
    if per_turn:
        examples = (turn for example in examples for turn in example.turns())

    count = _write_file(examples, out) if out else _write(examples, shell.terminal.raw)
    if count:
        shell.terminal.note(f"Wrote {plural(count, 'example')}{f' to {out}' if out else ''}.")
    else:
        shell.terminal.note(f"No run qualifies. Make some with `machine suite {source or name}`, or lower --min-score.")
    shell.terminal.document({"examples": count, "out": str(out)})


def _write(examples: Iterable[Example], write: Callable[[str], object]) -> int:
    count = 0
    for example in examples:
        write(example.to_json() + "\n")
        count += 1
    return count


def _write_file(examples: Iterable[Example], out: Path) -> int:
    """An earlier file is replaced only by a whole new one."""
    if out.is_dir() or not out.parent.is_dir():
        raise MachineError(f"Cannot write {out}. Give --out a file's name, in a folder that exists.")
    in_place = out.exists() and not out.is_file()  # a pipe or a device
    target = out if in_place else out.resolve()
    draft = target if in_place else target.with_name(f".export-{new_id()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            count = _write(examples, file.write)
        if not in_place:
            draft.replace(target)
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)
    return count
