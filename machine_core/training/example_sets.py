"""Examples in bulk. They travel and are stored as a case set does, each case's input being one line of chat JSON."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from machine_core.definition.case import Case
from machine_core.errors import MachineError, TooLarge, describe
from machine_core.limits import MAX_CASE_SET_BYTES, MAX_CASES, MIB
from machine_core.training.example import Example

_FORM = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'


def as_cases(examples: Iterable[Example]) -> list[Case]:
    return [Case(id=str(number), input=example.to_json()) for number, example in enumerate(examples, 1)]


def from_cases(cases: Iterable[Case]) -> Iterator[Example]:
    return (_parse(case.input, f"Example {case.id}") for case in cases)


def read_examples(path: Path) -> list[Example]:
    with path.open("rb") as file:
        content = file.read(MAX_CASE_SET_BYTES + 1)
    lines = content.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    if len(content) > MAX_CASE_SET_BYTES or len(lines) > MAX_CASES + 1:
        raise TooLarge(f"{path} is over {MAX_CASE_SET_BYTES // MIB} MiB or {MAX_CASES:,} lines. Train on a part of it.")
    examples = [_parse(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()]
    if not examples:
        raise MachineError(f"{path} is empty. {_FORM}")
    return examples


def _parse(line: str | bytes, place: str) -> Example:
    try:
        example = Example.from_json(line)
    except ValidationError as error:
        raise MachineError(f"{place}: {describe(error)}. {_FORM}") from None
    if not any(example.turns()):
        raise MachineError(f"{place}: it has no reply to learn from. {_FORM}")
    return example
