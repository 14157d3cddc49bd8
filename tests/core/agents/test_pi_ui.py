"""`machine NAME --harness pi`: the real pi's terminal UI, driven through tmux."""

import subprocess
import sys
import tempfile

import pytest

from tests.support.model_server import refuse, say
from tests.support.streams import endless, words
from tests.support.waiting import until

pytestmark = pytest.mark.slow

TOOLS = """
    from machine_core import Person

    @tool
    def add(x: int, y: int) -> int:
        "Add."
        return x + y

    @tool
    def spend(person: Person | None) -> str:
        "Spend."
        return "agreed" if person.confirm("Spend it?") else "declined"

    @tool
    def toil(person: Person | None) -> str:
        "Toil."
        while True:
            person.tell("Still at it")
"""


class Screen:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *arguments):
        command = ["tmux", "-f", "/dev/null", "-S", self._socket, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    @property
    def text(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, text):
        until(lambda: text in self.text)

    def say(self, line, then):
        self.tmux("send-keys", "-l", line)
        self.tmux("send-keys", "Enter")
        self.shows(then)


@pytest.fixture
def screen(project):
    project.machine(code=TOOLS, settings="tools=[add, spend, toil], max_steps=2")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        screen = Screen(f"{folder}/tmux")
        command = f"{sys.executable} -P -m machine_api.cli run m --harness pi; echo left with $?; sleep 600"
        screen.tmux("new-session", "-d", "-x", 110, "-y", 120, "-c", project.root, "sh", "-c", command)
        try:
            yield screen
        finally:
            print(screen.text)
            screen.tmux("kill-server")


def script(request):
    said = [message["content"] for message in request.messages if message["role"] == "user"][-1]
    if said == "loop" or (said == "sum" and not request.tool_results):
        return say(reasoning="Hm.", calls=[("add", {"x": 20, "y": 22})])
    if said in ("buy", "work") and request.messages[-1]["role"] == "user":
        return say(calls=[("spend" if said == "buy" else "toil", {})])
    replies = {"ramble": endless("On and on"), "fail": refuse(400, "Not that.")}
    return replies.get(said) or words("\x1b]0;title\x07Heard ", said, ".")


def test_a_talk_in_pi_is_stored_and_takes_our_commands(project, model, screen):
    model.script = script
    screen.shows("of $1.00")
    screen.say("sum", then="Heard sum.")
    assert "42" in screen.text and "]0;title" in screen.text
    screen.say("/score", then="not passed")
    screen.say("/correct It is 42.", then="Stored your correction")
    screen.say("/machine", then="Spent $0.0004")
    screen.say(f"!touch {project.root}/ran", then="outside the sandbox")
    assert not (project.root / "ran").exists()

    screen.say("ramble", then="On and on")
    screen.tmux("send-keys", "Escape")
    screen.shows("aborted")
    screen.say("fail", then="Not that.")
    screen.say("loop", then="step limit")
    screen.say("bye", then="Heard bye.")
    heard = [message["content"] for message in model.requests[-1].messages if message["role"] == "user"]
    assert heard == ["sum", "ramble", "loop", "bye"]

    screen.say("/new", then="New session")
    screen.say("afresh", then="Heard afresh.")
    assert len(model.requests[-1].messages) == 2
    screen.say("/quit", then="left with 0")
    runs = project.json("runs")[::-1]
    assert {run["harness"] for run in runs} == {"pi"}
    assert [run["stop_reason"] for run in runs] == ["finished", None, None, "step_limit", "finished", "finished"]
    assert project.json("show", runs[0]["id"])["feedback"][0]["text"] == "It is 42."


@pytest.mark.parametrize(("keys", "outcome"), [("Down Enter", "agreed"), ("Enter", "declined"), ("Escape", "declined")])
def test_a_tool_asks_the_person_through_pi(model, screen, keys, outcome):
    model.script = script
    screen.shows("of $1.00")
    screen.say("buy", then="Spend it?")
    screen.tmux("send-keys", *keys.split())
    screen.shows("Heard buy.")
    assert model.requests[-1].tool_results == [outcome]


def test_a_tools_progress_shows_and_escape_stops_the_tool(model, screen):
    model.script = script
    screen.shows("of $1.00")
    screen.say("work", then="Still at it")
    screen.tmux("send-keys", "Escape")
    screen.shows("abort")
    screen.say("bye", then="Heard bye.")
    assert model.requests[-1].tool_results == ["Error: It was stopped before it ended."]
