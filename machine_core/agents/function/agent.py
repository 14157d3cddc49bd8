"""A run whose agent is a function."""

import signal
from contextlib import closing

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.function.pool import AgentProcess, ProcessPool, cannot_start, started
from machine_core.agents.gateway.serving import AgentEnding, serve
from machine_core.agents.gateway.task import task_of
from machine_core.definition.machine import Machine
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.paths import tree_problem
from machine_core.records.run import Run


class FunctionAgent(Agent):
    is_harness = False
    usual_concurrency = 16  # each is a process

    def __init__(self) -> None:
        self._pool = ProcessPool()

    def run(self, context: RunContext) -> StopReason:
        task, pool = task_of(context), self._pool
        process, is_reusable = pool.take(context.machine, context.check_in), False
        try:
            process.begin(task)
            stop = serve(context, process, lambda: _ending(process, context.run))
            is_reusable = process.is_done and process.report.get("is_busy") is False
            return stop
        finally:
            if is_reusable:
                pool.give_back(process)
            else:
                process.close()

    def takes_task(self, machine: Machine) -> bool:
        """Ask one of the function's own processes, since no other may import it."""
        with closing(started(machine)) as process:
            return process.report.get("takes_task") is True

    def close(self) -> None:
        self._pool.close_idle(0)


def _ending(process: AgentProcess, run: Run) -> AgentEnding:
    reply = process.report
    if "cannot_start" in reply:
        raise cannot_start(reply["cannot_start"])
    if "unfit" in reply:
        raise MachineError(reply["unfit"])
    if reply.get("exit_code") in (-signal.SIGKILL, -signal.SIGTERM):
        raise ProviderFault("transient", "The agent's process was killed, perhaps for want of memory.")
    if "exit_code" in reply:
        return AgentEnding(
            fault=f"{process.output_tail()}\nIts process ended with exit code {reply['exit_code']}.".strip()
        )
    if (files := reply.get("files")) is not None:
        if problem := tree_problem(files):
            return AgentEnding(fault=f"It left files that no folder could hold: {problem}.")
        run.file_changes.clear()  # in place, since a turn's run is a shallow copy of the whole
        run.file_changes.update(dict.fromkeys(run.files.keys() - files.keys()))
        run.file_changes.update({path: new for path, new in files.items() if new != run.files.get(path)})
    return AgentEnding(reply.get("output", ""), reply.get("fault"))
