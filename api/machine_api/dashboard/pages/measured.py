"""Several pages show how a suite, or both sides of a gate, measured. They read that here."""

from dataclasses import dataclass
from typing import Literal

from machine_api.dashboard.site import Visit
from machine_api.service.improve_records import Candidate
from machine_api.service.records import Job
from machine_api.verdicts import Conclusion, gate
from machine_core.improve.gate.compare import Comparison
from machine_core.jobs.report import Report
from machine_core.stats.evidence import Evidence
from machine_core.stats.gate import CaseChange, Decision, case_changes

Moved = Literal["lower", "higher", "all"]

_MOST_RUNS_TO_ADD_UP = 10_000


def has_report(job: Job) -> bool:
    """A halted suite's report is made on the spot, unless that would be slow."""
    return job.status == "done" or (job.at_rest and job.finished <= _MOST_RUNS_TO_ADD_UP)


@dataclass(frozen=True)
class CaseList:
    """These are a gate's cases that moved one way, in their score or on one criterion."""

    on: str
    moved: Moved
    by_way: dict[Moved, list[CaseChange]]


@dataclass(frozen=True)
class GateResult:
    verdict: Conclusion
    notes: list[str]
    command: str | None
    decision: Decision | None
    sides: dict[str, tuple[Job, Report | None]]

    def cases(self, on: str, moved: Moved | None) -> CaseList | None:
        """By default, list the cases that fell on the criterion that fell furthest, if any did."""
        live, candidate = (self.sides[side][1] if side in self.sides else None for side in ("live", "candidate"))
        if not (self.decision and self.decision.figures and live and candidate):
            return None
        names, evidence = [name for name, _ in self.decision.figures], Evidence(live, candidate)
        on = on if on in names else next(iter(self.decision.fell), names[0])
        changes = case_changes(evidence, on if on in evidence.criteria else None)
        lower, higher = ([case for case in changes if sign * case.difference > 0] for sign in (-1, 1))
        usual: Moved = "lower" if on in self.decision.fell else "all"
        return CaseList(on, moved or usual, {"lower": lower, "higher": higher, "all": changes})


def gate_result(visit: Visit, of: Job | Candidate, *, with_sides: bool = True) -> GateResult:
    """A verdict rests on the gate's own scores, even if its runs have been graded again since."""
    service, sides = visit.service, dict[str, tuple[Job, Report | None]]()
    comparison = of.job if isinstance(of, Job) else service.experiments.gate_of(of.id)
    for side in reversed(service.experiments.sides(comparison) if with_sides else []):
        job = service.experiments.whole_job(service.jobs.get(side.waves[0]))
        sides[side.name] = job, service.experiments.over_waves(side.waves, own=True) if has_report(job) else None
    result: Comparison | None = service.jobs.result(comparison).parsed()
    decision = result.decision if result else None
    notes = gate.comparison_notes(result) if result else []
    notes += [f"{side.capitalize()}: {one.regraded.note}" for side, (_, one) in sides.items() if one and one.regraded]
    notes += dict.fromkeys(line for _, report in sides.values() if report for line in report.left_out_lines())
    if isinstance(of, Job):
        verdict = gate.of_comparison(decision, is_complete=bool(result and result.is_complete))
        return GateResult(verdict, notes, None, decision, sides)
    return GateResult(gate.of_candidate(of), notes + gate.candidate_notes(of), gate.commit_command(of), decision, sides)
