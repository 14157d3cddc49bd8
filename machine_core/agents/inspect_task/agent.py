"""Inspect runs a sample's solver and its scorers. We answer their calls, and decide whose fault any failure is."""

import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.gateway.serving import AgentEnding, serve
from machine_core.agents.inspect_task.pool import SharedProcesses, holding
from machine_core.agents.inspect_task.process import SECONDS_TO_LOAD, Errand, SampleErrand, TaskProcess
from machine_core.definition.machine import Machine
from machine_core.grading.expected import own_samples_only
from machine_core.models.route import Route
from machine_core.records.errors import MachineError, with_own_paths
from machine_core.records.faults import GraderFault, PauseJob, ProviderFault, StopReason
from machine_core.records.inspect_sample import DEFAULT_JUDGE, OWN_MODEL, InspectResult, InspectSample, TaskScore
from machine_core.records.messages import ToolResult
from machine_core.records.text import excerpt

_LIMITS: dict[str, StopReason] = {"context": "context_full", "time": "deadline"}
# No reply of a model's can cause these, wherever they are raised.
_OF_THE_SETUP = re.compile(r"(ModuleNotFound|Import|Prerequisite|Authentication)Error\b")
_PASSING = re.compile(r"(\w*(Connect|Timeout)|Sandbox|RemoteProtocol|HTTPStatus|RateLimit)\w*[(:]")


class _ProcessLost(Exception):
    """The process died or stopped answering, and any of the samples in it may be the cause."""


class InspectAgent(Agent):
    is_harness = False
    usual_concurrency = 64

    def __init__(self) -> None:
        self._processes = SharedProcesses()
        self._alone = threading.Lock()

    def run(self, context: RunContext) -> StopReason:
        if not (context.case and (sample := context.case.inspect)):
            raise MachineError(own_samples_only(context.machine))
        context.begin()
        try:
            return self._try(context, sample, is_alone=False)
        except _ProcessLost:
            with holding(self._alone, context.check_in):
                return self._try(context, sample, is_alone=True)

    def metrics(
        self, machine: Machine, route: Route, results: Iterable[InspectResult], check_in: Callable[[], None]
    ) -> list[TaskScore]:
        """Raise `GraderFault` if the task's metrics fail."""
        if not (samples := [result.for_metrics for result in results if result.for_metrics]):
            return []
        with (
            self._process(machine, route, check_in) as process,
            closing(Errand(process, "add up", samples=samples)) as errand,
        ):
            errand.wait_for_report(check_in, SECONDS_TO_LOAD)
            report = errand.report if errand.is_done else {}
        if "scores" not in report:
            raise GraderFault(excerpt(report.get("refusal", "Their process ended, or took too long."), 400))
        return [TaskScore.model_validate(score) for score in report["scores"]]

    def close(self) -> None:
        self._processes.close()

    def _process(
        self, machine: Machine, route: Route, check_in: Callable[[], None], *, is_alone: bool = False
    ) -> AbstractContextManager[TaskProcess]:
        routes = {**dict.fromkeys([OWN_MODEL, DEFAULT_JUDGE, *machine.models], route), **route.mapped}
        key = id(machine), route.model_dump_json(), is_alone  # The process keeps its machine, and so its id.
        return self._processes.using(
            key, lambda: TaskProcess(machine, route.python or machine.python, routes), check_in
        )

    def _try(self, context: RunContext, sample: InspectSample, *, is_alone: bool) -> StopReason:
        assert context.models and context.machine.inspect_task
        run = context.run
        with self._process(context.machine, context.models.route, context.check_in, is_alone=is_alone) as process:
            _require_same(sample.packages, process.task.packages)
            run.agent = f"{context.machine.inspect_task.name} ({_listed(sample.packages)})"
            run.inspect = InspectResult(scorers=process.task.scorers)

            def check_in() -> None:
                process.check()
                context.check_in()

            limits = context.deadline, context.machine.max_steps
            with closing(SampleErrand(process, sample.body, run.trial, *limits)) as errand:
                served = replace(context, check_in=check_in, deadline=errand.seconds)
                errand.wait_for_report(check_in, math.inf)  # A wait for a sandbox is not the run's time.
                if errand.report.get("has_started"):
                    errand.take_report().answer({})
                stop = serve(served, errand, lambda: _ending(process, errand.report, served, is_alone=is_alone))
                if not errand.is_done:
                    process.kill()
                    if not is_alone:
                        raise _ProcessLost
                return stop


def _ending(process: TaskProcess, report: Mapping[str, Any], context: RunContext, *, is_alone: bool) -> AgentEnding:
    process.check()
    process.require_sound(report)
    if "exit_code" in report:
        if not is_alone:
            raise _ProcessLost
        return AgentEnding(fault=process.crash(report["exit_code"]))
    if cause := report["client_fault"]:
        raise ProviderFault("rejected", f"Inspect could not make a call, or read its reply. {excerpt(cause, 400)}")
    failed, error = report.get("failed"), with_own_paths(report.get("error", ""))
    if _OF_THE_SETUP.match(error):
        raise process.cannot_run(error)
    if _PASSING.match(error):
        raise ProviderFault(
            "transient", f"The task's sandbox, or a service that it uses, failed: {excerpt(error, 400)}"
        )
    scorer_fault = f"The scorer raised {excerpt(error, 400)}" if failed == "scorer" else None
    context.run.inspect = InspectResult(scorers=process.task.scorers, scorer_fault=scorer_fault, **report)
    if failed == "solver" and not context.run.replies:
        raise ProviderFault("rejected", f"The task failed before its model had answered: {excerpt(error, 400)}")
    if failed == "solver":
        trace = with_own_paths(report["traceback"])
        raised = report["tool"] and ToolResult(
            call_id="", name=report["tool"], text=error, is_error=True, exception=excerpt(error, 200), traceback=trace
        )
        return AgentEnding(fault=f"{trace}\n{error}", raised=raised)
    limit = report["limit"]
    return AgentEnding(report["answer"], limit=_LIMITS.get(limit, "step_limit") if limit else None)


def _require_same(read_by: Mapping[str, str], here: Mapping[str, str]) -> None:
    if read_by != here:
        raise PauseJob(
            f"The task's samples were read by {_listed(read_by)}, but a worker has {_listed(here)}. "
            "Install the same, or start a new job. For a schedule, add it again."
        )


def _listed(packages: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in packages.items())
