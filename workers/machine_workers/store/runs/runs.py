"""The store keeps runs, their scorecards and people's feedback on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from sqlalchemy import ColumnElement, Executable, bindparam, literal, select, union_all

from machine_core.agents.harnesses import recorded_model
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import ModelUse, RunStatus, RunSummary, UnreadableReply
from machine_core.jobs.symptoms import exceptions_in, symptoms_of
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.messages import ModelRequest
from machine_core.records.money import Nanos
from machine_core.records.run import Run
from machine_core.records.savings import Saving
from machine_core.records.steps import RunStep
from machine_core.records.text import excerpt
from machine_core.records.usage import total_usage
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, by_id, page_of
from machine_workers.store.database.tables import feedback, runs, scorecards, steps, trajectories
from machine_workers.store.runs import blobs, copies, reviews, sides
from machine_workers.store.runs.reviews import CriterionReview
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

_PREVIEW = 160
# In one statement, since a worker may fold the steps into the trajectory at any moment.
_PARTS: Executable = union_all(
    select(literal(0).label("number"), trajectories.c.body).where(trajectories.c.run == bindparam("run")),
    select(*steps.c["number", "body"]).where(steps.c.run == bindparam("run"), steps.c.number > 0),
).order_by("number")
_OF_JOB = select(runs.c.id).where(runs.c.job == bindparam("job"))
_SCORECARDS = select(scorecards.c.body).where(scorecards.c.run == bindparam("run")).order_by(scorecards.c.at.desc())
_DROP_STEPS = steps.delete().where(one_of(steps.c.run, "runs"))
_STILL_RUNNING = select(*runs.c["number", "id", "summary"]).where(one_of(runs.c.id, "runs"), runs.c.status == "running")


class Mark(Record):
    mark: Literal["good", "bad", "correct"]
    text: str | None = Field(None, max_length=100_000, description="For `correct`: what the reply should have been.")

    @model_validator(mode="after")
    def _correction_has_text(self) -> Self:
        if self.mark == "correct" and not self.text:
            raise ValueError("a correction needs its text")
        return self


class Feedback(Mark):
    run: str
    member: str
    at: float


class RunDetail(Record):
    summary: RunSummary
    run: Run | None = Field(description="None once it has been pruned.")
    scorecards: list[Scorecard] = Field(description="Newest first.")
    feedback: list[Feedback]
    reviews: list[CriterionReview] = Field(default_factory=list, description="People's verdicts, newest first.")

    def is_replaced(self, given: Feedback) -> bool:
        """The last mark counts. A correction's text stays in use, unless the run is then marked good."""
        last = self.feedback[0]
        return given != last and (given.mark != "correct" or last.mark != "bad")


class RunFilter(Record):
    project: str | None = None
    machine: str | None = None
    job: str | None = None
    case_id: str | None = None
    member: str | None = None
    status: RunStatus | None = None
    imperfect: bool = Field(False, description="Only runs that did not pass.")
    distinct: bool = Field(False, description="Without the copies that --reuse made of other runs.")
    exchanges: bool = Field(False, description="Only runs that belong to no job and no case, as a chat's.")
    among: list[str] | None = Field(None, description="Only the runs with these ids.")


@dataclass(frozen=True)
class Origin:
    """This says where a run came from."""

    project: str
    member: str
    job: str | None = None
    case_set: str | None = None
    case_position: int | None = None
    held_out: bool = False


@dataclass(frozen=True)
class RunRows:
    """A run's rows are made beforehand, so that no JSON is built under the writers' lock."""

    summary: RunSummary
    row: dict[str, Any]
    trajectory: dict[str, Any] | None
    scorecard: dict[str, Any] | None
    parts: dict[str, bytes]

    @classmethod
    def of(
        cls,
        run: Run,
        origin: Origin,
        scorecard: Scorecard | None,
        *,
        graded_in: str,
        with_trajectory: bool = True,
        is_running: bool = False,
    ) -> Self:
        summary = summarise(run, origin, scorecard)
        summary = summary.model_copy(update={"status": "running"}) if is_running else summary
        row = _picked(summary, _SUMMARY_COLUMNS) | vars(origin)
        row |= {"rubric": scorecard and scorecard.snapshot, "summary": summary.model_dump_json(exclude_defaults=True)}
        body, parts = blobs.split_off(run.model_dump_json() if with_trajectory else "", run)
        return cls(
            summary,
            row,
            {"run": run.id, "body": body} if with_trajectory else None,
            {"run": run.id, "job": graded_in, "body": scorecard.model_dump_json()} if scorecard else None,
            parts,
        )


_SUMMARY_COLUMNS = [column.name for column in runs.c if column.name in RunSummary.model_fields]


def _picked(record: Record, names: Sequence[str]) -> dict[str, Any]:
    values = vars(record)
    return {name: values[name] for name in names}


