"""These pages show what a machine is, and whether it is getting better."""

from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.charts import SCORES, Axis, Chart, Dot, interval
from machine_api.dashboard.site import Visiting
from machine_api.dashboard.templating import url
from machine_api.service.records import Measurement, Version
from machine_api.verdicts import gate
from machine_core.records.errors import NotFound

router = APIRouter(prefix="/machines")


@router.get("")
def machines(visit: Visiting, name: str = "") -> Response:
    with visit.read() as store:
        live = _in_family_order(store.version_history(machine=name))
        scored = store.recent_scores()
    return visit.page("machines.html", machines=live, scored=scored, name=name)


@router.get("/{name:path}")
def machine(visit: Visiting, name: str, project: str = "", version: int | None = None, cases: str = "") -> Response:
    with visit.read() as store:
        projects = {project} if project else {one.project for one in store.version_history(machine=name)}
        if len(projects) > 1:
            return RedirectResponse(url("/machines", name=name), 303)
        if not projects:
            raise NotFound(f"There is no machine {name}. It is listed once a suite on a real model gives it v1.")
        (project,) = projects
        known = store.version_history(project)
    history = visit.service.versions.history(project, name)
    shown = next((one for one in history.versions if (one.number == version if version else one.live)), None)
    if shown is None:
        raise NotFound(f"Project {project} has no such version of {name}.")
    family = [one for one in _in_family_order(known) if one.machine.split("/")[0] == name.split("/")[0]]
    chosen = cases if cases in history.scores else next(iter(history.scores), "")
    return visit.page(
        "machine.html",
        shown=shown,
        history=history,
        family=family,
        chosen=chosen,
        chart=_chart(history.scores[chosen]) if chosen else None,
        origin=partial(gate.origin, history),
        notes=partial(gate.version_notes, history),
        margin_warning=gate.margin_warning(history),
    )


def _in_family_order(known: list[Version]) -> list[Version]:
    return sorted((one for one in known if one.live), key=lambda one: (one.project, one.machine.split("/")))


def _chart(suites: dict[int, Measurement]) -> Chart:
    numbers, dots = sorted(suites), []
    for place, number in enumerate(numbers):
        suite = suites[number]
        mean = suite.report.mean or 0
        low, high = interval(mean, suite.report.stderr, suite.cases)
        title = f"v{number}: {mean:.3f} ({low:.2f}–{high:.2f}) on {suite.report.model}"
        dots.append(Dot(place, mean, title, f"/jobs/{suite.job}", interval=(low, high)))
    across = Axis.of_labels([f"v{number}" for number in numbers])
    return Chart("Score by version", across, SCORES, [(dot.x, dot.y) for dot in dots], dots)
