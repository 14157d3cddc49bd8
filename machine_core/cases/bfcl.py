"""A row of the Berkeley Function Calling Leaderboard becomes a case. Its answers lie in a file of their own."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from machine_core.cases.decoding import read_text
from machine_core.cases.json_format import json_documents
from machine_core.cases.nodes import CaseFileError, quoted, reported

# An expected answer under this key is graded by the leaderboard's rules. None stands for any call at all.
POSSIBLE_ANSWERS = "bfcl"

_ANSWERS_FOLDER = "possible_answer"
_WITH_ANSWERS = ("simple", "simple_python", "multiple", "parallel", "parallel_multiple")
_WHY_NOT = {
    "java": "its arguments are source code in another language",
    "multi_turn|memory|web_search|exec|rest": "its calls must be carried out by the leaderboard's own code",
}


class BfclRows:
    def __init__(self, path: Path | None) -> None:
        self._file = path and path.parent / _ANSWERS_FOLDER / path.name

    def as_case(self, row: dict[str, Any]) -> dict[str, Any]:
        rest = dict(row)
        category = re.sub(r"_\d.*", "", str(row["id"]))
        if (kind := category.removeprefix("live_")) in ("irrelevance", "relevance"):
            expected: object = [] if kind == "irrelevance" else {POSSIBLE_ANSWERS: None}
        elif kind in _WITH_ANSWERS:
            expected = {POSSIBLE_ANSWERS: self._checked(rest.pop("ground_truth", None), str(row["id"]))}
        else:
            why = next((why for names, why in _WHY_NOT.items() if re.search(names, kind)), "its rules are unknown")
            raise CaseFileError(
                f"BFCL's category {quoted(category)} cannot be graded here, since {why}. Use its single-turn Python "
                "categories: simple_python, multiple, parallel, parallel_multiple, irrelevance and the live ones."
            )
        if len(turns := rest.pop("question")) != 1:
            raise CaseFileError("the question has several turns, and only a single turn can be graded. Remove it.")
        tools = rest.pop("function", [])
        return rest | {"input": turns[0], "tools": tools, "expected": expected, "category": category}

    def _checked(self, own: object, case: str) -> object:
        match answers := self._answers.get(case) if own is None else own:
            case None:
                place = self._file or f"{_ANSWERS_FOLDER}/"
                raise CaseFileError(f"BFCL's answer to {quoted(case)} is not in {place}. Put its answers there.")
            case [_, *_] if all(map(_is_call, answers)):
                return answers
        raise CaseFileError(f'the ground_truth of {quoted(case)} is not of the form [{{"f": {{"x": [1, 2]}}}}].')

    @cached_property
    def _answers(self) -> dict[str, Any]:
        if not (self._file and self._file.is_file()):
            return {}
        with reported(self._file):
            values = [node.value for node in json_documents(read_text(self._file))]
        rows = (row for value in values for row in (value if isinstance(value, list) else [value]))
        return {str(row.get("id")): row.get("ground_truth") for row in rows if isinstance(row, dict)}


def _is_call(call: object) -> bool:
    match [*call.values()] if isinstance(call, dict) else None:
        case [dict(arguments)]:
            return all(isinstance(allowed, list) for allowed in arguments.values())
    return False
