"""Checking cases."""

from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec, CheckedCase
from machine_core.sandbox.test_runners.case_check import check_case
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.scheduling import results


def case_check(attempt: Attempt, spec: CheckCasesSpec) -> CheckedCase:
    case = attempt.case
    assert case
    reason = check_case(case, attempt.sandbox, environments=attempt.environments)
    return CheckedCase(id=case.id, input=case.input, reason=reason)


def checked_cases(attempt: Attempt, spec: CheckCasesSpec) -> CaseCheckReport:
    """A case whose check errored is neither kept nor discarded."""
    checked, discarded = 0, []
    first_with: dict[str, str] = {}
    for case in results.Outcomes(attempt.host.database, attempt.job.id, CheckedCase):
        checked += 1
        first = case.id if case.reason else first_with.setdefault(" ".join(case.input.split()), case.id)
        if first != case.id:
            case = case.model_copy(update={"reason": f"its input repeats that of case {first}", "repeats": first})
        if case.reason:
            discarded.append(case)
    return CaseCheckReport(checked=checked, kept=checked - len(discarded), discarded=discarded)
