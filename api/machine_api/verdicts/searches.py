"""This sentence says what `optimize` or `evolve` found."""

from machine_core.improve.evolve.job import Evolved
from machine_core.improve.optimize.job import Optimized


def of_search(result: Optimized | Evolved) -> str:
    if isinstance(result, Optimized):
        return result.conclusion
    baseline, finalist = result.baseline.measure, result.finalist
    assert baseline
    if baseline.score == 1:
        return "Every training run passes already, so there is nothing to search for. Add harder cases."
    if not (finalist and finalist.measure and result.gate):
        return "No candidate scored above the baseline, so the held-out cases were not used."
    searched = f"{finalist.name} scored {finalist.measure.score:.3f} in the search (baseline {baseline.score:.3f})"
    decision = result.gate.decision
    if not result.gate.is_complete:
        return f"{searched}. Some held-out runs are not graded yet."
    return f"{searched}, and {decision.candidate_mean:.3f} on the held-out cases (live {decision.live_mean:.3f})."
