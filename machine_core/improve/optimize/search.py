"""A search measures some instructions, reads their failures, and asks for a rewrite. The greedy one keeps the best."""

from dataclasses import dataclass, field

from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.improve.gate.propose import revise
from machine_core.improve.optimize.lessons import Focus, Lesson, Lessons, lessons
from machine_core.improve.optimize.rewriting import Round, leak_in, read_rewrite, rewrite_prompt
from machine_core.jobs.report import Report
from machine_core.jobs.shared_steps import ask
from machine_core.jobs.spec import JobFailed, Stages, result_of
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import CaseSet


@dataclass(frozen=True)
class Variant:
    """A variant is the machine with some instructions of its own."""

    machine: Manifest
    instructions: str


@dataclass(frozen=True)
class Found:
    baseline: float
    best: Manifest | None  # if any scored above the baseline


@dataclass
class Search:
    start: Variant
    cases: CaseSet
    held_out: CaseSet | None
    optimizer_model: str | None
    focus: Focus | None = None
    rounds: list[Round] = field(default_factory=list)
    rollouts: int = 0
    measured: set[str] = field(default_factory=set)  # the instructions that have run on every case
    _shown: dict[tuple[str, ...], Lesson] = field(default_factory=dict)  # one for each case

    def measure(self, key: str, variant: Variant, cases: CaseSet, trials: int) -> Stages[Report]:
        suite = SuiteSpec(machine=variant.machine, cases=cases, trials=trials, rubric=self.start.machine)
        report: Report = yield from result_of(key, suite)
        require_complete(key, report)
        self.rollouts += report.planned
        if cases == self.cases:
            if not report.planned:
                raise JobFailed(f"{key}: no task can measure an agent. {report.warnings[0]}")
            self.measured.add(variant.instructions)
        return report

    def rewrite(self, name: str, variant: Variant, suite: str, told: list[Round]) -> Stages[Round]:
        """Rewrite from the failures of the child whose key is `suite`. The model also sees the rounds in `told`."""
        reading = lessons(suite=suite, cases=self.cases, held_out=self.held_out, focus=self.focus)
        read: Lessons = yield from result_of(f"{name} lessons", reading)
        self._shown |= {(lesson.input, *lesson.answers): lesson for lesson in read.lessons}
        prompt = rewrite_prompt(variant.machine, variant.instructions, read.lessons, told)
        asking = ask(machine=self.start.machine, model=self.optimizer_model, prompt=prompt)
        tried = read_rewrite((yield from result_of(f"{name} rewrite", asking)))
        return tried if tried.problem else Round(instructions=tried.instructions, problem=self._problem(tried))

    def _problem(self, tried: Round) -> str | None:
        leak = leak_in(tried.instructions, self.start.machine.instructions, list(self._shown.values()))
        return leak or ("it has been tried already" if tried.instructions in self.measured else None)

    def revise(self, name: str, instructions: str) -> Stages[Variant]:
        revising = revise(machine=self.start.machine, files={INSTRUCTIONS_FILE: instructions + "\n"})
        return Variant((yield from result_of(f"{name} snapshot", revising)), instructions)


def require_complete(key: str, *reports: Report) -> None:
    """A resume retries only a job's last children, so going on now would build on the gap for good."""
    for report in reports:
        if not report.is_complete:
            cause = next(iter(report.error_causes), "")
            raise JobFailed(f"{key}: {report.errors:,} of {report.planned:,} trials ended without a score. {cause}")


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
