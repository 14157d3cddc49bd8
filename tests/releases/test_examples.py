"""The examples in a release's docs still run. Every provider's address is the stand-in's."""

import io
import itertools
import json
import re
import sys
from pathlib import Path

import pytest

import machine_core
from machine_api.sdk import connection
from tests.support.author import author, child_reply, code_case, three_sums
from tests.support.model_server import Reply
from tests.support.searches import asking, build, is_proposer, scripted, submit
from tests.support.services import point_at
from tests.test_docs import BLOCK, command_of, commands, follow, run_line, unknown_options

PAGES = {
    f"{file.parent.name}/{name}": text
    for file in sorted(Path(__file__).parent.glob("*/examples.md"))
    for name, text in re.findall(r"^## (\S+)$(.*?)(?=^## \S+$|\Z)", file.read_text(), re.DOTALL | re.MULTILINE)
}

# These lines are parsed like all others, but are not run, for the reason beside each. A line that the changelog
# breaks on purpose belongs here too. So far it breaks none.
NOT_RUN = {
    r"^machine (serve|worker|up|dashboard)\b": "It serves until it is stopped.",
    r"^machine (cases from-git|\S+ (dev )?--cases (lib.json|tasks/|instances.jsonl))": "It pulls an image.",
    r"HumanEval": "It needs that file, and `make prove-coding` runs it.",
    r"predictions.json": "It needs a suite that pulled an image.",
    r"--harness pi\b": "It needs pi, which `make test-harnesses` installs.",
    r"--inspect | refunds ": "It needs the task's package and its data, which `make prove-inspect` provides.",
    r"--model ollama:": "It needs Ollama, which `make test-ollama` installs.",
    r"^machine (suite|matrix) helpdesk( --map|$)": "Its agent needs Pydantic AI, which `make test-agents` installs.",
    r"--map router=": "It needs an agent that asks for these names.",
    r"--tier batch": "It waits for a batch.",
    r"^machine prices --update": "It reads other hosts.",
    r"^machine labels import": "A person must fill in the sheet first.",
    r"^machine train dev/dates": "It needs a model that can mend code.",
    r"^(?!machine |cp machines/)": "It is some other program's.",
}

# These words stand for something of the reader's own, or for something that a test must not reach.
STAND_INS = {
    "--harness local": "--harness openai",
    "http://127.0.0.1:8000/v1": "{url}",
    "slack://TOKEN/#evals": "json://{host}",
    '"$DSH_HOME"': "dsh",
    " > ": " # ",
    "BEFORE AFTER": "JOB JOB",
    "--cause 2": "--cause 1",
    "NAME --agent support.agent:": "mine --agent support:",
    "--python .venv": f"--python {sys.executable}",
    "NAME --cases": "--grader choice --cases",
    "approve dev/dates": "approve dev/dates --yes",
    "julia --tree": "wordmath --tree",
    "--cases FILE": "--cases machines/dev/cases.json",
    "origin/main": "main",
    "--count 30": "--count 3",
    "--steps 20": "--steps 1",
    "--slug dates": "--slug dates --train-cases 2 --holdout-cases 1",
    "--rollouts 600": "--rollouts 20",
    '"support", ...,': '"support", intent="Help.", instructions="Help.", rubric=rubric, evaluator=evaluator,',
    '["python", "-m", "my_server"]': '[sys.executable, "-m", "my_server"]',
}
PING = {"name": "ping", "parameters": {"type": "object", "properties": {}}}
FILES = {
    "questions.csv": "question,answer\nWhat is 5 + 7?,12\n",
    "samples.jsonl": {"input": "What is 5 + 7?", "target": "12"},
    "SVAMP.json": [{"Body": "Ann has 5 and 7.", "Question": "How many?", "Answer": 12, "topic": "sums"}],
    "aqua.json": [{"question": "What is 5 + 7?", "options": ["A)12", "B)13"], "correct": "A"}],
    "quiz.csv": "question,choices,answer\nWhat is 5 + 7?,\"['12', '13']\",1\n",
    "banking77.csv": "text,label\nMy card is lost.,card\nWhat is the rate?,rates\n",
    "BFCL_v4_simple_python.json": [{"input": "Ping.", "tools": [PING], "expected": [{"name": "ping"}]}],
    "terse.md": "Be brief.",
    "direct.md": "Answer at once.",
    "steps.md": "Answer in steps.",
    "agent.py": "",
    "support.py": "def answer(question):\n    return 'Lima'",
    "my_server.py": """
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("mine")

        @server.tool()
        def search(query: str) -> str:
            '''Search.'''
            return query

        server.run()
    """,
}
# Each page takes for granted that its reader has run these.
SUITE = "machine suite wordmath"
BEFORE = {
    "budgets.md": ["machine members add ada"],
    "ci.md": [f"{SUITE} --out main.jsonl"],
    "experiments.md": [SUITE, SUITE],
    "explain.md": [SUITE, SUITE],
    "faults.md": [SUITE],
    "graders.md": [SUITE, "machine suite haiku", "machine mark RUN good"],
    "inspect.md": [SUITE],
    "labels.md": [SUITE],
    "more-cases.md": ["machine run wordmath 'What is 6 times 7?'"],
    "reports.md": [SUITE],
    "serving.md": ["machine suite haiku"],
    "suites.md": [SUITE],
    "traces.md": [SUITE],
    "unattended.md": ["machine commit support --edits --force"],
}


