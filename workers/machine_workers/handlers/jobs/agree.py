"""Getting a second opinion on a graded run."""

from machine_core.definition.grader import GraderSummary, Grading, Score
from machine_core.definition.rubric import Criterion
from machine_core.jobs.agree import AgreementReport, AgreeSpec, Opinions
from machine_core.models.prompt import Model
from machine_core.records.faults import GraderFault
from machine_core.records.messages import ModelRequest
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_core.records.text import excerpt, well_formed
from machine_workers.handlers.jobs.grade import stored_run
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import RunDetail
from machine_workers.store.scheduling import results

_LONGEST_REASON = 600


def opinion(attempt: Attempt, spec: AgreeSpec) -> Opinions:
    run = stored_run(attempt)
    with attempt.host.database.read() as tx:
        detail = runs.detail(tx, run.id)
    scorecard = next(iter(detail.scorecards), None)
    if scorecard is None or spec.criterion not in scorecard.scores:
        raise TaskFailed(f"The run has no score on {spec.criterion}. Run `machine grade` first.")
    paying = [name for name, one in spec.machine.criteria.items() if one.grader.is_paid and name in scorecard.scores]
    requests: list[ModelRequest] = []
    reference = _asked(attempt, spec, run, requests) if spec.grader else _marked(detail, spec.criterion)
    return Opinions(
        run=run.id,
        input=detail.summary.input,
        own=_brief(scorecard.scores[spec.criterion]),
        reference=_brief(reference),
        own_cost=scorecard.cost // len(paying) if spec.criterion in paying else 0,
        reference_cost=sum(request.cost for request in requests),
    )


def agreement(attempt: Attempt, spec: AgreeSpec) -> AgreementReport:
    outcomes = results.Outcomes(attempt.host.database, attempt.job.id, Opinions)
    return spec.report(attempt.job.routing, list(outcomes), outcomes.commonest_causes)


def _asked(attempt: Attempt, spec: AgreeSpec, run: Run, requests: list[ModelRequest]) -> Score:
    def judge_model(grader: GraderSummary) -> Model:
        return attempt.model(spec.machine.judge_route(attempt.job.routing, grader), Stopwatch(), requests.append)

    assert spec.grader
    criterion = Criterion(spec.machine.criteria[spec.criterion].description)
    try:
        return spec.grader.grade(criterion, Grading(run, spec.machine.intent, None, judge_model, attempt.sandbox))
    except GraderFault as fault:
        raise TaskFailed(str(fault)) from None


def _marked(detail: RunDetail, criterion: str) -> Score:
    """The latest review of this very criterion goes before any mark on the run as a whole."""
    if review := next((review for review in detail.reviews if review.criterion == criterion), None):
        verdict = "good" if review.passed else "bad"
        return Score(float(verdict == "good"), f"{review.member} marked it {verdict} on {criterion}.")
    mark = next((feedback for feedback in detail.feedback if feedback.mark != "correct"), None)
    if mark is None:
        raise TaskFailed("Nobody has marked the run good or bad.")
    return Score(float(mark.mark == "good"), f"{mark.member} marked it {mark.mark}. {mark.text or ''}")


def _brief(score: Score) -> Score:
    return Score(score.value, excerpt(well_formed(score.reason), _LONGEST_REASON))
