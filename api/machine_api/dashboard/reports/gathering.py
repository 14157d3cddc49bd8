"""This module reads what a report shows. It uses only endpoints, so it works against a team's server too."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import PurePath

from machine_api import formats, samples, verdicts
from machine_api.dashboard.parts import snapshot_changes
from machine_api.dashboard.reports.subjects import (
    DiffSubject,
    FamilySubject,
    GateSubject,
    MatrixSubject,
    ShownRun,
    Subject,
    SuiteSubject,
)
from machine_api.service import Service
from machine_api.service.records import COMPARISONS, Job, every
from machine_api.verdicts import gate as gate_verdicts
from machine_api.verdicts.matrix import of_matrix
from machine_core.definition.side_files import INSTRUCTIONS_FILE, MODEL_FILE
from machine_core.jobs.diff import ChangedCase, Diff, SuiteOutcome
from machine_core.jobs.explain.explanation import Explanation
from machine_core.jobs.failures import FailureGroup, Failures, QuotedRun
from machine_core.jobs.preference import Preference
from machine_core.jobs.report import Report, Spread, counted
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_PAGE
from machine_core.records.text import as_text, plural

_FAILED_RUNS = 3
_SUITES_WITH_CAUSES = 6
_RUNS_SEARCHED_FOR_A_PASS = 2000


def of_job(service: Service, job: Job, baseline: DiffSubject | None = None) -> Subject:
    if job.kind in ("suite", "run"):
        return _suite(service, job, baseline)
    if job.kind == "family":
        return _family(service, job)
    if job.kind == "matrix":
        return _matrix(service, job)
    if job.kind in COMPARISONS:
        return _gate(service, job)
    if job.kind in ("explain", "preference"):
        if not (found := service.jobs.result(job.job).parsed()):
            raise MachineError(f"Job {job.job} has not ended, so it has no report yet.")
        return _explained(service, job, found) if job.kind == "explain" else _preferred(service, job, found)
    for candidate in service.versions.candidates(job=job.job, limit=1).items:
        return of_candidate(service, candidate.id)
    raise MachineError(
        f"Job {job.job} is no suite, matrix or comparison, and has made no candidate, so it has no report. "
        f"For its suites: machine status {job.job}"
    )


def of_candidate(service: Service, candidate: str) -> Subject:
    return _gate(service, service.jobs.get(service.experiments.gate_of(candidate)))


def of_diff(
    service: Service, diff: Diff, before: SuiteOutcome, after: SuiteOutcome, preference: Preference | None = None
) -> DiffSubject:
    """Without `preference`, it shows the latest that a judge has given of these two suites, if any has."""
    outcomes = {"before": before, "after": after}
    # The job that a file names may have gone on since, so only the file itself stands for that side.
    sides = {side: _measured(service, one.job) for side, one in outcomes.items() if one.job and one.job == one.name}
    if not preference and len(sides) == len(outcomes):
        preference = service.explanations.preference(before.name, after.name)
    # The inputs that are shown are the second side's, and a file does not say whether its cases are held out.
    if is_held_out := bool(_is_held_out(service, before.job)) or _is_held_out(service, after.job) is not False:
        kinds = ("regressions", "fixes", "other_changes")
        diff = diff.model_copy(update={kind: list(map(_without_input, getattr(diff, kind))) for kind in kinds})
        sides = {side: (job, _without_texts(report)) for side, (job, report) in sides.items()}
        preference = preference and preference.model_copy(update={"won": [], "lost": []})
    names = [_name(*sides[side]) if side in sides else PurePath(one.name).name for side, one in outcomes.items()]
    verdict = verdicts.of_diff(diff, is_echo=verdicts.is_of_echo(before, after))
    notices = [f"{side.capitalize()}: {note}" for side, one in sides.items() for note in _doubts(*one, is_held_out)]
    if verdict.has_figures and any(verdicts.is_unfinished(report) for _, report in sides.values()):
        verdict = verdict._replace(status="paused", headline="Unfinished: not every run is graded")
    reports = {side.capitalize(): report for side, (_, report) in sides.items()}
    return DiffSubject(
        title=f"Diff of {' and '.join(dict.fromkeys(one.setup.get('machine', 'a suite') for one in (before, after)))}",
        about=[" → ".join(names)],
        verdict=verdict,
        notices=[*verdicts.diff_notes(diff), *notices],
        diff=diff,
        sides=sides,
        has_scores=verdict.has_figures,
        preference=preference,
        causes=reports,
        runs=_runs(service, *sides["after"]) if "after" in sides and not is_held_out else (),
        runs_of="the second suite",
        is_held_out=is_held_out,
    )


def _preferred(service: Service, job: Job, found: Preference) -> DiffSubject:
    outcomes = map(service.experiments.outcome, (found.before, found.after))
    subject = of_diff(
        service, service.experiments.diff(found.before, found.after), next(outcomes), next(outcomes), found
    )
    subject = replace(subject, about=[*subject.about, f"the judge {_spent(job)}"])
    by_scores = [subject.verdict.sentence] * subject.has_scores
    return replace(subject, verdict=verdicts.of_preference(found), notices=[*by_scores, *subject.notices], jobs=[job])


def _explained(service: Service, job: Job, found: Explanation) -> SuiteSubject:
    """This is the report of the suite, with the causes that a model found."""
    subject = _suite(service, service.jobs.get(found.suite), None, found)
    note = f"{found.model} found the causes, in {plural(found.failed, 'failed run')}, and {_spent(job)}."
    return replace(subject, notices=[*subject.notices, *[note] * (not subject.is_held_out)])


def _suite(service: Service, job: Job, baseline: DiffSubject | None, failures: Failures | None = None) -> SuiteSubject:
    job, report = _measured(service, job.job)
    report = report.model_copy(update={"failures": failures or report.failures})
    if is_held_out := bool(_is_held_out(service, job.job)):
        report = _without_texts(report)
    checks, verdict = service.jobs.checks(job.job), verdicts.of_suite(report)
    shortfalls = checks.shortfalls(report) + (baseline.diff.shortfalls(checks.max_regressions or 0) if baseline else [])
    size = f"{plural(report.planned_cases, 'held-out case' if is_held_out else 'case')}"
    return SuiteSubject(
        title=job.label or f"Suite of {job.machine}",
        about=[
            f"{job.machine} {job.version}".strip(),
            report.called_models,
            f"{size} × {plural(report.trials, 'trial')}",
            _spent(job),
        ],
        verdict=verdict._replace(status="failed") if shortfalls else verdict,
        notices=[note for note in _notes(job, report, is_held_out) if note != verdict.sentence],
        shortfalls=shortfalls,
        jobs=[job],
        report=report,
        facts=verdicts.suite_facts(job, report),
        spread=Spread.of(report.cases),
        baseline=baseline,
        causes={"": report},
        runs=() if is_held_out else _runs(service, job, report),
        is_held_out=is_held_out,
    )


def _family(service: Service, job: Job) -> FamilySubject:
    members = sorted(every(lambda cursor: service.jobs.find(parent=job.job, cursor=cursor)), key=lambda m: m.machine)
    suites = [_measured(service, one.job) for one in members]
    if is_held_out := any(_is_held_out(service, one.job) for one in members):
        suites = [(one, _without_texts(report)) for one, report in suites]
    checks, verdict = service.jobs.checks(job.job), verdicts.of_family([report for _, report in suites])
    shortfalls = [shortfall for _, report in suites for shortfall in checks.shortfalls(report)]
    notes = [f"{one.machine}: {note}" for one, report in suites for note in _notes(one, report, is_held_out)]
    lowest_first = sorted(suites, key=lambda suite: suite[1].mean or 0)
    return FamilySubject(
        title=job.label or f"Suites of {job.machine} and its descendants",
        about=[plural(len(suites), "machine"), _spent(job)],
        verdict=verdict._replace(status="failed") if shortfalls else verdict,
        notices=[*_standing(job, is_held_out), *notes],
        shortfalls=shortfalls,
        jobs=[job],
        suites=suites,
        causes={one.machine: report for one, report in lowest_first[:_SUITES_WITH_CAUSES]},
        runs=_runs(service, *lowest_first[0]) if suites and not is_held_out else (),
        runs_of=lowest_first[0][0].machine if suites else "",
        is_held_out=is_held_out,
    )


def _matrix(service: Service, job: Job) -> MatrixSubject:
    table = service.experiments.matrix(job.job)
    if is_held_out := any(_is_held_out(service, cell.job) for cell in table.cells):
        cells = [cell.model_copy(update={"report": _without_texts(cell.report)}) for cell in table.cells]
        table = table.model_copy(update={"cells": cells})
    best = next((cell for cell in table.cells if cell.is_best), None)
    whole = ((cell.key, _measured(service, cell.job)[1]) for cell in table.cells[:_SUITES_WITH_CAUSES] if cell.job)
    race = [f"a race, which made {runs} of the runs" for runs in filter(None, [samples.race_runs(table)])]
    return MatrixSubject(
        title=job.label or f"Matrix of {job.machine}",
        about=[f"{job.machine} {job.version}", plural(len(table.cells), "cell"), *race, _spent(job)],
        verdict=of_matrix(table),
        notices=[*_standing(job, is_held_out), *samples.race_notes(table)],
        jobs=[job],
        table=table,
        causes={key: _without_texts(report) if is_held_out else report for key, report in whole},
        runs=_runs(service, service.jobs.get(best.job), best.report) if best and best.job and not is_held_out else (),
        runs_of=best.key if best else "",
        is_held_out=is_held_out,
    )


def _gate(service: Service, job: Job) -> GateSubject:
    found, result = service.experiments.sides(job.job), service.jobs.result(job.job).parsed()
    sides = {side.name: _measured(service, side.waves[0], own=True) for side in reversed(found)}
    decision = result and result.decision
    if is_held_out := job.kind == "propose" or any(side.cases.held_out for side in found):
        sides = {side: (wave, _without_texts(report)) for side, (wave, report) in sides.items()}
        cases = [case.model_copy(update={"input": ""}) for case in decision.cases] if decision else []
        decision = decision and decision.model_copy(update={"cases": cases})
    names = ("Live", "Candidate") if job.kind == "propose" else ("Revision", "Working tree")
    named: Mapping[str, str] = dict(zip(("live", "candidate"), names, strict=True))
    notes = [f"{named[side]}: {note}" for side, (_, report) in sides.items() for note in _figures_doubts(report)]
    notes += [f"{named[side]}: {one.regraded.note}" for side, (_, one) in sides.items() if one.regraded]
    root = service.jobs.get(job.parent) if job.parent else job
    subject = GateSubject(
        title=root.label or f"Comparison of {job.machine}",
        about=[
            job.machine,
            *([plural(found[0].cases.size, "held-out case" if is_held_out else "case")] if found else []),
            _spent(root),
        ],
        verdict=gate_verdicts.of_comparison(decision, is_complete=bool(result and result.is_complete)),
        notices=[*(gate_verdicts.comparison_notes(result) if result else []), *_standing(root, is_held_out), *notes],
        jobs=[root],
        decision=decision,
        sides=sides,
        names=names,
        causes={named[side]: report for side, (_, report) in sides.items()},
        runs=_runs(service, *sides["candidate"]) if "candidate" in sides and not is_held_out else (),
        runs_of="the working tree",
        is_held_out=is_held_out,
    )
    return _with_candidate(service, job, subject) if job.kind == "propose" else subject


def _with_candidate(service: Service, gate: Job, subject: GateSubject) -> GateSubject:
    steps = every(lambda cursor: service.jobs.find(parent=gate.job, cursor=cursor))
    if not (entry := next((step for step in steps if step.kind == "enter" and step.status == "done"), None)):
        return subject
    candidate = service.versions.candidate(entry.job)
    verdict = gate_verdicts.of_candidate(candidate)
    changes = snapshot_changes(*map(service.machines.get_snapshot, (candidate.against, candidate.manifest.snapshot)))
    # Code and data files may hold anything, so they are only named.
    shown = [change for change in changes if PurePath(change.label).name in (INSTRUCTIONS_FILE, MODEL_FILE)]
    return replace(
        subject,
        title=subject.jobs[0].label or f"Candidate for {candidate.machine}",
        about=[candidate.change, *subject.about[1:], f"candidate {candidate.id[:8]}"],
        verdict=verdict._replace(sentence=subject.decision.reason) if subject.decision else verdict,
        notices=[*gate_verdicts.candidate_notes(candidate), *subject.notices],
        changes=shown,
        other_files=[change.label for change in changes if change not in shown],
    )


def _measured(service: Service, suite: str, *, own: bool = False) -> tuple[Job, Report]:
    job = service.experiments.whole_job(service.jobs.get(suite))
    report = service.experiments.whole_report(suite, own)
    if not (report.failures and report.failures.groups):  # A huge suite has none, nor has an older one.
        report = report.model_copy(update={"failures": _by_unmet_criteria(report)})
    return job, report


def _is_held_out(service: Service, suite: str | None) -> bool | None:
    """It is None for a suite that has no run in this store."""
    try:
        runs = service.runs.find(job=service.jobs.get(suite).job, limit=1).items if suite else []
    except NotFound:
        return None
    return runs[0].held_out if runs else None


def _without_texts(report: Report) -> Report:
    """An error, an exception or a grader's reason may quote a held-out case, or its answer."""
    left_out = dict.fromkeys(report.left_out, "Each failed its controls.")
    fault = report.metrics_fault and "Its reason may quote a held-out case."
    emptied: dict[str, object] = {"error_causes": {}, "exceptions": {}, "unreadable_examples": []}
    emptied["metric_faults"] = dict.fromkeys(report.metric_faults, "failed. Its reason may quote a held-out case.")
    replaced = {"left_out": left_out, "metrics_fault": fault, "failures": _by_unmet_criteria(report)}
    return report.model_copy(update=emptied | replaced)