@pytest.mark.parametrize("page", PAGES)
def test_every_command_still_takes_its_options_and_every_import_works(page):
    for _, language, text in BLOCK.findall(PAGES[page]):
        for words in commands(text.replace(" > ", " # ")) if language in ("sh", "text") else ():
            assert not unknown_options(words), words
            named, command = command_of(*words[:2])
            if language == "text":
                assert list(named) == [word for word in words if not word.startswith("-")]
            elif "--help" not in words:
                command.make_context("machine", words[len(named) :] if words[0] == named[0] else words)
        if language == "python":
            exec("\n".join(re.findall(r"^from machine_[\w.]+ import (?:\([^)]+\)|.+)", text, re.MULTILINE)), {})


def test_the_machinist_of_0_2_0_finds_what_it_imports():
    """It lives on in users' workspaces. The other shipped machines import only from `machine_core`."""
    exec("from machine_api.sdk import Job, JobHandle, connection_of, format_progress", {})


class Reader:
    """This follows a page in a new workspace, whose machines are cut down to a few cases."""

    def __init__(self, project, model, tinker):
        self.project, self.model = project, model
        project.json("init")
        if tinker:
            project.write("machines/wordmath/model.json", {"model": tinker.model})
            luck = itertools.cycle(["Answer: 12", "No."])
            tinker.script = lambda prompt, steps: (
                "Answer: 12" if steps else "No." if "holdout" in prompt else next(luck)
            )
        else:
            project.write("machine.toml", '[defaults]\nharness = "openai"\nprice_as = "Qwen/Qwen3-8B"\ntrials = 1')
        for file, count in (("cases.json", 8), ("holdout.json", 12)):
            sums = [{"input": f"Add 5 and 7 for {file} {n}.", "expected": 12, "topic": "sums"} for n in range(count)]
            for name in ("wordmath", "wordmath/fullwidth", "haiku"):
                project.write(f"machines/{name}/{file}", sums)
            project.write(f"machines/dev/{file}", json.loads(project.read(f"machines/dev/{file}"))[:1])
        kept = project.read("machines/dev/cases.json") + project.read("machines/dev/holdout.json")
        hidden = json.loads(project.read("machines/dev/hidden.json"))
        project.write("machines/dev/hidden.json", {case: tests for case, tests in hidden.items() if case in kept})
        for name, content in FILES.items():
            project.write(name, content)
        for line in ("init -qb main", "add .", "-c user.name=Ada -c user.email=ada@example.com commit -qm First"):
            run_line(project, f"git {line}")

    def follow(self, text, before):
        for theirs, ours in STAND_INS.items():
            text = text.replace(theirs, ours.format(url=self.model.url, host=self.model.url.removeprefix("http://")))
        for line in before:
            self.run(line)
        names = {name: getattr(machine_core, name) for name in machine_core.__all__}
        names |= {"Path": Path, "sys": sys, "__file__": str(self.project.root / "machine.py")}
        names |= {"rubric": {"good": machine_core.Criterion("Good.")}, "evaluator": {"good": machine_core.judge()}}
        follow(text, self.project, self.run, names)

    def run(self, line):
        if any(re.search(pattern, line) for pattern in NOT_RUN):
            return
        if "JOB" in line:
            jobs = [
                job["job"]
                for job in self.project.json("jobs")
                if (job["kind"], job["machine"]) == ("suite", "wordmath")
            ]
            line = line.replace("JOB", jobs[0], 1).replace("JOB", jobs[-1])
        if "RUN" in line:
            line = line.replace("RUN", self.project.json("runs")[0]["id"])
        run_line(self.project, line, codes=(0, 1))  # A threshold or the gate may say no.


READINGS = {"You compare": "tie", "You answer": "no", "You find": "It gives no answer.", "You say": "1"}


def answer(request):
    """Each model does its part well enough for a job to finish."""
    if request.path.endswith("/messages"):
        usage = {"input_tokens": 1, "output_tokens": 1}
        call = {"type": "tool_use", "id": "c", "name": "ping", "input": {}}
        content = [call] if request.body.get("tools") else [{"type": "text", "text": "Rain."}]
        return Reply({"content": content, "stop_reason": "end_turn", "usage": usage})
    if is_proposer(request):
        return scripted(*[[build(asking("Be brief")), submit()]] * 50)(request)
    if request.system.startswith("You sort"):
        return json.dumps({"causes": ["It gives no answer."]})
    if said := READINGS.get(" ".join(request.system.split()[:2])):
        return json.dumps({"reason": "It is so.", "quote": "Step by step.", "answer": said})
    if request.system.startswith("You improve"):
        return "<instructions>Solve it in at most 30 words.</instructions>"
    is_brief = "30 words" in request.system or request.input.startswith("Be brief") or "8B" in request.body["model"]
    child = child_reply("dev/dates", grader='check("c", lambda run: bool(run.output))')
    batch = (lambda n: [code_case(3 * n + k) for k in range(3)]) if "run_command" in request.input else three_sums
    return author([child], batch, lambda _: "Answer: 12" if is_brief else "Step by step. " * 11)(request)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*imghdr")
@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if re.search("```(sh|python)", text)])
def test_the_examples_run(page, project, model, monkeypatch, request):
    point_at(model, monkeypatch)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Ahoy\n")))
    monkeypatch.setenv("TINKER_BASE_URL", model.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    model.script = answer
    tinker = request.getfixturevalue("tinker") if "machine train wordmath" in PAGES[page] else None
    reader = Reader(project, model, tinker)
    if "machine schedule" in PAGES[page]:
        request.getfixturevalue("start_team")()
    try:
        reader.follow(PAGES[page], BEFORE.get(Path(page).name, []))
    finally:
        while connection._shared:
            connection._shared.popitem()[1].close()
