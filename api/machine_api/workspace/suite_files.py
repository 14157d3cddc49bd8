"""A suite's runs are written as files for other programs: CSV, JSON Lines, Parquet and Inspect's logs."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from machine_api.service import Service
from machine_api.service.records import Job, RunDetail, every
from machine_core.jobs.report import Report, RunSummary
from machine_core.records.errors import Caution, MachineError, extra
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import to_dollars
from machine_core.records.text import as_text, plural, write_csv

_COLUMNS = (
    *("run", "machine", "version", "model", "case", "trial", "status", "stop_reason", "error", "score", "passed"),
    *("input", "expected", "output", "input_tokens", "output_tokens", "cost_usd", "judge_cost_usd", "seconds"),
)
EVAL_LOG = ".eval"
REPORTS = (".html", ".md")

_SUITES = ("suite", "run")
_OF_ONE_SUITE = {".json": "Predictions are", EVAL_LOG: "An Inspect log is"}
_BY_NAME = ("scores", "unscaled", "reasons", "metadata")


Row = dict[str, Any]


class Suite(NamedTuple):
    job: str
    report: Report
    key: str | None = None
    label: str | None = None


def suites_of(service: Service, job: Job) -> list[Suite]:
    """List its own suite, or its children's: a family's machines, a matrix's cells or a comparison's sides."""
    if sides := service.experiments.sides(job.job):
        return [Suite(side.waves[0], service.experiments.report(*side.waves), side.name, job.label) for side in sides]
    own = [job] if job.kind in _SUITES else every(lambda cursor: service.jobs.find(parent=job.job, cursor=cursor))
    members = (member for member in own if member.kind in _SUITES)
    suites = [Suite(one.job, service.jobs.result(one.job).parsed(), one.key, job.label) for one in members]
    if not suites and job.kind not in ("family", "matrix"):
        raise MachineError(f"Job {job.job} has made no runs of its own. Name the suite that made them.")
    return sorted(suites, key=lambda suite: (suite.report.machine, suite.key or ""))


def require_writable(junit: Path | None, out: Path | None, *, is_of_several: bool = False) -> None:
    """Before the suite is paid for."""
    suffix = out.suffix.lower() if out else ""
    if out and (suffix not in (*WRITERS, EVAL_LOG, *REPORTS) or (suffix == ".json" and "pred" not in out.stem.lower())):
        raise MachineError(
            f"--out {out}: end its name in .csv or .jsonl, or in .parquet. For Inspect, end it in .eval. "
            "For SWE-bench, name it predictions.json. For a report, end it in .html or .md."
        )
    if out and suffix in _OF_ONE_SUITE and is_of_several:
        raise MachineError(
            f"{_OF_ONE_SUITE[suffix]} of one suite, and this job has several. Write each from its own job, which "
            f"`machine status` lists: machine results JOB --out {out.name}"
        )
    if suffix == ".parquet":
        extra("pyarrow.parquet", "parquet")
    for path in filter(None, (junit, out)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise MachineError(f"Cannot write {path}. Name another file.")


def is_report(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() in REPORTS


def details(service: Service, suite: Suite) -> Iterator[RunDetail]:
    """They come in the order of the cases."""
    return (service.runs.get(run.id) for run in runs_of(service, suite))


def rows_of(service: Service, suites: Sequence[Suite], *, need_patches: bool = False) -> Iterator[Row]:
    for suite in suites:
        setup = service.experiments.setup(suite.job)
        common = {"job": suite.job, "cell": suite.key, "label": suite.label, "setup": setup}
        for detail in details(service, suite):
            if need_patches and detail.run is None:  # an empty patch would be scored as a failure
                raise MachineError(f"Run {detail.summary.id} has been pruned, with its patch. Run the suite again.")
            yield _row(detail) | common


def write_runs(service: Service, suites: Sequence[Suite], path: Path, notify: Callable[[str], None]) -> int:
    """Write a row for each run. Return their number."""
    require_writable(None, path, is_of_several=len(suites) > 1)
    if path.suffix.lower() == EVAL_LOG:
        from machine_api.workspace.eval_logs import write_log

        if not suites:
            raise MachineError("The job has not begun its suite, so there is no log to write.")
        return write_log(service.jobs.get(suites[0].job), suites[0].report, details(service, suites[0]), path, notify)
    counts, write = Counter[str](), WRITERS[path.suffix.lower()]

    def counted(row: Row) -> Row:
        counts.update(written=1, pruned="pruned" in row, unfinished=not _is_prediction(row) and row["trial"] == 1)
        return row

    write(map(counted, rows_of(service, suites, need_patches=write is _write_predictions)), path)
    if pruned := counts["pruned"]:
        kept = "Each such row has its scores, and only input_start and output_start of its text"
        notify(Caution(f"{plural(pruned, 'run')} had been pruned. {kept}."))
    if write is not _write_predictions and any(suite.report.unscaled for suite in suites):
        notify(Caution("A row with an unscaled value has no score, so a mean of the scores would leave it out."))
    if write is _write_predictions and (unfinished := counts["unfinished"]):
        notify(Caution(f"{path.name} leaves out {plural(unfinished, 'run')} that did not end. Resume the job."))
    return counts["written"]


def _write_json_lines(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _write_csv(rows: Iterable[Row], path: Path) -> None:
    columns = dict.fromkeys(_COLUMNS)
    with TemporaryFile("w+") as spool:  # the last row may add a column
        for row in map(_flat, rows):
            columns |= dict.fromkeys(row)
            spool.write(json.dumps(row) + "\n")
        spool.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, list(columns), map(json.loads, spool))


def _write_parquet(rows: Iterable[Row], path: Path) -> None:
    arrow = extra("pyarrow", "parquet")

    def typed(values: list[Any]) -> Any:
        try:
            return arrow.array(values)
        except (arrow.ArrowException, OverflowError):  # a column has one type
            return arrow.array([None if value is None else as_text(value) for value in values])

    table = arrow.table({name: typed(values) for name, values in as_columns(rows).items()})
    extra("pyarrow.parquet", "parquet").write_table(table, path)


def _is_prediction(row: Row) -> bool:
    """The harness takes one patch for each instance, and would score half-done work as a failure."""
    return row["trial"] == 1 and row["stop_reason"] is not None


def _write_predictions(rows: Iterable[Row], path: Path) -> None:
    """Write them as SWE-bench's harness reads them."""

    def prediction(row: Row) -> Row:
        # The harness keeps its results in a folder of this name, so two cells must not share it.
        name = re.sub(r"[^\w.-]+", "__", "/".join(filter(None, (row["machine"], row["model"], row["cell"]))))
        return {"instance_id": row["case"], "model_name_or_path": name, "model_patch": row.get("patch", "")}

    predictions = [prediction(row) for row in rows if _is_prediction(row)]
    path.write_text(json.dumps(predictions, indent=2) + "\n", encoding="utf-8")


