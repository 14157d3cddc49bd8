"""The command line's options for cases, as keywords."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from machine_api.client import CaseChoice
from machine_api.sdk.options import Options
from machine_core.cases.columns import Reading
from machine_core.cases.template import as_text
from machine_core.records.errors import MachineError

Cases = str | os.PathLike[str] | Iterable[Any]


class _CaseOptions(Reading, total=False):
    encoding: str
    ids: Sequence[str]
    where: dict[str, Any]  # a list holds alternatives
    sample: int
    failed_in: str


class SuiteOptions(Options, _CaseOptions, total=False):
    pass


def split(cases: Cases | None, holdout: bool, limit: int | None, given: SuiteOptions) -> tuple[CaseChoice, Options]:
    rest: dict[str, Any] = dict(given)
    own = {name: rest.pop(name) for name in _CaseOptions.__optional_keys__ & rest.keys()}
    if isinstance(own.get("ids"), str) or not isinstance(own.get("where", {}), dict) or own.get("sample", 1) < 1:
        raise MachineError("ids is a list, where is a dict of columns' values, and sample is at least 1.")
    own["where"] = [
        f"{name}={as_text(value)}"
        for name, values in own.get("where", {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]
    file, rows = (Path(cases), None) if isinstance(cases, str | os.PathLike) else (None, cases)
    return CaseChoice(file, holdout, limit, rows=rows, **own), cast(Options, rest)
