"""Before anything is spent on a task, its tests must pass its solution and fail no work.

This decides for the whole task whether it counts. So no run is ever kept or dropped for the score that it got.
"""

from collections.abc import Iterator
from dataclasses import replace

from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.environments.access import withheld
from machine_core.sandbox.environments.cache import Cache, key_of
from machine_core.sandbox.environments.settings import EnvironmentSettings
from machine_core.sandbox.protocol import Environments
from machine_core.sandbox.tasks.harbor import NotReady
from machine_core.sandbox.tasks.work import control, run_tests_on, stored_verdict
from machine_core.sandbox.test_runners.run_tests import MissingProgram, Verdict

_INSTALL = "Install podman or Docker on every sandbox worker."


class _Outcome(Record):
    job: str
    flaw: str | None


def verdict_on(run: Run, case: Case, environments: Environments) -> Verdict:
    """Tests that have been changed since the run, or that run on another host, must pass their controls too."""
    if not (verdict := stored_verdict(run, case)):
        if flaw := cached_flaw(case, environments):
            raise GraderFault(flaw)
        verdict = run_tests_on(run, case, environments)
    return replace(verdict, score=min(max(verdict.score, 0), 1))


def cached_flaw(case: Case, environments: Environments) -> str | None:
    """Each host checks a sound task once, and a flawed one once for each job, since the cause may have passed."""
    assert case.environment
    settings = EnvironmentSettings.read()
    cache = Cache(settings, lambda line: environments.wait(0))
    content = case.model_dump(mode="json", exclude={"id", "input", "follow_ups", "metadata"}, exclude_defaults=True)
    key = key_of([content, environments.engine_for(case.environment), settings.model_dump(mode="json")])
    with cache.locked(f"{key}.controlling"):
        file = cache.folder / f"{key}.control"
        known = _Outcome.model_validate_json(file.read_bytes()) if file.exists() else None
        if not known or (known.flaw and known.job != environments.job):
            known = _Outcome(job=environments.job, flaw=flaw_in(case, environments))
            (draft := file.with_suffix(".draft")).write_text(known.model_dump_json())
            draft.rename(file)
    return known.flaw


def flaw_in(case: Case, environments: Environments) -> str | None:
    """Say why the task cannot measure an agent here, if it cannot."""
    assert case.environment
    if refusal := next(_refusals(case), None):
        return refusal
    lacks_engine = case.environment.needs_container and not environments.engine_for(case.environment)
    if lacks_engine and (need := _need_of_container(case)):
        raise SandboxFault(f"The task {case.id} needs a container, since {need}. {_INSTALL}")
    try:
        flaw = _flaw_with_solution(case, environments) if has_solution(case) else None
    except (NotReady, MissingProgram) as failure:
        flaw = str(failure)
    if flaw and lacks_engine:
        raise SandboxFault(f"The task {case.id} needs a container. {_INSTALL} Under bubblewrap: {flaw}")
    try:
        return flaw or _flaw_without_work(case, environments)
    except (NotReady, MissingProgram) as failure:
        return str(failure)


def has_solution(case: Case) -> bool:
    return (
        all(step.solution for step in case.harbor.steps)
        if case.harbor
        else bool(case.swe_bench and case.swe_bench.patch)
    )


def _refusals(case: Case) -> Iterator[str]:
    assert case.environment
    environment, settings = case.environment, EnvironmentSettings.read()
    steps = case.harbor.steps if case.harbor else []
    asked = [
        environment.task_variables,
        *(one for step in steps for one in (step.test_variables, step.solution_variables)),
    ]
    if names := sorted({name for variables in asked for name in withheld(variables, environment.access)}):
        yield f"It needs the host's {', '.join(names)}. Give {' '.join(f'--pass-env {name}' for name in names)}."
    if _asks_for_network(case) and environment.access.network is None and not has_solution(case):
        yield "It asks for the network, and has no solution to try without. Give --allow-network, or --no-network."
    if steps and environment.container and (environment.memory_mb or 0) > settings.memory_mb:
        yield f"It asks for {environment.memory_mb:,} MiB of memory. Raise MACHINE_ENV_MEMORY_MB on the workers."


def _need_of_container(case: Case) -> str | None:
    assert case.environment
    if _asks_for_network(case) and case.environment.access.network:
        return "it is to have the network"
    if any(phase.user not in (None, "root", "0") for phase in (case.harbor.phases if case.harbor else ())):
        return "it names a user"
    return None if has_solution(case) else "it has no solution to show that it runs under bubblewrap"


def _asks_for_network(case: Case) -> bool:
    assert case.environment
    return case.environment.network or any(phase.network for phase in (case.harbor.phases if case.harbor else ()))


def _flaw_with_solution(case: Case, environments: Environments) -> str | None:
    verdict = control(case, environments, with_solution=True)
    if verdict.score == 1:
        return None
    if verdict.score > 1:
        return _out_of_range(verdict)
    if _is_denied_network(case):
        return _shown("It asks for the network, and its solution fails with none. Give --allow-network.", verdict)
    return _shown("Its solution fails its tests.", verdict)


def _flaw_without_work(case: Case, environments: Environments) -> str | None:
    """A solution that passes has shown that the tests work. Without one, any sign of trouble in them is enough."""
    verdict = control(case, environments, with_solution=False)
    if verdict.score == 1:
        return "It passes with no work."
    if not 0 <= verdict.score < 1:
        return _out_of_range(verdict)
    if verdict.doubt and not has_solution(case):
        remedy = " Give --allow-network." * _is_denied_network(case)
        return _shown(f"It has no solution to show that it can be passed, and {verdict.doubt}.{remedy}", verdict)
    return None


def _is_denied_network(case: Case) -> bool:
    assert case.environment
    return _asks_for_network(case) and not case.environment.access.network


def _out_of_range(verdict: Verdict) -> str:
    return f"Its reward is {verdict.score:g}, and a score must be from 0 to 1. Scale it in tests/test.sh."


def _shown(flaw: str, verdict: Verdict) -> str:
    return f"{flaw}\nThe tests gave: {verdict.summary}.\n{verdict.output}".strip()
