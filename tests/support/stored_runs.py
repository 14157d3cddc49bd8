"""Runs that are written straight into a store, for tests of how they are found and shown."""

import json

from machine_core.definition.rubric import Score
from machine_core.grading.scorecard import Scorecard
from machine_core.records.messages import AssistantMessage, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.records.run import Run
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import Origin, RunRows


def exchange(reply, question="Go.", steps=(), **more):
    said = [SystemMessage(text="Be brief."), UserMessage(text=question), *steps, AssistantMessage(text=reply)]
    return Run(
        **{"machine": "m", "harness": "openai", "stop_reason": "finished"} | more, input=question, trajectory=said
    )


def step(result="Done.", **arguments):
    call = ToolCall(id="1", name="python", arguments=json.dumps(arguments))
    return [AssistantMessage(tool_calls=[call]), ToolResult(call_id="1", name="python", text=result)]


def keep(database, *made, reason="Fine.", is_running=False):
    """Store them as graded on `same`, unless they are under way. Give their ids."""
    card = None if is_running else Scorecard(snapshot="", weights={"same": 1}, scores={"same": Score(1, reason)})
    rows = [RunRows.of(run, Origin("test", "owner"), card, graded_in="", is_running=is_running) for run in made]
    with database.write() as tx:
        runs.save(tx, rows)
    return [run.id for run in made]
