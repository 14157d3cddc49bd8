"""One side of a diff: a stored suite, or a file of its results, as CI keeps between builds."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from machine_api.service import Service
from machine_core.cases.decoding import read_bytes, read_text
from machine_core.cases.errors import reported
from machine_core.cases.typed_formats import parquet_cases
from machine_core.jobs.diff import CaseOutcome, SuiteOutcome
from machine_core.records.errors import MachineError, describe
from machine_core.records.limits import MAX_CASE_SET_BYTES
from machine_core.records.spreadsheets import as_given
from machine_core.records.text import excerpt


def outcome_of(service: Service, job_or_file: str) -> SuiteOutcome:
    path = Path(job_or_file)
    if not path.suffix:
        return service.experiments.outcome(job_or_file)
    try:
        with reported(path):
            return _read(path)
    except (KeyError, ValueError, TypeError, AttributeError, csv.Error) as error:
        cause = excerpt(describe(error))
        raise MachineError(
            f"{path} does not hold results ({cause}). Write it: machine results JOB --out FILE"
        ) from None


def _read(path: Path) -> SuiteOutcome:
    trials, jobs, inputs = defaultdict[str, list[tuple[float, bool]]](list), set(), {}
    setup: Any = {}
    for row in _rows(path):
        jobs.add(row.get("job"))
        setup = row.get("setup") or {}
        if row["score"] not in (None, ""):
            trials[row["case"]].append((float(row["score"]), str(row["passed"]).lower() == "true"))
            inputs[row["case"]] = excerpt(row["input"])
    if len(jobs) > 1:
        raise MachineError(f"{path} holds several suites. Write one of them: machine results JOB --out FILE")
    cases = {
        id: CaseOutcome(input=inputs[id], scores=[score for score, _ in runs], passed=sum(passed for _, passed in runs))
        for id, runs in trials.items()
    }
    return SuiteOutcome(name=str(path), setup=json.loads(setup) if isinstance(setup, str) else setup, cases=cases)


def _rows(path: Path) -> Iterable[dict[str, Any]]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return (node.value for node in parquet_cases(read_bytes(path)))
    if suffix != ".csv":
        return (json.loads(line) for line in read_text(path).split("\n") if line.strip())
    csv.field_size_limit(MAX_CASE_SET_BYTES)
    rows = (row for row in csv.DictReader(io.StringIO(read_text(path).lstrip())) if any(row.values()))
    return (row | {"case": as_given(row["case"])} for row in rows)
