"""These pages show what a machine is, and whether it is getting better."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.charts import SCORES, Axis, Chart, Dot, interval
from machine_api.dashboard.site import Visiting
from machine_api.dashboard.templating import url
from machine_api.service.records import Measurement, Version
from machine_core.models.services import is_same_model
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
        measured = store.machine_scores(project, name)
    history = [one for one in known if one.machine == name]
    shown = next((one for one in history if (one.number == version if version else one.live)), None)
    if shown is None:
        raise NotFound(f"Project {project} has no such version of {name}.")
    family = [one for one in _in_family_order(known) if one.machine.split("/")[0] == name.split("/")[0]]
    by_cases = _by_cases(history, measured)
    chosen = cases if cases in by_cases else max(by_cases, key=lambda cases: len(by_cases[cases]), default="")
    return visit.page(
        "machine.html",
        shown=shown,
        history=history,
        family=family,
        case_sets={cases: next(iter(suites.values())) for cases, suites in by_cases.items()},
        chosen=chosen,
        suites=by_cases.get(chosen, {}),
        chart=_chart(by_cases[chosen]) if chosen else None,
    )


def _in_family_order(known: list[Version]) -> list[Version]:
    return sorted((one for one in known if one.live), key=lambda one: (one.project, one.machine.split("/")))


def _by_cases(history: list[Version], measured: list[Measurement]) -> dict[str, dict[int, Measurement]]:
    """Only scores on the same cases compare. For each set, newest first, each version's latest whole suite.

    A suite on the version's own model goes before one for which an option named another.
    """
    found: dict[str, dict[int, Measurement]] = {}
    for suite in reversed(measured):
        for version in history:
            if (
                version.manifest.snapshot == suite.snapshot
                and suite.report.is_complete
                and not suite.report.was_dropped
            ):
                suites = found.setdefault(suite.case_set, {})
                later = suites.setdefault(version.number, suite)
                if _is_own_model(version, suite) and not _is_own_model(version, later):
                    suites[version.number] = suite
    return found


def _is_own_model(version: Version, suite: Measurement) -> bool:
    """A version may name its provider too."""
    return is_same_model(suite.report.model, version.manifest.model)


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
