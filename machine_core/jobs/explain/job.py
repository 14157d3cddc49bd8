"""In this job a model reads a sample of the failed runs, proposes causes, and then assigns every failed run to one."""

from collections import Counter
from hashlib import sha256
from typing import Any, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.grading.material import fitted
from machine_core.jobs.explain.evidence import ReadRuns
from machine_core.jobs.explain.explanation import Diagnosis, Explanation, SuiteRuns, Trial, by_case, explained
from machine_core.jobs.reading import Readings, RunReading, StagedReading, UnusableReply, answer_to
from machine_core.jobs.shared_steps import asked_route, described
from machine_core.jobs.spec import JobFailed, Stages, result_of
from machine_core.jobs.step import StepContext, step
from machine_core.models.prompt import JUDGE_OUTPUT_TOKENS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.run import Stopwatch
from machine_core.records.text import excerpt, plural, well_formed

SAMPLE = 40
OTHER, UNREAD = "None of the proposed causes", "Unexplained: the model gave no answer that held up"

_MOST_CAUSES = 8
_MOST_UNUSABLE = 1 / 3
_NONE = "none"
_A_CAUSE = "<one short sentence>"  # A weak model copies this from the form.

_AGENT = """\
The agent's purpose: {intent}
Its runs are graded on:
{criteria}"""

_FIND = """\
You find out why one run of an AI agent failed.

{agent}

Say what the agent did wrong, or what went wrong around it, in one sentence that would fit other runs with the same
problem. Name the first mistake, and not the grader's verdict that followed from it. Parts named passing-trial come from
another run of the same task, which passed: use them to see the difference, and quote only the failed run."""

_PROPOSE = """\
You sort the failures of an AI agent by their causes.

{agent}

Each finding says why one run failed. Propose the fewest causes that cover them, and at most {most}. A cause is a short
sentence about one problem that someone could fix. No two may overlap, and none may name a particular run."""

_ASSIGN = """\
You say which cause best explains why one run of an AI agent failed.

{agent}

The causes:
{causes}

Answer with the number of one cause, or with "{none}" if none of them fits. Quote the failed run."""


class Causes(Record):
    causes: list[str]


def _proposing(asked: Any, routing: Routing) -> tuple[Route, int, int]:
    return asked_route(routing, asked.machine, None), sum(map(len, asked.findings)), JUDGE_OUTPUT_TOKENS


@step("model", calls=[_proposing])
def propose_causes(context: StepContext, *, machine: Manifest, findings: list[str]) -> Causes:
    def accept(reply: dict[str, Any]) -> Causes:
        listed = reply["causes"] if isinstance(reply.get("causes"), list) else []
        texts = (excerpt(well_formed(one), 200) for one in listed if isinstance(one, str))
        if not (causes := [cause for cause in dict.fromkeys(texts) if cause not in ("", OTHER, UNREAD, _A_CAUSE)]):
            raise UnusableReply("The causes must be a list of your own sentences.")
        return Causes(causes=causes[:_MOST_CAUSES])

    model = context.model(asked_route(context.job.routing, machine, None), Stopwatch(), lambda request: None)
    task = _PROPOSE.format(agent=_AGENT.format(**described(machine)), most=_MOST_CAUSES)
    fields, form = {"causes": {"type": "array", "items": {"type": "string"}}}, {"causes": [_A_CAUSE]}
    try:
        parts = [("finding", finding) for finding in findings]
        return fitted(parts, lambda shown: answer_to(model, task, shown, fields, form, accept))[0]
    except UnusableReply as problem:
        raise JobFailed(f"The model proposed no causes. {problem} Try a stronger --model.") from None


class ExplainSpec(StagedReading):
    Result = Explanation
    kind: Literal["explain"] = "explain"

    suites: list[SuiteRuns] = Field(min_length=1, max_length=2, description="The second is compared with the first.")

    def stages(self) -> Stages[Explanation]:
        agent, sample = _AGENT.format(**described(self.machine)), self._sample()
        first = self._reading(_FIND.format(agent=agent), sample, beside=self._passing_trials(sample))
        found: Readings = yield from result_of("findings", first)
        findings = _held_up(found.readings)
        proposed: Causes = yield from result_of("causes", propose_causes(machine=self.machine, findings=findings))
        causes = {str(number): cause for number, cause in enumerate(proposed.causes, 1)}
        task = _ASSIGN.format(agent=agent, causes="\n".join(map(". ".join, causes.items())), none=_NONE)
        failed = [one for suite in self.suites for one in suite.failed]
        last = self._reading(task, failed, answers=[*causes, _NONE], unquoted=[_NONE])
        assigned: Readings = yield from result_of("assignment", last)

        def finding(reading: RunReading | None) -> Diagnosis:
            if not (reading and reading.answer):
                return Diagnosis((UNREAD,), "")
            return Diagnosis((causes.get(reading.answer, OTHER),), reading.quote)

        readings = assigned.by_run
        return explained(self.suites, {one.run: finding(readings.get(one.run)) for one in failed}, assigned.model)

    def _reading(self, task: str, trials: list[Trial], **settings: Any) -> ReadRuns:
        graded_in = {one.run: one.graded_in for one in trials}
        return ReadRuns(machine=self.machine, task=task, runs=list(graded_in), graded_in=graded_in, **settings)

    def _sample(self) -> list[Trial]:
        """Take the failed cases in a random order, and each once before any twice."""
        ranked = [
            (place, sha256(one.run.encode()).digest(), one)
            for suite in self.suites
            for failures in by_case(suite.failed).values()
            for place, one in enumerate(failures)
        ]
        return [one for *_, one in sorted(ranked)[:SAMPLE]]

    def _passing_trials(self, failed: list[Trial]) -> dict[str, str]:
        """One of the same suite is preferred, since it differs from the failed run only by chance."""
        passing = {(one.graded_in, one.case): one.run for suite in self.suites for one in suite.trials if one.passed}
        anywhere = {case: run for (_, case), run in passing.items()}
        return {
            one.run: passing.get((one.graded_in, one.case), anywhere[one.case])
            for one in failed
            if one.case in anywhere
        }


def _held_up(readings: list[RunReading]) -> list[str]:
    """Give the findings, or stop before a model that cannot read these runs is paid to sort them all."""
    if not readings:
        raise JobFailed("No run of the sample was read, since every call failed.")
    problems = Counter(one.reason for one in readings if one.answer is None)
    if problems.total() > _MOST_UNUSABLE * len(readings):
        counted = f"{problems.total():,} of its {plural(len(readings), 'finding')} did not hold up"
        commonest = problems.most_common(1)[0][0].partition(". ")[0].removesuffix(".")
        raise JobFailed(f"The model cannot explain these runs: {counted}. {commonest}. Try a stronger --model.")
    return [one.reason for one in readings if one.answer is not None]