def summarise(run: Run, origin: Origin, scorecard: Scorecard | None) -> RunSummary:
    graded: dict[str, Any] = {}
    if scorecard:
        graded = {
            "score": scorecard.score,
            "passed": scorecard.passed,
            "scores": {name: score.value for name, score in scorecard.scores.items()},
            "unscaled": list(scorecard.unscaled),
            "is_forfeit": scorecard.is_forfeit,
            "unreadable": _unreadable(run, scorecard),
        }
    if judging := [*run.judge_requests, *(scorecard.requests if scorecard else ())]:
        graded |= {
            "judges": list({request.model: None for request in run.judge_requests}),
            "judge_usage": total_usage(request.usage for request in judging),
            "judge_cost": sum(request.cost for request in judging),
            "judge_discount": sum(request.saved for request in judging),
            "judge_unpriced": any(request.unpriced for request in judging),
            "judge_seconds": sum(request.ended - request.started for request in judging),
        }
    requests = [request for side in run.sides for request in side.requests]
    return RunSummary(
        **_picked(run, _RUN_FIELDS),
        **vars(origin),
        **graded,
        usage=total_usage(request.usage for request in requests),
        cost=sum(request.cost for request in requests),
        model_seconds=sum(side.model_seconds for side in run.sides),
        tool_seconds=sum(side.tool_seconds for side in run.sides),
        is_timed=not any(request.was_queued for request in (*requests, *judging)),
        saved=_saved([*requests, *judging]),
        discount=sum(request.saved for request in requests),
        models=_by_model(run, requests) if run.agent else {},
        unpriced=any(request.unpriced for request in requests),
        status=_status(run, scorecard),
        error=run.error or (scorecard.fault if scorecard else None),
        symptoms=symptoms_of(run, scorecard),
        exceptions=exceptions_in(run),
        input=excerpt(run.input, _PREVIEW),
        output=excerpt(run.output, _PREVIEW),
    )


def _saved(requests: list[ModelRequest]) -> dict[Saving, Nanos]:
    """What the tier of a reused request saved was the other job's saving."""
    saved: dict[Saving, Nanos] = defaultdict(int)
    for request in requests:
        if request.is_reused:
            saved["reuse"] += request.cost
        elif request.tier:
            saved[request.tier] += request.saved
    return {how: amount for how, amount in saved.items() if amount > 0}


def _by_model(run: Run, requests: list[ModelRequest]) -> dict[str, ModelUse]:
    own = defaultdict[str, list[ModelRequest]](list)
    for request in requests:
        own[request.model or recorded_model(run.harness, run.model)].append(request)
    return {
        model: ModelUse(usage=total_usage(one.usage for one in made), cost=sum(one.cost for one in made))
        for model, made in own.items()
    }


def _unreadable(run: Run, scorecard: Scorecard) -> UnreadableReply | None:
    if not scorecard.unreadable:
        return None
    ending = ("…" if len(run.output) > _PREVIEW else "") + excerpt(run.output[-_PREVIEW:], _PREVIEW)
    return UnreadableReply(run=run.id, ending=ending, share=scorecard.unreadable_share)


_RUN_FIELDS = (
    *("id", "machine", "version", "snapshot", "harness", "model"),
    *("case_id", "trial", "started_at", "stop_reason", "reused_from", "reused_from_job"),
)


def _status(run: Run, scorecard: Scorecard | None) -> RunStatus:
    if run.stop_reason is None:
        return "errored" if run.error else "paused"
    return "graded" if scorecard and scorecard.is_complete else "ungraded"


def save(tx: Transaction, saved: Sequence[RunRows]) -> None:
    tx.upsert(runs, [{**rows.row, "unindexed_at": tx.now} for rows in saved], "id")
    for rows in saved:
        blobs.put(tx, rows.summary.id, rows.parts)
    if wholes := [rows.trajectory for rows in saved if rows.trajectory]:
        tx.upsert(trajectories, wholes, "run")
        tx.run(_DROP_STEPS, runs=[one["run"] for one in wholes])
    tx.upsert(scorecards, [{**rows.scorecard, "at": tx.now} for rows in saved if rows.scorecard], "run", "job")


def mark_stopped(tx: Transaction, errors: Mapping[str, str | None]) -> None:
    """Pause each run whose attempt ended without a word, or mark it errored if it is given an error."""
    for row in tx.all(_STILL_RUNNING, runs=list(errors)) if errors else ():
        stopped = {"status": "errored" if errors[row.id] else "paused", "error": errors[row.id]}
        summary = RunSummary.model_validate_json(row.summary).model_copy(update=stopped)
        body = summary.model_dump_json(exclude_defaults=True)
        tx.update(runs, [{"number": row.number, "status": summary.status, "summary": body, "unindexed_at": tx.now}])


def news(run: RunSummary, root: str | None = None, job: str | None = None) -> Event:
    data = {"machine": run.machine, "case": run.case_id, "trial": run.trial, "score": run.score, "error": run.error}
    return Event(kind=f"run.{run.status}", root=root, job=job, run=run.id, data=data)


def find(tx: Transaction, wanted: RunFilter, before: int | None, limit: int) -> Page[RunSummary]:
    """List them newest first."""
    rows = newest(tx, conditions(tx, wanted, before), limit + 1)
    return page_of(rows, limit, lambda row: RunSummary.model_validate_json(row.summary), "number")


