"""These pages show whether a model learned, and at what price."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from fastapi import APIRouter, Response

from machine_api.dashboard.charts import SCORES, Axis, Chart, Dot
from machine_api.dashboard.site import Offset, Visiting
from machine_api.verdicts.gate import of_candidate
from machine_api.verdicts.training import finetune_facts, of_rl, rl_facts, rl_notes
from machine_core.improve.train.rl.curve import criteria_in
from machine_core.improve.train.rl.steps import RlReport, ValidationScore
from machine_core.records.money import to_dollars

router = APIRouter(prefix="/training")

_FINETUNES, _STEPS = 15, 25
_MOST_POINTS = 500


@router.get("")
def training(visit: Visiting, start: Offset = 0) -> Response:
    visit.site.backend.notice_dead_runners()
    with visit.read() as store:
        found, total = store.finetunes(start, _FINETUNES)
    return visit.page("training.html", finetunes=found, start=start, size=_FINETUNES, total=total)


@router.get("/{typed_id}")
def one_training(visit: Visiting, typed_id: str, start: Offset = 0) -> Response:
    visit.site.backend.notice_dead_runners()
    with visit.read() as store:
        found = store.finetune(store.job_row(typed_id).id)
    candidates = visit.service.versions.candidates(job=found.root, limit=1).items
    gates = [(candidate.id, of_candidate(candidate)) for candidate in candidates]
    shared = {"job": found.job, "root": found.root, "report": found.report, "gates": gates}
    if isinstance(report := found.report, RlReport):
        verdict = of_rl(report, has_ended=bool(gates) or found.job.status == "done")
        words = {"verdict": verdict, "facts": rl_facts(report), "notes": rl_notes(report)}
        return visit.page("rl.html", **shared, **words, charts=_rl_charts(report), start=start, size=_STEPS)
    chart = _by_step("Loss by step", report.losses, report.steps) if report and report.losses else None
    return visit.page("finetune.html", **shared, facts=report and finetune_facts(report), chart=chart)


def _rl_charts(report: RlReport) -> list[Chart]:
    if not (steps := report.steps):
        return []
    chart = partial(_by_step, steps=report.settings.steps)

    def dot(one: ValidationScore) -> Dot:
        title = f"Validation after step {one.weights.step:,}: {one.reward:.3f}"
        style, label = ("", "chosen") if one == report.chosen else ("plain", "")
        return Dot(one.weights.step, one.reward, title, "#chosen", style, label=label)

    validations = list(map(dot, report.validations))
    charts = [
        replace(chart("Reward, with validations as dots", [step.reward for step in steps], y=SCORES), dots=validations),
        chart("Tokens in a rollout", [step.length for step in steps]),
        *(
            chart(f"Reward: {name}", [step.criteria.get(name) for step in steps], y=SCORES)
            for name in criteria_in(steps)
        ),
    ]
    costs = [to_dollars(step.cost) for step in steps if step.cost is not None]
    return [*charts, chart("Dollars a step", costs)] if len(costs) == len(steps) else charts


def _by_step(title: str, values: Sequence[float | None], steps: int, y: Axis | None = None) -> Chart:
    """Where steps outnumber the points that can be told apart, a point is the mean of several."""
    each = math.ceil(len(values) / _MOST_POINTS)
    spans = {min(n + each, len(values)): values[n : n + each] for n in range(0, len(values), each)}
    line = [(end, fmean(known)) for end, span in spans.items() if (known := [one for one in span if one is not None])]
    return Chart(title, Axis.up_to(steps, "{:,.0f}".format, 1), y or Axis.up_to(max(mean for _, mean in line)), line)