WRITERS = {".json": _write_predictions, ".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}


def as_columns(rows: Iterable[Row]) -> dict[str, list[Any]]:
    flat = list(map(_flat, rows))
    names = dict.fromkeys(chain(_COLUMNS, *flat))
    return {name: [row.get(name) for row in flat] for name in names}


def runs_of(service: Service, suite: Suite) -> Iterator[RunSummary]:
    places = {case.id: place for place, case in enumerate(suite.report.cases)}
    found = every(lambda cursor: service.runs.find(job=suite.job, cursor=cursor, limit=MAX_PAGE))
    return iter(sorted(found, key=lambda run: (places.get(run.case_id or "", 0), run.trial)))


def _row(detail: RunDetail) -> Row:
    run = detail.summary
    return {
        "run": run.id,
        "case": run.case_id,
        **{name: getattr(run, name) for name in _COLUMNS if name in RunSummary.model_fields},
        "input": detail.run.input if detail.run else "",
        "expected": detail.run.expected if detail.run else None,
        "output": detail.run.output if detail.run else "",
        "input_tokens": run.usage.prompt,
        "output_tokens": run.usage.output,
        "cost_usd": None if run.unpriced else to_dollars(run.cost),
        "judge_cost_usd": None if run.judge_unpriced else to_dollars(run.judge_cost),
        "seconds": run.latency,
        **run.model_dump(include={"reused_from", "reused_from_job"}),
        "scores": run.scores,
        **({"unscaled": _unscaled_values(detail)} if run.unscaled else {}),
        "reasons": {name: reason for card in detail.scorecards[:1] for name, reason in card.reasons.items()},
        "metadata": detail.run.metadata if detail.run else {},
        **({"patch": detail.run.patch} if detail.run and detail.run.patch else {}),
        **({} if detail.run else {"pruned": True, "input_start": run.input, "output_start": run.output}),
    }


def _unscaled_values(detail: RunDetail) -> Row:
    """Give each as its scorer did, or "?" if it gave none or the run is pruned. An empty cell would hide the score."""
    result, values = detail.run and detail.run.inspect, Row()
    for scorer, score in result.scores.items() if result else ():
        keys = score.value if isinstance(score.value, dict) else {}
        values |= {scorer: score.value} | {f"{scorer}.{key}": value for key, value in keys.items()}
    return {name: "?" if values.get(name) in (None, "") else values[name] for name in detail.summary.unscaled}


def _flat(row: Row) -> Row:
    flat = {name: value for name, value in row.items() if name not in _BY_NAME}
    for field in ("scores", "unscaled"):
        for name, value in row.get(field, {}).items():
            flat |= {f"{field}.{name}": value, f"reasons.{name}": row["reasons"].get(name)}
    flat |= {f"metadata.{name}": value for name, value in row["metadata"].items()}
    return {name: as_text(value) if isinstance(value, list | dict) else value for name, value in flat.items()}
