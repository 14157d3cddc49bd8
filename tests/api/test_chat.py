"""The chat, as a process in a real pseudo-terminal."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_api import cli
from machine_api.cli.views.speech import Flow
from tests.support.model_server import say, verdict
from tests.support.project import JUDGED
from tests.support.screen import PROMPT, Screen
from tests.support.seeded import seeded
from tests.support.streams import ending, endless, piece, streamed, words

TOOLS = """
from machine_core import Person

@tool
def write(sandbox: Sandbox, person: Person | None, path: str) -> str:
    '''Write a file.'''
    sandbox.write(path, "agreed" if person.confirm("Write it?") else "refused")
    return "Wrote \\x1b]0;from a tool\\x07it."
"""


@pytest.fixture
def chat(project, tmp_path):
    screens = []
    (tmp_path / "here").mkdir()
    yield lambda *arguments: screens.append(Screen(project, tmp_path / "here", *arguments)) or screens[-1]
    for screen in screens:
        screen.close()


def script(request):
    if request.is_judge:
        return verdict(0.5, "Half right.")
    match request.messages[-1]["content"]:
        case "hello":
            shout = piece(content="Hi \x1b]0;title\x07\x1b[2J\x9b[red]there")
            return streamed(piece(reasoning="Pondering") + shout + ending())
        case "write":
            return say(calls=[("write", {"path": "note.txt"})])
        case "ramble":
            return endless("Once")
    return words("Noted.")


def test_a_whole_chat(project, model, chat, tmp_path):
    project.machine(evaluator=JUDGED, code=TOOLS, settings="tools=[write]")
    model.script = script

    screen = chat("m")
    screen.enter("/score", "no reply yet")
    screen.enter("hello", "Pondering")
    screen.expect("[red]there")
    screen.enter("/score", "Half right.")
    screen.enter("/correct Good day.", "Stored your correction")
    screen.enter("/nonsense", "no command /nonsense")
    screen.enter("write", "→ write")
    screen.enter("y", "Noted.")
    screen.enter("/good", "good.")
    screen.enter("ramble", "Once")  # it never ends, so this was shown as it came
    screen.press("\x03")
    screen.expect("Stopped.")
    screen.enter("/machine", "write: Write a file.")
    screen.expect(PROMPT)
    screen.press("\x04")
    assert screen.process.wait() == 0

    assert not re.search("\x1b]|\x1b\\[2J|\x9b", screen.text)
    assert (tmp_path / "here/note.txt").read_text() == "agreed"
    assert model.requests[0].messages == [
        {"role": "system", "content": "Repeat the input."},
        {"role": "user", "content": "hello"},
    ]
    stopped, wrote, greeted = (project.json("show", run["id"]) for run in project.json("runs"))
    assert greeted["run"]["trajectory"][2]["reasoning"] == "Pondering"
    assert [(one["mark"], one["text"]) for one in greeted["feedback"] + wrote["feedback"]] == [
        ("correct", "Good day."),
        ("good", None),
    ]
    assert [entry["amount_usd"] * 1e9 for entry in project.json("ledger", "--estimates")] == [
        pytest.approx(stopped["summary"]["cost"])
    ]

    screen = chat("run", "m", "--continue", "--eval")
    screen.enter("again", "Half right.")
    assert [m["content"] for m in model.agent_requests[-1].messages if m["role"] == "user"] == [
        "hello",
        "write",
        "ramble",
        "again",
    ]
    screen.enter("ramble", "Once")
    screen.process.terminate()
    assert screen.process.wait() == 3
    assert len(project.json("ledger", "--estimates")) == 2


@pytest.mark.parametrize(
    ("word", "means_a_machine"), [("runner", True), ("haiku", True), ("suit", False), ("run", False)]
)
def test_a_mistyped_command_is_not_taken_for_a_machine(project, word, means_a_machine):
    project.machine("runner")
    assert cli._means_a_machine([word, f"--workspace={project.root}"]) == means_a_machine


@seeded
@given(st.lists(st.text("ab", min_size=1, max_size=8), min_size=1), st.integers(1, 9))
def test_a_streamed_reply_breaks_between_words_but_never_in_code(said, piece_size):
    prose = " ".join(said)
    text, flow = f"{prose}\n```\n{prose}\n```", Flow(12)
    shown = "".join(flow.add(text[at : at + piece_size]) for at in range(0, len(text), piece_size)) + flow.finish()
    assert shown == f"{textwrap.fill(prose, 12)}\n```\n{prose}\n```"
