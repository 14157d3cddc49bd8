"""Sessions, embedded and through a team's server."""

from contextlib import closing, contextmanager

import httpx
import pytest

from machine_api.options import JobOptions
from machine_api.sessions import slash
from machine_api.sessions.session import Progress, Session
from machine_core.models.prompt import Delta
from machine_core.records.errors import BudgetSpent, MachineError, NotFound
from tests.support.model_server import refuse, say
from tests.support.project import CALL_COST, JUDGED
from tests.support.streams import endless, event, piece, streamed, words
from tests.support.waiting import until

WRITES = """
@tool
def write(sandbox: Sandbox, path: str, text: str) -> str:
    sandbox.write(path, text)
    return "Done."
"""


@contextmanager
def talking(project, budget=None, env=None, **how):
    with (
        project.client(**env or {}) as client,
        closing(Session(client, "m", JobOptions(budget=budget), **how)) as session,
    ):
        yield session


def entries(session):
    return [(entry.kind, entry.amount) for entry in reversed(session.client.service.ledger.entries().items)]


def stop_at_first_word(session):
    return session.say("Go on.", lambda event: session.stop())


def test_each_exchange_is_a_run_that_is_billed_for_itself_and_sees_the_earlier_ones(project, model):
    project.machine(settings="max_steps=1")
    model.script = lambda request: words("re: ", request.messages[-1]["content"])
    events = []
    with talking(project) as session:
        session.say("one", events.append)
        second = session.say("two")

    assert events[:2] == [Delta(kind="text", text="re: "), Delta(kind="text", text="one")]
    assert [message["content"] for message in model.requests[1].messages] == [
        "Repeat the input.",
        "one",
        "re: one",
        "two",
    ]
    assert (second.run.output, second.summary.cost, second.summary.version) == ("re: two", CALL_COST, "")
    assert project.json("ledger", "--by", "job", "--job", session.account.id)["totals"][0] == {
        "job": session.account.id,
        "calls": 2,
        "spent_usd": 0.0004,
        "estimated_usd": 0,
        "reserved_usd": 0,
        "left_usd": 0.9996,
        **{f"saved_by_{how}_usd": 0 for how in ("reuse", "precision", "race", "flex", "batch")},
    }
    project("run", "m", "a run that is no chat")
    with talking(project) as session:
        session.continue_last()
        session.say("three")
    assert [message["content"] for message in model.requests[-1].messages[3:]] == ["two", "re: two", "three"]


def test_a_stopped_reply_is_an_estimate_and_the_talk_goes_on(project, model):
    project.machine()
    model.script = lambda request: endless("Once") if len(model.requests) == 1 else words("Yes.")
    with talking(project) as session:
        stopped = stop_at_first_word(session)
        with pytest.raises(MachineError, match="did not end"):
            session.grade()
        session.say("Still there?")
        assert entries(session) == [("estimate", stopped.summary.cost), ("charge", CALL_COST)]
        assert session.account.balance().reserved == 0
    assert stopped.summary.cost > 8192 * 2_000
    assert model.requests[1].messages[2] == {"role": "assistant", "content": "Once"}


@pytest.mark.parametrize("rest", [b"", b"data: [DONE]\n\n", b"data: {broken\n\n", event({"error": {"code": 502}})])
def test_a_stream_that_never_finishes_is_an_estimate_and_is_tried_again(project, model, rest):
    project.machine()
    model.script = lambda request: streamed(piece(content="Hal") + rest) if len(model.requests) == 1 else words("Hi.")
    events = []
    with talking(project) as session:
        assert session.say("Hello", events.append).run.output == "Hi."
        assert [kind for kind, _ in entries(session)] == ["estimate", "charge"]
        assert session.last.summary.cost == session.account.balance().spent
    assert [event.kind for event in events[:3]] == ["text", "restart", "text"]


def test_ctrl_c_in_a_tool_stores_the_run_and_leaves_no_call_unanswered(project, model):
    project.machine(code="@tool\ndef slow() -> str:\n    raise KeyboardInterrupt", settings="tools=[slow]")
    model.script = lambda request: "Fine." if request.tool_results else say(calls=[("slow", {}), ("slow", {})])
    with talking(project) as session:
        with pytest.raises(KeyboardInterrupt):
            session.say("Go.")
        assert (session.last.summary.status, session.last.summary.cost) == ("errored", CALL_COST)
        assert session.say("Never mind.").run.output == "Fine."
    assert [message["role"] for message in model.requests[1].messages[2:]] == ["assistant", "tool", "tool", "user"]


def test_a_real_stream_is_read(project, model, data):
    project.machine()
    model.script = lambda request: streamed((data / "wire/stream.sse").read_bytes())
    with talking(project) as session:
        run = session.say("Hello").run
    assert (run.output, run.usage.input, run.usage.cache_read, run.usage.output) == ("Hello.", 9, 24, 3)


