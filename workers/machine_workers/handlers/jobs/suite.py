"""Making a suite's runs. Each starts from what earlier attempts stored, so nothing paid for is done twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from machine_core.agents.chat_input import answer_case
from machine_core.agents.context import RunContext
from machine_core.agents.conversation import Side, converse
from machine_core.agents.files import sandbox_for
from machine_core.agents.registry import agent_for
from machine_core.agents.task_steps import work_through_steps
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.machine import Machine
from machine_core.grading.expected import require_gradable
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import Report
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.prompt import Model
from machine_core.records.case import Case
from machine_core.records.faults import ProviderFault
from machine_core.records.interruptions import PauseJob
from machine_core.records.messages import AssistantMessage, Message, ToolResult
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_core.records.text import excerpt
from machine_core.sandbox.environments.patch import recorded
from machine_workers.handlers.jobs.grade import grade
from machine_workers.runtime import tool_checks
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.runtime.journal import Journal, JournaledModel
from machine_workers.runtime.token_keeper import TokenKeeper
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import first_version, results


def trial(attempt: Attempt, spec: SuiteSpec) -> None:
    claim, job = attempt.claim, attempt.job
    assert attempt.case
    origin = Origin(job.project, job.member, job.id, claim.case_set, claim.case_position, spec.cases.held_out)
    if spec.grade and not claim.run:  # Our clients have checked this, but a job may also come straight to the API.
        require_gradable(attempt.machine(spec.graded_by.snapshot), [attempt.case])
    run = attempt.stored_run() or _new_run(attempt, spec, attempt.case)

    if run.stop_reason is None:
        try:
            _make(attempt, spec, attempt.case, run, origin)
        finally:
            if run.error or run.stop_reason or any(side.requests or side.replies for side in run.sides):
                attempt.note(RunRows.of(run, origin, None, graded_in=job.id))
        if spec.grade:
            attempt.keep()
    if spec.grade:
        grade(attempt, spec, run, origin)


def report(attempt: Attempt, spec: SuiteSpec | GradeSpec) -> Report:
    job, database = attempt.job, attempt.host.database
    if isinstance(spec, SuiteSpec) and first_version.may_make(spec, job.routing):
        with database.write() as tx:
            job = replace(job, version=first_version.settle(tx, job.id, spec))
    return results.report_so_far(database, job, spec)


def _new_run(attempt: Attempt, spec: SuiteSpec, case: Case) -> Run:
    route = spec.agent_route(attempt.job.routing)
    run = Run(
        machine=spec.machine.name,
        version=attempt.job.version,
        snapshot=spec.machine.snapshot,
        harness=route.harness,
        model=route.recorded_name,
        agent=spec.machine.agent.title if spec.machine.agent else None,
        case_id=case.id,
        trial=attempt.claim.trial,
        input=case.input,
        expected=case.expected,
        metadata=case.metadata,
        files=case.files,
    )
    attempt.emit("run.started", run.id, machine=run.machine, case=case.id, trial=run.trial, harness=run.harness)
    return run


def _make(attempt: Attempt, spec: SuiteSpec, case: Case, run: Run, origin: Origin) -> None:
    loaded, routing = attempt.loaded(spec.machine.snapshot), attempt.job.routing
    clock, deadline = Stopwatch.continuing(run), attempt.host.settings.run_timeout
    deadline = (case.harbor and case.harbor.agent_seconds) or deadline
    run.error = None
    if (here := loaded.manifest.agent) and (asked := spec.machine.agent) and here.installed != asked.installed:
        raise PauseJob(f"The job is to measure {asked.title}, but a worker has {here.installed}. Install the same.")
    if counterpart := loaded.counterpart:
        if case.input_messages or case.follow_ups:
            raise TaskFailed("The input is a counterpart's brief, so it must be text, not messages or turns.")
        route = routing.agent(counterpart.model)
        run.counterpart = run.counterpart or Run(
            machine=counterpart.name, harness=route.harness, model=route.name, input=run.input
        )
    is_free = any(route.is_free for route in spec.speaker_routes(routing))
    journal = Journal(attempt, run, origin, is_free=is_free)

    @contextmanager
    def side(machine: Machine, own: Run) -> Iterator[Side]:
        route = spec.agent_route(routing) if own is run else routing.agent(machine.model)
        model: Model = JournaledModel(attempt.model(route, clock, own.note_request), journal)
        if route.weights:
            model = TokenKeeper(model, attempt.host.batches, run.id)
        tool_checks.take_back_failed_call(attempt, own)
        environment = (case.environment or machine.environment) if own is run and machine.uses_files else None
        with (
            recorded(own, attempt.environments.open(environment, own.files))
            if environment
            else sandbox_for(machine, own, attempt.sandbox)
        ) as sandbox:
            files = journal.track(own, sandbox) if sandbox else None
            file_tools = {tool.name for tool in machine.tools if tool.sandbox_parameters}

            def on_message(message: Message) -> None:
                _announce(attempt, run.id, machine, message)
                if isinstance(message, ToolResult):
                    journal.write(files if message.name in file_tools else None)
                    tool_checks.check(attempt, message)
                elif isinstance(message, AssistantMessage) and message.tool_calls:
                    journal.write()

            toolbox = Toolbox(machine.tools, clock, sandbox)
            check_in, save_files = partial(attempt.meter.wait, 0), partial(journal.write, files)
            context = RunContext(machine, own, model, toolbox, on_message, deadline, check_in, save_files)
            yield Side(agent_for(route), context)
            if environment:  # it is graded from these, however its agent ended
                save_files()

    try:
        with side(loaded.machine, run) as main:
            if counterpart and run.counterpart:
                with side(counterpart, run.counterpart) as other:
                    run.stop_reason = converse(main, other)
            elif case.harbor and (case.harbor.later_steps or case.harbor.workdir) and main.machine.uses_files:
                run.stop_reason = work_through_steps(main, case)
            else:
                run.stop_reason = answer_case(main, case)
    except ProviderFault as fault:
        run.error = str(fault)
        raise TaskFailed(run.error, is_rejection=not fault.is_passing) from None


def _announce(attempt: Attempt, run: str, machine: Machine, message: Message) -> None:
    if isinstance(message, AssistantMessage):
        calls = [excerpt(call.name) for call in message.tool_calls]
        attempt.emit("run.replied", run, machine=machine.name, text=excerpt(message.text), calls=calls)
    elif isinstance(message, ToolResult):
        attempt.emit("run.used_tool", run, machine=machine.name, tool=excerpt(message.name), failed=message.is_error)
