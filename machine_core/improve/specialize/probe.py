"""This module loads a child and tries its checks. That runs the child's code, so it only runs in the sandbox.

It reports what it saw, and draws no conclusion: that is done outside, where the child cannot reach.
"""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NoReturn

from pydantic import Field

from machine_core.definition.loading import load_snapshot
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import Criterion, Grading
from machine_core.definition.snapshot import Snapshot
from machine_core.grading.common import Check
from machine_core.records.base import Record
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run

CPU_SECONDS = 2.0


class Sample(Record):
    kind: str = Field(description="Completes `a run that ...`.")
    run: Run


class CheckTrial(Record):
    scores: list[float] = Field(description="Of the samples in order, as far as the first fault.")
    fault: str | None = None
    reads: list[str] = Field(description="The attributes of a run that it read, or that its code names.")


class Observations(Record):
    load_error: str | None = None
    manifest: Manifest | None = None
    replaced: list[str] = Field(default_factory=list, description="Inherited checks whose code is not the parent's.")
    checks: dict[str, CheckTrial] = Field(default_factory=dict)


def observe(parent: Snapshot, child: Snapshot | None, samples: Sequence[Sample]) -> Observations:
    """Without a child, this only finds whether the parent loads here."""
    try:
        started = time.process_time()
        inherited = load_snapshot(parent).machine
        if child is None:
            return Observations()
        with _cpu_limit(CPU_SECONDS + 2 * (time.process_time() - started)):  # it imports its parent afresh
            loaded = load_snapshot(child)
    except DefinitionError as error:
        return Observations(load_error=str(error))
    machine = loaded.machine
    return Observations(
        manifest=loaded.manifest,
        replaced=[name for name in inherited.rubric if _code_of(machine, name) != _code_of(inherited, name)],
        checks={
            name: _try(grader, machine.rubric[name], samples)
            for name, grader in machine.evaluator.items()
            if name not in inherited.rubric and isinstance(grader, Check)
        },
    )


def _code_of(machine: Machine, criterion: str) -> object:
    return getattr(getattr(machine.evaluator.get(criterion), "function", None), "__code__", None)


def _try(check: Check, criterion: Criterion, samples: Sequence[Sample]) -> CheckTrial:
    # A check may return early on every sample, so what it could read counts as well as what it did read.
    reads = _names_in(check.function, set())

    class Watched(Run):
        def __getattribute__(self, name: str) -> Any:
            reads.add(name)
            return super().__getattribute__(name)

    scores, fault = [], None
    for sample in samples:
        run = Watched.model_construct(**dict(sample.run.model_copy(deep=True)))
        try:
            with _cpu_limit(CPU_SECONDS):
                scores.append(check.grade(criterion, Grading(run, "", None, unavailable, unavailable)).value)
        except (Exception, SystemExit) as error:
            fault = str(error) if isinstance(error, GraderFault) else f"It raised {describe(error)}"
            break
    return CheckTrial(scores=scores, fault=fault, reads=sorted(reads & {*Run.model_fields, *vars(Run)}))


def unavailable(*_: object, **__: object) -> NoReturn:
    raise GraderFault("A check is given the run alone.")


def _names_in(function: object, seen: set[FunctionType]) -> set[str]:
    """List every name in the function's code, and in that of the functions it refers to."""
    if isinstance(function, partial):
        return _names_in(function.func, seen)
    if not isinstance(function, FunctionType) or function in seen:
        return set()
    seen.add(function)
    names = set(_code_names(function.__code__))
    referred = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            referred.append(cell.cell_contents)
    return names.union(*(_names_in(other, seen) for other in referred))


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_names(constant)


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Stop the code by an exception, which names the line. Code that catches it meets the sandbox's own limit."""

    def stop(*_: object) -> NoReturn:
        raise TimeoutError("it kept running, and was stopped")

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