def newest(tx: Transaction, wanted: Sequence[ColumnElement[bool]], limit: int | None) -> Sequence[AnyRow]:
    """This takes two steps, so that a filter that matches little is answered from an index alone."""
    numbers = select(runs.c.number).where(*wanted).order_by(runs.c.number.desc()).limit(limit).correlate(None)
    return tx.all(select(*runs.c["number", "summary"]).where(runs.c.number.in_(numbers)).order_by(runs.c.number.desc()))


def conditions(tx: Transaction, wanted: RunFilter, before: int | None) -> list[ColumnElement[bool]]:
    met = [runs.c[name] == value for name, value in wanted if value and name in runs.c and name != "job"]
    if wanted.job:
        met.append(runs.c.job.in_(sides.suites(tx, wanted.job)))
    if wanted.distinct:
        met.append(copies.IS_COUNTED)
    if wanted.imperfect:
        met.append(runs.c.passed.is_not(True))
    if wanted.exchanges:
        met += [runs.c.job.is_(None), runs.c.case_id.is_(None)]
    if wanted.among is not None:
        met.append(one_of(runs.c.id, "among", wanted.among))
    if before is not None:
        met.append(runs.c.number < before)
    return met


def to_go_by(tx: Transaction, project: str, machine: str, model: str, most: int = 1000) -> list[RunSummary]:
    """List its latest graded runs whose tokens were counted: those on this model, if there are any."""
    recent = find(tx, RunFilter(project=project, machine=machine, status="graded", distinct=True), None, most).items
    counted = [run for run in recent if run.usage.total]
    return [run for run in counted if is_same_model(run.model, model)] or counted


def detail(tx: Transaction, typed_id: str) -> RunDetail:
    row = by_id(tx, select(*runs.c["id", "summary"]), runs, typed_id)
    summary = RunSummary.model_validate_json(row.summary)
    marked = copies.counted(tx, row.id) if summary.reused_from else row.id
    return RunDetail(
        summary=summary,
        run=whole(tx, row.id),
        scorecards=scorecards_of(tx, row.id),
        feedback=find_feedback(tx, marked, None, 1000).items,
        reviews=reviews.of_run(tx, marked),
    )


def scorecards_of(tx: Transaction, run: str, job: str | None = None) -> list[Scorecard]:
    """List them newest first, or only the one that a job made."""
    bodies = tx.run(_SCORECARDS.where(scorecards.c.job == job) if job else _SCORECARDS, run=run)
    return list(map(Scorecard.model_validate_json, bodies.scalars()))


def graded_in(tx: Transaction, run: str) -> list[str]:
    """List the jobs that have graded it, oldest first."""
    return list(tx.run(select(scorecards.c.job).where(scorecards.c.run == run).order_by(scorecards.c.at)).scalars())


def whole(tx: Transaction, run: str, before: int | None = None) -> Run | None:
    """Return None once it has been pruned. `before` leaves out the step of that number, and all later ones."""
    parts = tx.all(_PARTS, run=run)[:before]
    if not parts:
        return None
    stored = Run.model_validate_json(blobs.joined(tx, parts[0].body))
    for expected, step in enumerate(parts[1:], 1):
        if step.number != expected:  # one was lost, and the rest build on it
            break
        RunStep.model_validate_json(blobs.joined(tx, step.body)).apply_to(stored)
    return stored


def of_job(tx: Transaction, job: str) -> Iterator[Run]:
    ids = tx.run(_OF_JOB, job=job).scalars().all()
    return filter(None, (whole(tx, run) for run in ids))


def origin_of(tx: Transaction, run: str) -> Origin | None:
    row = tx.first(select(*runs.c[tuple(Origin.__annotations__)]).where(runs.c.id == run))
    return Origin(*row) if row else None


def add_feedback(tx: Transaction, typed_id: str, member: str, mark: Mark) -> Feedback:
    if mark.mark == "correct" and not (mark.text or "").strip():  # not in `Mark`, since such ones were once stored
        raise MachineError("A correction needs its text, and this one is only white space.")
    run = copies.counted(tx, by_id(tx, select(runs.c.id), runs, typed_id).id)
    for last in find_feedback(tx, run, None, 1).items:
        if (last.member, last.mark, last.text) == (member, mark.mark, mark.text):  # It was sent twice.
            return last
    given = Feedback(**dict(mark), run=run, member=member, at=tx.now)
    tx.insert(feedback, [dict(given)])
    events.emit(tx, [Event(kind="run.feedback", run=given.run, data={"mark": mark.mark, "member": member})])
    return given


def find_feedback(tx: Transaction, run: str | None, before: int | None, limit: int) -> Page[Feedback]:
    """List them newest first."""
    query = select(feedback).order_by(feedback.c.id.desc()).limit(limit + 1)
    if run:
        query = query.where(feedback.c.run == run)
    if before is not None:
        query = query.where(feedback.c.id < before)
    return page_of(tx.all(query), limit, lambda row: Feedback(**row._mapping), "id")
