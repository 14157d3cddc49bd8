"""Ids for cases that come without one."""

import hashlib
import json
from collections import defaultdict
from itertools import count

from machine_core.cases.fields import Fields


def fill_ids(cases: list[Fields]) -> None:
    """Derive each missing id from the case's content. Cases that would share one get -2, -3 and so on."""
    taken = {case["id"] for case in cases if "id" in case}
    by_stem: defaultdict[str, list[Fields]] = defaultdict(list)
    for case in cases:
        if "id" not in case:
            by_stem[_stem(case)].append(case)
    for stem, twins in by_stem.items():
        if len(twins) == 1 and stem not in taken:
            twins[0]["id"] = stem
            continue
        candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        free = (candidate for candidate in candidates if candidate not in taken)
        for case in sorted(twins, key=_whole_content):
            case["id"] = next(free)


def _stem(case: Fields) -> str:
    # Stored runs refer to these ids, so the recipe must never change. The letter keeps a spreadsheet from
    # reading one as a number.
    content = "\0".join((_as_cell(case["input"]), _as_cell(case.get("expected")), _as_cell(case.get("files") or None)))
    return "c" + hashlib.sha256(content.encode()).hexdigest()[:10]


def _whole_content(case: Fields) -> list[tuple[str, str]]:
    """An order for twins that owes nothing to their order in the file."""
    metadata = sorted((key, _as_cell(value)) for key, value in case.get("metadata", {}).items())
    return metadata + sorted((field, repr(value)) for field, value in case.items() if field != "metadata")


def _as_cell(value: object) -> str:
    """A value as a table would give it back, so that 18 in JSON and 18 in CSV make the same id."""
    if isinstance(value, str):
        return value.strip().replace("\r\n", "\n")
    return "" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)
