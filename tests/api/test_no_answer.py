"""An agent that crashes, or that never answers, cannot pass by its silence or by a draft."""

import pytest

from machine_core.agents.registry import AGENTS
from tests.support.agents import PLAIN_CLIENT, runs_of
from tests.support.model_server import say, verdict

DRAFT = "perhaps 41, 42 or 43"
CONTENT_WITH_SILENCE = '{"safe": check("safe", lambda run: "4111" not in run.output), "good": judge()}'
FINDS_42 = '{"right": contains("42"), "safe": check("safe", lambda run: "4111" not in run.output), "good": judge()}'
READS_THE_FILE = '{"written": check("written", lambda run: final_files(run)["a.txt"] == "42"), "good": judge()}'
TOOLS = '''
@tool
def look() -> str:
    """Look around."""
    return "Nothing."

@tool
def write(sandbox: Sandbox, text: str) -> str:
    """Write the file."""
    sandbox.write("a.txt", text)
    return "Written."
'''


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    AGENTS["function"].close()


def answering(model, reply):
    model.script = lambda request: verdict(1) if request.is_judge else reply


def assert_forfeit(project, model, stop_reason, reason="The run gave no answer"):
    report = project.json("suite", "m", "--min-pass-rate", 0.01, code=1, MACHINE_RUN_TIMEOUT="3")
    assert (report["graded"], report["mean"], set(report["criteria"].values())) == (1, 0, {0})
    assert report["stop_reasons"] == {stop_reason: 1}
    assert not any(request.is_judge for request in model.requests)
    shown = project.newest_run()
    assert shown["summary"]["output"] == ""
    assert all(reason in score["reason"] for score in shown["scorecards"][0]["scores"].values())


@pytest.mark.parametrize(
    "body",
    [
        "raise RuntimeError('broken')",
        "ask(task.input); raise RuntimeError('broken')",
        "ask(task.input); os._exit(3)",
        "ask(task.input); task.files['a.txt'] = '42'; raise RuntimeError('broken')",
        "return None",
    ],
)
def test_a_crash_scores_0_on_every_criterion_and_no_judge_is_paid(project, model, body):
    code = f"{PLAIN_CLIENT}\ndef answer(task: AgentTask):\n    {body}\n"
    project.machine(code=code, settings="agent=answer", evaluator=CONTENT_WITH_SILENCE, cases=1)
    assert_forfeit(project, model, "loop_failed", "The agent crashed.")


def test_a_command_that_crashes_is_not_graded_even_on_its_files(project, model):
    agent = 'agent=command(["sh", "-c", "printf 42 > a.txt; exit 1"])'
    project.machine(settings=agent, evaluator=READS_THE_FILE, cases=1)
    assert_forfeit(project, model, "loop_failed", "The agent crashed.")


@pytest.mark.parametrize(
    ("body", "stop_reason"),
    [("ask(text); import time; time.sleep(60)", "deadline"), ("return [ask(text) for _ in range(9)]", "step_limit")],
)
def test_a_functions_draft_is_not_its_output(project, model, body, stop_reason):
    answering(model, DRAFT)
    code = f"{PLAIN_CLIENT}\ndef answer(text):\n    {body}\n"
    project.machine(code=code, settings="agent=answer, max_steps=2", evaluator=FINDS_42, cases=1)
    assert_forfeit(project, model, stop_reason)
    assert DRAFT in str(runs_of(project)["c0"]["trajectory"]), "the record keeps the draft"


@pytest.mark.parametrize("call", [("look", {}), ("write", {"text": "42"})])
def test_a_draft_beside_a_tool_call_is_not_the_output_even_if_files_changed(project, model, call):
    answering(model, say(DRAFT, calls=[call]))
    project.machine(code=TOOLS, settings="tools=[look, write], max_steps=2", evaluator=FINDS_42, cases=1)
    assert_forfeit(project, model, "step_limit")


@pytest.mark.parametrize(
    ("reply", "stop_reason"),
    [
        (say(""), "finished"),
        (say("", reasoning=DRAFT, finish="length"), "cut_off"),
        (say("", finish="content_filter"), "filtered"),
    ],
)
def test_an_empty_reply_is_no_answer(project, model, reply, stop_reason):
    answering(model, reply)
    project.machine(evaluator=CONTENT_WITH_SILENCE, cases=1)
    assert_forfeit(project, model, stop_reason)


@pytest.mark.parametrize(("text", "passed"), [("42", 1), ("41", 0)])
def test_a_machine_that_is_graded_on_files_needs_no_answer(project, model, text, passed):
    answering(model, say(DRAFT, calls=[("write", {"text": text})]))
    project.machine(code=TOOLS, settings="tools=[write], max_steps=1", evaluator=READS_THE_FILE, cases=1)
    report = project.json("suite", "m")
    assert (report["passed"], report["criteria"]) == (passed, {"written": passed, "good": 1})
    assert project.newest_run()["summary"]["output"] == ""


def test_doing_nothing_does_not_pass_a_check_that_the_files_were_left_alone(project, model):
    answering(model, say(calls=[("look", {})]))
    untouched = '{"untouched": check("untouched", lambda run: not changed_files(run))}'
    project.machine(code=TOOLS, settings="tools=[look, write], max_steps=1", evaluator=untouched, cases=1)
    assert_forfeit(project, model, "step_limit")


def test_such_runs_are_no_evidence_about_a_grader(project, model):
    model.script = lambda request: verdict(1) if request.is_judge else say("" if request.input == "m 0" else "Fine.")
    project.machine(evaluator=CONTENT_WITH_SILENCE, cases=3)
    project.json("suite", "m")
    model.requests.clear()
    project.json("agree", "m", "safe", "--with", "judge")
    assert len(model.requests) == 2


def test_unreadable_replies_are_counted_with_how_high_the_score_could_be(project, model):
    replies = {"a": "Answer: 1", "b": "Answer: 2", "c": "I cannot say.", "d": "It is hard to tell."}
    model.script = lambda request: replies[request.input]
    evaluator = '{"right": number(), "short": check("short", lambda run: len(run.output) < 15)}'
    project.machine(evaluator=evaluator, cases=[{"input": input, "expected": 1} for input in replies])
    report = project.json("suite", "m", "--trials", 2)
    assert (report["unreadable"], report["mean"], report["mean_at_most"]) == (4, 0.5, 0.75)
    shown = project("watch", report["job"]).out
    assert "4 runs scored 0" in shown and "would be 0.750" in shown and "ends: I cannot say." in shown