def _by_unmet_criteria(report: Report) -> Failures | None:
    """These causes need only the scores, so they quote nothing."""
    unmet = Counter(
        " + ".join(sorted(name for name, own in case.criteria.items() if min(own[trial : trial + 1], default=1) < 1))
        for case in report.cases
        for trial, score in enumerate(case.scores)
        if score < 1
    )
    groups = [
        FailureGroup(cause=f"Did not meet: {names or 'the rubric'}", runs=runs, share=runs / unmet.total(), examples=[])
        for names, runs in unmet.most_common()
    ]
    return Failures(failed=unmet.total(), groups=groups) if groups else None


def _without_input(case: ChangedCase) -> ChangedCase:
    blank = {side: getattr(case, side).model_copy(update={"input": ""}) for side in ("before", "after")}
    return case.model_copy(update=blank)


def _name(job: Job, report: Report) -> str:
    return job.key or job.label or " ".join(filter(None, (job.version, "on", report.model))).removeprefix("on ")


def _spent(job: Job) -> str:
    return f"spent {formats.money(job.spent, job.unpriced)}"


def _standing(job: Job, is_held_out: bool) -> list[str]:
    may_quote_a_case = is_held_out and job.reason_code not in ("job_budget", "shared_budget", "requested")
    return list(filter(None, [formats.standing(job, with_reason=not may_quote_a_case)]))


