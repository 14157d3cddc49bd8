"""Did it learn, and at what price?"""

import math
from statistics import fmean

from fastapi import APIRouter, Response

from machine_api.dashboard.charts import Axis, Chart
from machine_api.dashboard.site import Offset, Visiting
from machine_core.improve.train.finetune import FinetuneReport
from machine_core.records.errors import NotFound

router = APIRouter(prefix="/training")

_FINETUNES = 15
_MOST_POINTS = 500


@router.get("")
def training(visit: Visiting, start: Offset = 0) -> Response:
    visit.site.backend.notice_dead_runners()
    with visit.read() as store:
        found, total = store.finetunes(start, _FINETUNES)
    return visit.page("training.html", finetunes=found, start=start, size=_FINETUNES, total=total)


@router.get("/{typed_id}")
def finetune(visit: Visiting, typed_id: str) -> Response:
    visit.site.backend.notice_dead_runners()
    with visit.read() as store:
        row = store.job_row(typed_id)
        if row.kind != "finetune":
            raise NotFound(f"Job {row.id} is no fine-tune. The Training page lists those there are.")
        found = store.finetune(row.id)
    return visit.page(
        "finetune.html",
        **vars(found),
        chart=_chart(found.report) if found.report and found.report.losses else None,
        candidates=visit.service.versions.candidates(job=found.root, limit=1).items,
    )


def _chart(report: FinetuneReport) -> Chart:
    """Where steps outnumber the points that can be told apart, a point is the mean of several."""
    losses, each = report.losses, math.ceil(len(report.losses) / _MOST_POINTS)
    line = [(min(n + each, len(losses)), fmean(losses[n : n + each])) for n in range(0, len(losses), each)]
    up = Axis.up_to(max(loss for _, loss in line))
    return Chart("Loss by step", Axis.up_to(report.steps, "{:,.0f}".format, 1), up, line)