def test_a_refused_message_costs_nothing_and_is_forgotten(project, model):
    project.machine()
    model.script = lambda request: refuse(401)
    with talking(project) as session:
        with pytest.raises(MachineError, match="key was refused"):
            session.say("Hello")
        assert (session.history, entries(session), session.last.summary.status) == ([], [], "errored")


def test_one_budget_caps_the_replies_and_their_grading(project, model):
    project.machine(evaluator=JUDGED, settings="max_output_tokens=100")
    with talking(project, budget="0.0095") as session:
        session.say("Hello")
        assert slash.execute(session, "score", "").endswith("Score 1.00, passed.")
        assert session.account.balance().spent == 2 * CALL_COST
        with pytest.raises(BudgetSpent, match=r"the session's budget of \$0.0095"):
            while True:
                session.say("More")
        assert 0.005e9 < session.account.balance().spent == len(model.billed) * CALL_COST <= 0.0095e9
    with talking(project, budget="0.005") as session:
        session.say("Hello")
        with pytest.raises(BudgetSpent, match="not graded"):
            session.grade()
    assert [job["status"] for job in project.json("jobs")] == ["cancelled", "done"]


def test_a_run_in_a_persons_folder_holds_only_what_it_touched_and_can_be_graded_elsewhere(project, model, tmp_path):
    edited = '{"edited": check("edited", lambda run: added_lines(run) == ["new", "made"])}'
    project.machine(code=WRITES, settings="tools=[write]", evaluator=edited)
    folder = tmp_path / "theirs"
    folder.mkdir()
    for name in ("a.txt", "diary.txt"):
        (folder / name).write_text("old\n")
    calls = [("write", {"path": "a.txt", "text": "old\nnew\n"}), ("write", {"path": "b.txt", "text": "made"})]
    model.script = lambda request: "Done." if request.tool_results else say(calls=calls)
    with talking(project, folder=folder) as session:
        run = session.say("Edit").run

    assert (folder / "b.txt").read_text() == "made"
    assert (run.files, run.file_changes) == ({"a.txt": "old\n"}, {"a.txt": "old\nnew\n", "b.txt": "made"})
    assert project.json("eval", "m", run.id)["passed"]


def test_a_tool_reaches_the_person_in_a_session_and_nobody_in_a_suite(project, model):
    code = """
    from machine_core import Person

    @tool
    def ask(person: Person | None) -> str:
        if person is None:
            return "nobody"
        person.tell("Asking.")
        return f"{person.messages[1].text} {person.confirm('Sure?')} {person.client.workspace.project}"
    """
    project.machine(code=code, settings="tools=[ask]")
    model.script = lambda request: request.tool_results[0] if request.tool_results else say(calls=[("ask", {})])
    events = []
    with talking(project, confirm=lambda question: question == "Sure?") as session:
        assert session.say("Hello", events.append).run.output == "Hello True test"
    assert Progress(text="Asking.") in events
    assert model.requests[0].body["tools"][0]["function"]["parameters"]["properties"] == {}
    assert project.json("run", "m", "Hello")["output"] == "nobody"


def test_through_a_team_server(project, model, start_team):
    project.machine(evaluator=JUDGED)
    team = start_team(OPENAI_API_KEY="sk-of-the-server-1")
    team.start_workers(1)
    ada, viewer = team.member("ada"), team.member("vi", "viewer")

    with talking(project, env=ada) as session:
        assert session.say("Hello").run.output == "Hello"
        assert session.grade().summary.passed
        model.script = lambda request: endless("Once")
        stopped = stop_at_first_word(session)
        until(lambda: not session.account.balance().reserved)
        assert entries(session) == [("charge", CALL_COST), ("charge", CALL_COST), ("estimate", stopped.summary.cost)]
        assert session.account.balance().spent == team.scalar("SELECT spent FROM accounts WHERE scope = 'member:ada'")
        with pytest.raises(NotFound):
            session.client.service.sessions.balance(project.json("jobs")[0]["job"])
    with talking(project, budget="0.001", env=ada) as session, pytest.raises(BudgetSpent):
        session.say("Hello")

    assert model.requests[0].headers["authorization"] == "Bearer sk-of-the-server-1"
    for token, status in (("wrong", 401), (viewer["MACHINE_TOKEN"], 403), (ada["MACHINE_TOKEN"], 422)):
        headers = {"Authorization": f"Bearer {token}"}
        assert httpx.post(f"{team.url}/v1/model-calls/stream", json={}, headers=headers).status_code == status
    document = httpx.get(f"{team.url}/v1/openapi.json", headers=headers).json()
    assert "text/event-stream" in document["paths"]["/v1/model-calls/stream"]["post"]["responses"]["200"]["content"]


def test_a_judge_s_cost_is_not_shown_as_the_whole_where_the_model_has_no_price(project):
    project.machine(evaluator=JUDGED)
    options = JobOptions(model="other", judge_model="m", budget="none")
    with project.client() as client, closing(Session(client, "m", options)) as session:
        session.say("Hello")
        assert slash.spend(session).startswith("$?")
        session.grade()
        assert slash.spend(session).startswith("at least $0.0002")