def _figures_doubts(report: Report) -> list[str]:
    return list(filter(None, [samples.missing_runs(report), samples.worth(report)]))


def _doubts(job: Job, report: Report, is_held_out: bool) -> list[str]:
    return [*_standing(job, is_held_out), *_figures_doubts(report)]


def _notes(job: Job, report: Report, is_held_out: bool) -> list[str]:
    saved = [f"It saved {saved}." for saved in filter(None, [formats.savings(report.saved)])]
    warnings = report.model_copy(update={"unreadable_examples": []}).warnings  # The causes have their own examples.
    return [*_doubts(job, report, is_held_out), *counted(report.error_causes), *warnings, *saved]


def _runs(service: Service, job: Job, report: Report) -> Sequence[ShownRun]:
    """Give an example of each of the largest causes, and then a run that passed."""
    if not verdicts.of_suite(report).has_figures:
        return []
    graded = partial(service.runs.find, job=job.job, status="graded")
    failed = _examples(report) or [run.id for run in graded(imperfect=True, limit=_FAILED_RUNS).items]
    found = every(lambda cursor: graded(cursor=cursor, limit=MAX_PAGE))
    passed = (run.id for run in islice(found, _RUNS_SEARCHED_FOR_A_PASS * bool(report.passed)) if run.passed)
    return [_shown(service, run) for run in (*failed[:_FAILED_RUNS], *islice(passed, 1))]


def _examples(report: Report) -> list[str]:
    """Each cause has an example before any has a second, and a case that is not yet shown is preferred."""
    groups, chosen = report.failures.groups if report.failures else [], list[QuotedRun]()
    for group in islice(cycle(groups), _FAILED_RUNS * len(groups)):
        left = [example for example in group.examples if example not in chosen]
        chosen += sorted(left, key=lambda example: any(example.case == one.case for one in chosen))[:1]
    return [example.run for example in chosen]


def _shown(service: Service, id: str) -> ShownRun:
    detail = service.runs.get(id)
    run, summary = detail.run, detail.summary
    texts = {"The start of the input": summary.input, "The start of the reply": summary.output}  # It has been pruned.
    if run:
        expected = {} if run.expected is None else {"Expected": as_text(run.expected)}
        texts = {"Input": run.input, "Last reply" if run.replies[1:] else "Reply": run.output, **expected}
    scores = detail.scorecards[0].scores if detail.scorecards else {}
    return ShownRun(summary, texts, {name: (score.value, score.reason) for name, score in scores.items()})
