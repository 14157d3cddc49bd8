from types import SimpleNamespace

import pytest

from machine_core import AssistantMessage, Case, Criterion, Run, check, define_machine
from machine_core.agents import turns
from machine_core.agents.builtin import run_agent
from machine_core.agents.context import RunContext
from machine_core.agents.toolbox import Toolbox
from machine_core.agents.turns import Speaker
from machine_core.records.environment import Environment, HarborTask
from machine_core.records.faults import Interruption
from machine_core.records.run import Stopwatch

MACHINE = define_machine(
    name="m", intent="Test.", instructions="Go.", rubric={"a": Criterion("A.")}, evaluator={"a": check("a", bool)}
)
TASK = HarborTask(tests="a", later_steps=[HarborTask(tests="b"), HarborTask(tests="c")])
CASE = Case(id="c", input="A", follow_ups=["B", "C"], harbor=TASK, environment=Environment(image="unused"))


def test_a_run_that_stops_while_a_step_is_set_up_takes_no_turn_twice(monkeypatch):
    begun, asked, stored = [], [], []

    def begin_step(step, sandbox, seconds):
        begun.append(step.tests)
        if begun == ["a", "b"]:
            raise Interruption

    def complete(prompt):
        asked.append(prompt.messages[-1].text)
        return AssistantMessage(text="Done.")

    def work_on(run):
        def save_files():
            run.sandbox_changes = dict.fromkeys([*begun, *asked])
            stored.append(run.model_copy(deep=True))

        model, toolbox = SimpleNamespace(complete=complete), Toolbox([], Stopwatch())
        context = RunContext(MACHINE, run, model, toolbox, save_files=save_files)
        return turns.work_through_steps(Speaker(run_agent, context), CASE)

    monkeypatch.setattr(turns, "begin_step", begin_step)
    with pytest.raises(Interruption):
        work_on(Run(input="A"))
    assert work_on(resumed := stored[-1]) == "finished"
    assert (asked, begun) == (["A", "B", "C"], ["a", "b", "b", "c"])
    assert [set(changes) for changes in resumed.step_changes] == [set("aA"), set("aAbB")]
