"""One side of a diff: a stored suite, or a file of its results, as CI keeps between builds."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from machine_api.service import Service
from machine_core.cases.columns import Columns
from machine_core.cases.decoding import read_bytes, read_text, text_in_pieces
from machine_core.cases.errors import reported
from machine_core.cases.tables import table_cases
from machine_core.cases.typed_formats import parquet_cases
from machine_core.jobs.diff import SuiteOutcome
from machine_core.jobs.report import CaseResult
from machine_core.records.errors import MachineError, describe
from machine_core.records.spreadsheets import as_given
from machine_core.records.text import excerpt


def outcome_of(service: Service, job_or_file: str) -> SuiteOutcome:
    path = Path(job_or_file)
    if not path.suffix:
        return service.experiments.outcome(job_or_file)
    try:
        with reported(path):
            return _read(path)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = excerpt(describe(error))
        raise MachineError(
            f"{path} does not hold results ({cause}). Write it: machine results JOB --out FILE"
        ) from None


def _read(path: Path) -> SuiteOutcome:
    cases: dict[str, CaseResult] = {}
    jobs = set()
    setup: Any = {}
    for row in _rows(path):
        jobs.add(row.get("job"))
        setup = row.get("setup") or {}
        if row["score"] not in (None, ""):
            case = cases.setdefault(row["case"], CaseResult(row["case"], excerpt(row["input"] or "")))
            case.add_trial(float(row["score"]), str(row["passed"]).lower() == "true", _criteria_scores(row))
    if len(jobs) > 1:
        raise MachineError(f"{path} holds several suites. Write one of them: machine results JOB --out FILE")
    return SuiteOutcome.of(cases.values(), str(path), json.loads(setup) if isinstance(setup, str) else setup)


def _criteria_scores(row: dict[str, Any]) -> dict[str, float]:
    """A table has a column for each criterion, which is empty where that criterion does not apply."""
    columns = {name.removeprefix("scores."): value for name, value in row.items() if name.startswith("scores.")}
    return {name: float(value) for name, value in (row.get("scores") or columns).items() if value not in (None, "")}


def _rows(path: Path) -> Iterable[dict[str, Any]]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return (node.value for node in parquet_cases(read_bytes(path)))
    if suffix != ".csv":
        return (json.loads(line) for line in read_text(path).split("\n") if line.strip())
    rows = (node.value for node in table_cases(text_in_pieces(path), Columns(), ",;\t"))
    return (row | {"case": as_given(row["case"])} for row in rows)
