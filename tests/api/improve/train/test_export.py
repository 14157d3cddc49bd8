"""`machine export`, and the form of its lines."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from machine_core import AssistantMessage, Run, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.definition.workspace import Workspace
from machine_core.improve.train.examples import ScoredRun, examples_for
from machine_core.models.prompt import ToolSchema
from machine_core.models.rendering.example import Example
from machine_workers.store.improve import good_runs
from tests.api.improve.train.tool_run import make_tool_run
from tests.support.model_server import say
from tests.support.seeded import seeded


def export(project, *options, name="m"):
    result = project("export", name, *options)
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def replies(lines):
    return sorted(line["messages"][-1]["content"][-1]["text"] for line in lines)


def test_it_takes_only_runs_that_may_be_learned_from(project, model, monkeypatch):
    monkeypatch.setattr(good_runs, "PAGE", 2)
    project.machine(cases=7)
    project.write("machines/m/holdout.json", ["held out", "M  6"])
    others = {"m 0": "Wrong.", "m 1": say("m 1", finish="length")}
    model.script = lambda request: others.get(request.input, request.input)
    project.json("suite", "m")
    runs = {run["input"]: run["id"] for run in project.json("runs")}
    project.json("mark", runs["m 2"], "bad")
    project.json("mark", runs["m 3"], "correct", "Otherwise.")
    project.json("mark", runs["m 4"], "good")
    project.json("suite", "m", "--harness", "echo")
    project.json("suite", "m", "--holdout", "--cases", project.write("more.json", ["another held out"]))
    project.json("suite", "m", "--cases", project.write("copy.json", ["held out"]))

    assert replies(export(project)) == ["m 4", "m 5"]
    assert replies(export(project, "--min-score", 0, "--since", "1h")) == ["Wrong.", "m 4", "m 5"]
    assert export(project, "--since", "0s") == []


def test_best_keeps_one_run_of_each_case(project, model):
    project.machine(evaluator='{"long": check("long", lambda run: len(run.output) / 10)}', cases=2)
    for reply in ("aa", "bbb", "c"):
        model.script = lambda request, reply=reply: reply
        project.json("suite", "m")
    assert replies(export(project, "--best", "--min-score", 0)) == ["bbb", "bbb"]


def test_thinking_and_tool_calls_are_written_whole_or_turn_by_turn(project, model):
    make_tool_run(project, model)
    (line,) = export(project)
    assert [message["role"] for message in line["messages"]] == [
        "system",
        "user",
        *["assistant", "tool"] * 2,
        "assistant",
    ]
    assert line["messages"][2] == {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "First double 2."}, {"type": "text", "text": ""}],
        "tool_calls": [{"type": "function", "id": "call_0", "function": {"name": "double", "arguments": '{"n": 2}'}}],
    }
    assert line["tools"][0]["function"]["name"] == "double"
    assert [turn["messages"] for turn in export(project, "--per-turn")] == [line["messages"][:end] for end in (3, 5, 7)]


def test_a_sessions_earlier_replies_are_read_but_not_learned(project):
    project.machine()
    said = [SystemMessage(text="Old."), UserMessage(text="Again."), AssistantMessage(text="Good.")]
    history = [UserMessage(text="Go."), AssistantMessage(text="Bad.")]
    run = Run(input="Again.", trajectory=said, history=history, stop_reason="finished")
    (example,) = examples_for(Workspace(project.root).load("m").machine, lambda: [ScoredRun(run=run, score=1)], [])
    (turn,) = Example.from_json(example.to_json()).turns()
    assert [message.text for message in turn.messages] == ["Repeat the input.", "Go.", "Bad.", "Again.", "Good."]


def test_fullwidth_learns_from_its_parents_runs(project, model):
    project.ship("wordmath")
    cases = project.write("one.json", [{"input": "What is 2 + 3?", "expected": 5}])

    def scores(name, reasoning):
        model.script = lambda request: say("It is 5.", reasoning=reasoning)
        return project.json("suite", name, "--cases", cases, "--model", "m")["criteria"]

    scores("wordmath", "So 2+3 = 5.")
    (line,) = export(project, "--from", "wordmath", name="wordmath/fullwidth")
    thinking, text = line["messages"][-1]["content"]
    assert ([ord(letter) for letter in thinking["thinking"][:4]], text["text"]) == (
        [0xFF33, 0xFF4F, 0x3000, 0xFF12],
        "It is 5.",
    )
    assert "fullwidth" in line["messages"][0]["content"][0]["text"]

    assert scores("wordmath/fullwidth", thinking["thinking"]) == {"correct": 1, "fullwidth": 1}
    assert scores("wordmath/fullwidth", thinking["thinking"][:2] + " 2+")["fullwidth"] == 0.5
    assert scores("wordmath/fullwidth", None)["fullwidth"] == 0
    assert len(export(project, "--tree", name="wordmath")) == 2
    assert "not one" in project("export", "wordmath", "--from", "wordmath/fullwidth").err


@pytest.mark.parametrize(("transform", "said"), [("lambda text: 1 / 0", "ZeroDivisionError"), ("len", "return text")])
def test_a_failed_export_leaves_the_earlier_file(project, model, transform, said):
    project.machine(cases=1)
    model.script = lambda request: say(request.input, reasoning="Hm.")
    project.json("suite", "m")
    out = project.root / "out.jsonl"
    assert project.json("export", "m", "--out", out)["examples"] == 1
    earlier = out.read_text()

    project.machine(settings=f"transform_reasoning={transform}")
    assert said in project.json("export", "m", "--out", out, code=2)["error"]
    assert (out.read_text(), list(project.root.glob(".export*"))) == (earlier, [])


TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("\n\u2028\x85"), max_size=8)
MESSAGES = st.one_of(
    st.builds(SystemMessage, text=TEXT),
    st.builds(UserMessage, text=TEXT),
    st.builds(ToolResult, call_id=TEXT, name=TEXT, text=TEXT),
    st.builds(
        AssistantMessage,
        text=TEXT,
        reasoning=TEXT,
        tool_calls=st.lists(st.builds(ToolCall, id=st.just("c"), name=TEXT, arguments=TEXT), max_size=2),
        send_back=st.just({}),
    ),
)


@settings(seeded, max_examples=50, suppress_health_check=list(HealthCheck))
@given(st.lists(MESSAGES, min_size=1, max_size=4), TEXT)
def test_any_example_is_one_line_that_reads_back_the_same(messages, text):
    example = Example(messages, [ToolSchema(name=text, description=text, input_schema={text: text})])
    (line,) = example.to_json().splitlines()
    assert Example.from_json(line) == example
