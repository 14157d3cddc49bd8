"""Finding where a job of many stages stands, by running it again over what its children gave."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

from machine_core.jobs.spec import JobFailed, JobSpec, StagedSpec
from machine_core.records.base import Record


@dataclass(frozen=True)
class EndedChild:
    digest: str
    result: Record
    read_spec: Callable[[], JobSpec]  # seldom needed, and it can be large

    def answers(self, spec: JobSpec) -> bool:
        return self.digest == spec.digest or spec.asks_the_same_as(self.read_spec())


@dataclass(frozen=True)
class NextChildren:
    specs: Mapping[str, JobSpec]
    continues_as: StagedSpec | None = None  # the spec that asks for them, if it is a new one


def replay(spec: StagedSpec, ended: Mapping[str, EndedChild]) -> Record | NextChildren:
    """Give the job's result if its children suffice, and else the children that it needs next."""
    outcome = _replay(spec, ended)
    while isinstance(outcome, StagedSpec):
        spec, outcome = outcome, _replay(outcome, {})
        if isinstance(outcome, NextChildren):
            return NextChildren(outcome.specs, spec)
    return outcome


def _replay(spec: StagedSpec, ended: Mapping[str, EndedChild]) -> Record | NextChildren:
    unused = set(ended)
    with closing(spec.stages()) as stages:
        try:
            wanted = next(stages)
            while True:
                for key, child in wanted.items():
                    if key in ended and not ended[key].answers(child):
                        raise _diverged(key)
                unused -= wanted.keys()
                if missing := {key: child for key, child in wanted.items() if key not in ended}:
                    outcome: Record | NextChildren = NextChildren(missing)
                    break
                wanted = stages.send({key: ended[key].result for key in wanted})
        except StopIteration as end:
            outcome = end.value
    if unused:
        raise _diverged(min(unused))
    return outcome


def _diverged(key: str) -> JobFailed:
    return JobFailed(
        f"On replay the job no longer asks for the same {key!r} as it did. "
        "That can follow an upgrade in mid-job; its runs are kept, but the job must be submitted again."
    )
