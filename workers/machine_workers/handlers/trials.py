"""Making a suite's runs. Each starts from what earlier attempts stored, so nothing paid for is done twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from machine_core.definition.case import Case
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.harnesses import agent_for
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import Report
from machine_core.jobs.suite import SuiteSpec
from machine_core.providers.model import ProviderFault
from machine_core.running.changes import sandbox_for
from machine_core.running.context import RunContext
from machine_core.running.conversation import Side, converse
from machine_core.running.run import Run
from machine_core.running.stopwatch import Stopwatch
from machine_core.running.toolbox import Toolbox
from machine_core.running.trajectory import AssistantMessage, Message, ToolResult
from machine_core.text import excerpt
from machine_workers.attempt import Attempt, TaskFailed
from machine_workers.handlers.grading import grade
from machine_workers.store import results
from machine_workers.store.runs import Origin, RunRows


def trial(attempt: Attempt, spec: SuiteSpec) -> None:
    claim, order = attempt.claim, attempt.order
    assert attempt.case
    origin = Origin(order.project, order.member, order.id, claim.case_set, claim.case_position, spec.cases.held_out)
    run = Run.model_validate_json(claim.trajectory) if claim.trajectory else _new_run(attempt, spec, attempt.case)

    if run.stop_reason is None:
        try:
            _make(attempt, spec.machine, run)
        finally:
            if run.error or any(side.requests for side in run.sides):
                attempt.note(RunRows.of(run, origin, None, graded_in=order.id))
        if spec.grade:
            attempt.keep()
    if spec.grade:
        grade(attempt, spec.graded_by, run, origin)


def report(attempt: Attempt, spec: SuiteSpec | GradeSpec) -> Report:
    return results.report_so_far(attempt.host.database, attempt.order, spec)


def _new_run(attempt: Attempt, spec: SuiteSpec, case: Case) -> Run:
    route = attempt.order.routing.agent(spec.machine.model)
    run = Run(
        machine=spec.machine.name,
        version=attempt.order.version,
        snapshot=spec.machine.snapshot,
        harness=route.harness,
        model=route.model,
        case_id=case.id,
        trial=attempt.claim.trial,
        input=case.input,
        expected=case.expected,
        metadata=case.metadata,
        files=case.files,
    )
    attempt.emit("run.started", run.id, machine=run.machine, case=case.id, trial=run.trial, harness=run.harness)
    return run


def _make(attempt: Attempt, manifest: Manifest, run: Run) -> None:
    machine = attempt.machine(manifest.snapshot)
    counterpart = attempt.host.machine(manifest.snapshot).counterpart
    clock, deadline = Stopwatch.continuing(run), attempt.host.settings.run_timeout
    run.error = None

    @contextmanager
    def side(machine: Machine, own: Run) -> Iterator[Side]:
        route = attempt.order.routing.agent(machine.model)
        model = attempt.model(route, clock, own.note_request)
        with sandbox_for(machine, own, attempt.sandbox) as sandbox:
            toolbox, announce = Toolbox(machine.tools, clock, sandbox), partial(_announce, attempt, run.id, machine)
            yield Side(agent_for(route), RunContext(machine, own, model, toolbox, announce, deadline))

    try:
        with side(machine, run) as main:
            if counterpart:
                route = attempt.order.routing.agent(counterpart.model)
                run.counterpart = run.counterpart or Run(
                    machine=counterpart.name, harness=route.harness, model=route.model, input=run.input
                )
                with side(counterpart, run.counterpart) as other:
                    run.stop_reason = converse(main, other)
            else:
                run.stop_reason = main.agent(main.context)
    except ProviderFault as fault:
        run.error = str(fault)
        raise TaskFailed(run.error) from None


def _announce(attempt: Attempt, run: str, machine: Machine, message: Message) -> None:
    if isinstance(message, AssistantMessage):
        calls = [excerpt(call.name) for call in message.tool_calls]
        attempt.emit("run.replied", run, machine=machine.name, text=excerpt(message.text), calls=calls)
    elif isinstance(message, ToolResult):
        attempt.emit("run.used_tool", run, machine=machine.name, tool=excerpt(message.name), failed=message.is_error)
