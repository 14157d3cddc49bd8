"""Examples in bulk. They travel and are stored as a case set does, each case's input being one line of chat JSON."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from machine_core.cases.decoding import read_text
from machine_core.cases.errors import reported
from machine_core.cases.json_format import json_documents
from machine_core.cases.nodes import Node, checked_json
from machine_core.models.rendering.example import Example
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, TooLarge, describe
from machine_core.records.limits import MAX_CASES

_FORM = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'


def as_cases(examples: Iterable[Example]) -> list[Case]:
    return [Case(id=str(number), input=example.to_json()) for number, example in enumerate(examples, 1)]


def from_cases(cases: Iterable[Case]) -> Iterator[Example]:
    return (_parse(case.input, f"Example {case.id}") for case in cases)


def read_examples(path: Path) -> list[Example]:
    """Read JSON Lines, or one JSON list."""
    text = read_text(path)
    with reported(path):
        nodes = islice(_unlisted(json_documents(text)), MAX_CASES + 1)
        lines = [(checked_json(node.value, node.line).decode(), node.line) for node in nodes]
    if len(lines) > MAX_CASES:
        raise TooLarge(f"{path} holds more than {MAX_CASES:,} examples. Train on a part of it.")
    examples = [_parse(example, f"{path}, line {line}") for example, line in lines]
    if not examples:
        raise MachineError(f"{path} is empty. {_FORM}")
    return examples


def _unlisted(documents: Iterable[Node]) -> Iterator[Node]:
    for document in documents:
        yield from document.parts() if isinstance(document.value, list) else [document]


def _parse(line: str, place: str) -> Example:
    try:
        example = Example.from_json(line)
    except ValidationError as error:
        raise MachineError(f"{place}: {describe(error)}. {_FORM}") from None
    if not any(example.turns()):
        raise MachineError(f"{place}: it has no reply to learn from. {_FORM}")
    return example
