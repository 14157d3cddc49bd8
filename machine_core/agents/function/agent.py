"""A function can be the agent."""

from contextlib import closing
from typing import Any

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.function.process import AgentProcess, ProcessPool
from machine_core.agents.gateway.serving import AgentEnding, serve, serve_import
from machine_core.agents.guest_process import require_own_gateway
from machine_core.agents.task import task_of, text_of
from machine_core.definition.agent import ONE_ARGUMENT, AgentTask, Argument, argument_for
from machine_core.definition.machine import Machine
from machine_core.records.errors import with_own_paths
from machine_core.records.faults import PauseJob, StopReason
from machine_core.records.files import tree_problem
from machine_core.records.run import Run
from machine_core.records.text import excerpt

SECONDS_TO_START = 300.0


class FunctionAgent(Agent):
    is_harness = False
    usual_concurrency = 16  # each is a process

    def __init__(self) -> None:
        self._pool = ProcessPool()

    def run(self, context: RunContext) -> StopReason:
        machine, task = context.machine, task_of(context)
        python = (context.models and context.models.route.python) or machine.python
        process = self._pool.take(
            lambda idle: idle.machine is machine and idle.python == python,
            lambda: _started(AgentProcess(machine, python), context),
            context.check_in,
        )
        is_reusable = False
        try:
            process.begin(_given(task, process.argument))
            stop = serve(context, process, lambda: _ending(process, context.run))
            is_reusable = process.is_done and process.report.get("is_busy") is False
            return stop
        finally:
            if is_reusable:
                self._pool.give_back(process)
            else:
                process.close()

    def argument_of(self, machine: Machine, python: str | None) -> Argument | None:
        """Ask one of the function's own processes. Give None if its import calls a model, which needs a run."""
        with closing(AgentProcess(machine, python or machine.python)) as process:
            return None if process.next_request(SECONDS_TO_START) else _argument_of(process)

    def close(self) -> None:
        self._pool.close_idle(0)


def _started(process: AgentProcess, context: RunContext) -> AgentProcess:
    try:
        serve_import(context, process, SECONDS_TO_START)
        process.argument = _argument_of(process)
    except BaseException:
        process.close()
        raise
    return process


def _argument_of(process: AgentProcess) -> Argument:
    if not process.is_done:
        raise _cannot_start(f"Importing it took more than {SECONDS_TO_START:g} s.")
    if "exit_code" in (report := process.report):
        raise _cannot_start(f"Exit code {report['exit_code']}: {process.output_tail()[-400:]}")
    _require_sound_setup(report)
    if not report["parameter"]:
        raise _cannot_start(ONE_ARGUMENT)
    return argument_for(*report["parameter"])


def _given(task: AgentTask, argument: Argument) -> object:
    return vars(task) if argument == "task" else task.messages if argument == "messages" else text_of(task)


def _cannot_start(cause: str) -> PauseJob:
    return PauseJob(f"The agent cannot start. {excerpt(with_own_paths(cause), 600)}")


def _require_sound_setup(report: dict[str, Any]) -> None:
    require_own_gateway(report)
    if "cannot_start" in report:
        raise _cannot_start(report["cannot_start"])


def _ending(process: AgentProcess, run: Run) -> AgentEnding:
    _require_sound_setup(report := process.report)
    if "exit_code" in report:
        return AgentEnding(fault=process.crash(report["exit_code"]))
    if "missing_file" in report and not run.replies:  # No model can have chosen that path.
        raise _cannot_start(f"{report['missing_file']}. Put it in the machine's folder, or where the workers run.")
    if "fault" in report:
        return AgentEnding(fault=with_own_paths(report["fault"]))
    if (files := report["files"]) is not None:
        if problem := tree_problem(files):
            return AgentEnding(fault=f"It left files that no folder could hold: {problem}.")
        run.file_changes.clear()  # in place, since a turn's run is a shallow copy of the whole
        run.file_changes.update(dict.fromkeys(run.files.keys() - files.keys()))
        run.file_changes.update({path: new for path, new in files.items() if new != run.files.get(path)})
    return AgentEnding(report["answer"])
