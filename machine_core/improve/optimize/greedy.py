"""The plain strategy: rewrite the best instructions so far, and measure each rewrite on every training case."""

from machine_core.improve.optimize.rewriting import Round
from machine_core.improve.optimize.search import Found, Search
from machine_core.jobs.spec import Stages


def greedy(search: Search, rounds: int, trials: int) -> Stages[Found]:
    best, best_key = search.start, "baseline"
    baseline = highest = (yield from search.measure(best_key, best, search.cases, trials)).mean or 0
    while len(search.rounds) < rounds and highest < 1:
        name = f"round {len(search.rounds) + 1}"
        tried = yield from search.rewrite(name, best, best_key, search.rounds)
        if not tried.problem:
            variant = yield from search.revise(name, tried.instructions)
            mean = (yield from search.measure(name, variant, search.cases, trials)).mean or 0
            tried = Round(instructions=tried.instructions, mean=mean)
            if mean > highest:
                best, best_key, highest = variant, name, mean
        search.rounds.append(tried)
    return Found(baseline, None if best is search.start else best.machine)
