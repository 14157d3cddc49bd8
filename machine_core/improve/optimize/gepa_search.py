"""This runs GEPA (Agrawal et al. 2025) by its own library.

The library chooses which candidate to rewrite, on which few cases, and whether to keep the rewrite. Every measurement
and reflection is a child job of ours. To the library a case is only its position, so no text passes through it.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from machine_core.improve.optimize.rewriting import Round
from machine_core.improve.optimize.search import Found, Search
from machine_core.jobs.replay import Perform, calling_back
from machine_core.jobs.shared_steps import pick_cases
from machine_core.jobs.spec import Stages, result_of

if TYPE_CHECKING:
    from gepa.core.adapter import EvaluationBatch

_TEXT = "instructions"
_MINIBATCH = 3

_Candidate = dict[str, str]
_Feedback = Mapping[str, Sequence[Mapping[str, Any]]]


def gepa_search(search: Search, most_rollouts: int, trials: int) -> Stages[Found]:
    return calling_back(lambda perform: _optimize(_Adapter(search, trials, perform), most_rollouts))


def _optimize(adapter: "_Adapter", most_rollouts: int) -> Found:
    from gepa.api import optimize

    search = adapter.search

    def is_over(state: Any) -> bool:
        return search.rollouts >= most_rollouts or max(state.program_full_scores_val_set) >= 1

    result: Any = optimize(
        {_TEXT: search.start.instructions},
        trainset=list(range(search.cases.size)),
        adapter=adapter,  # type: ignore[arg-type]  # its protocol declares an optional method as an attribute
        reflection_minibatch_size=min(_MINIBATCH, search.cases.size),
        stop_callbacks=is_over,  # type: ignore[arg-type]
        logger=adapter,
        track_best_outputs=False,
    )
    for candidate, mean in zip(result.candidates[1:], result.val_aggregate_scores[1:], strict=True):
        place = adapter.numbers[candidate[_TEXT]] - 1
        search.rounds[place] = search.rounds[place].model_copy(update={"mean": mean})
    best = adapter.variants[result.candidates[result.best_idx][_TEXT]]
    return Found(result.val_aggregate_scores[0], None if best is search.start else best.machine)


class _Adapter:
    def __init__(self, search: Search, trials: int, perform: Perform) -> None:
        self.search = search
        self.variants = {search.start.instructions: search.start}
        self.numbers = {search.start.instructions: 0}
        self._trials = trials
        self._perform = perform
        self._evaluations = 0

    def evaluate(
        self, batch: list[int], candidate: _Candidate, capture_traces: bool = False
    ) -> "EvaluationBatch[str, None]":
        from gepa.core.adapter import EvaluationBatch

        self._evaluations += 1
        key = f"evaluation {self._evaluations}"
        scores = self._perform(self._scores(key, candidate[_TEXT], batch))
        return EvaluationBatch([None] * len(batch), [scores[position] for position in batch], [key] * len(batch))

    def _scores(self, key: str, instructions: str, batch: list[int]) -> Stages[dict[int, float]]:
        cases, positions = self.search.cases, sorted(set(batch))
        if len(positions) < cases.size:
            cases = yield from result_of(f"{key} cases", pick_cases(cases=cases, positions=positions))
        report = yield from self.search.measure(key, self.variants[instructions], cases, self._trials)
        return {position: case.mean or 0 for position, case in zip(positions, report.cases, strict=True)}

    def make_reflective_dataset(
        self, candidate: _Candidate, eval_batch: "EvaluationBatch[str, None]", components_to_update: list[str]
    ) -> _Feedback:
        """It only names the suite. A child job reads the runs, with graders' reasons and people's corrections."""
        return {_TEXT: [{"suite": key} for key in eval_batch.trajectories or ()]}

    def propose_new_texts(self, candidate: _Candidate, feedback: _Feedback, components: list[str]) -> _Candidate:
        return self._perform(self._propose(candidate[_TEXT], feedback[_TEXT][0]["suite"]))

    def _propose(self, parent: str, suite: str) -> Stages[_Candidate]:
        search = self.search
        number = len(search.rounds) + 1
        thrown_away = [tried for tried in search.rounds[-1:] if tried.problem]
        tried: Round = yield from search.rewrite(f"round {number}", self.variants[parent], suite, thrown_away)
        search.rounds.append(tried.model_copy(update={"parent": self.numbers[parent]}))
        if tried.problem:
            return {}
        self.variants[tried.instructions] = yield from search.revise(f"round {number}", tried.instructions)
        self.numbers[tried.instructions] = number
        return {_TEXT: tried.instructions}

    def log(self, message: str) -> None:
        """Stay silent, or the library would print its whole story again at each replay."""
