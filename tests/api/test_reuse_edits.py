"""No run that an edit could have changed is ever reused.

The model replies with a hash of all that it was sent, and of its own address. So a job with --reuse must give each
trial the very reply that a job without it gets.
"""

import hashlib
import json
import random
import sys
from contextlib import ExitStack

import pytest

from tests.support.model_server import ModelServer, say, verdict

CODE = """
    import os
    from pathlib import Path
    from .words import WORD
    import {module}

    @tool
    def look(sandbox: Sandbox) -> str:
        '''Look at {description}.'''
        return repr([WORD, {module}.WORD, "{said}", {reads}, [sandbox.read(path) for path in sandbox.list()]])
"""
EVALUATOR = '{{"even": check("even", lambda run: int(run.output, 16) % {modulus} == 0), "good": judge()}}'
SETTINGS = 'tools=[look], seed={seed}, max_output_tokens={cap}, top_p=float(os.environ["TOP_P"])'


def hashing(address):
    def script(request):
        if request.is_judge:  # Its prompt has a random mark, so the verdict goes by the model and the address.
            return verdict((address + (request.body["model"] == "m")) % 2)
        if not request.tool_results:
            return say(calls=[("look", {})])
        return hashlib.sha256(json.dumps([address, request.body]).encode()).hexdigest()[:12]

    return script


class World:
    """A machine, its cases and its options, any of which `edit` changes."""

    def __init__(self, project, urls, chance):
        self.project, self.chance, self.module = project, chance, f"checkout_{chance.getrandbits(32)}"
        self.choices = {
            **{name: ["one", "two"] for name in ("instructions", "word", "checkout", "description", "said", "notes")},
            **{name: [2, 3] for name in ("seed", "modulus")},
            "cap": [100, 200],
            "top_p": ["0.5", "0.9"],
            "url": urls,
            "model.json": ["m", "b"],
            "--temperature": [0.1, 0.7],
            "--effort": ["low", "high"],
            "--judge-model": ["m", "b"],
            "--trials": [1, 2],
            "--concurrency": [4, 8],
            "price": [1, 3],
        }
        self.now = {name: values[0] for name, values in self.choices.items()}
        self.cases = [self.new_case() for _ in range(3)]
        self.reads = chance.choice(["None", "Path(__file__).with_name('notes.txt').read_text()"])

    def new_case(self):
        return {"input": self.chance.choice("abc"), "files": {"f.txt": self.chance.choice("xy")}}

    def edit(self, name):
        chance, cases = self.chance, self.cases
        if name in self.choices:
            self.now[name] = next(value for value in self.choices[name] if value != self.now[name])
        elif name == "insert":
            cases.insert(chance.randrange(len(cases)), self.new_case())
        elif name == "shuffle":
            chance.shuffle(cases)
        elif name == "remove" and cases[1:]:
            cases.pop(chance.randrange(len(cases)))
        elif name in ("input", "files"):
            chance.choice(cases)[name] = {"f.txt": str(chance.random())} if name == "files" else str(chance.random())

    def suite(self, *more):
        now, project = self.now, self.project
        code = CODE.format(module=self.module, reads=self.reads, **now)
        project.machine(evaluator=EVALUATOR.format(**now), code=code, settings=SETTINGS.format(**now), cases=self.cases)
        project.write("machines/m/instructions.md", now["instructions"])
        project.write("machines/m/words.py", f"WORD = {now['word']!r}")
        project.write("machines/m/notes.txt", now["notes"])
        project.write("machines/m/model.json", {"model": now["model.json"]})
        project.write(f"lib/{self.module}.py", f"WORD = {now['checkout']!r}")
        sys.modules.pop(self.module, None)
        prices = "".join(f"[prices.{name}]\ninput = {now['price']}\noutput = 2\n" for name in "mb")
        project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "openai"\n{prices}')
        options = [part for name, value in now.items() if name.startswith("--") for part in (name, value)]
        variables = {"OPENAI_BASE_URL": now["url"], "OPENAI_API_KEY": "none", "TOP_P": now["top_p"]}
        done = project.json("suite", "m", *options, *more, **variables)
        return done["job"], {(run["case_id"], run["trial"]): run for run in project.json("runs", "--job", done["job"])}


CASE_EDITS = ("insert", "shuffle", "remove", "input", "files")
HARMLESS = {"--judge-model", "--trials", "--concurrency", "price", "insert", "shuffle", "remove"}


@pytest.fixture
def servers():
    with ExitStack() as stack:
        started = [stack.enter_context(ModelServer()) for _ in range(2)]
        for address, server in enumerate(started):
            server.script = hashing(address)
        yield started


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 5))])
def test_random_edits(project, servers, monkeypatch, seed):
    """Make every kind of edit once, in a random order, and half of them together with an edit of the cases."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (project.root / "lib").mkdir()
    monkeypatch.syspath_prepend(project.root / "lib")
    world = World(project, [server.url for server in servers], chance := random.Random(seed))
    names = [*world.choices, *CASE_EDITS]
    job, before = world.suite()
    for name in chance.sample(names, len(names)):
        edits = [name, *chance.sample(CASE_EDITS, chance.randrange(2))]
        for edit in edits:
            world.edit(edit)
        calls = sum(len(server.agent_requests) for server in servers)
        job, got = world.suite("--reuse", job)
        copies = [run["reused_from"] for run in got.values() if "reused_from" in run]
        assert sum(len(server.agent_requests) for server in servers) - calls == 2 * (len(got) - len(copies)), edits
        assert len(set(copies)) == len(copies), edits
        if HARMLESS.issuperset(edits):
            assert len(copies) >= min(len(before), len(got)) - 2 * ({"insert", "remove"} <= {*edits}), edits
        if copies:
            truth = world.suite()[1]
            outcomes = [{key: (run["output"], run["scores"]) for key, run in one.items()} for one in (got, truth)]
            assert outcomes[0] == outcomes[1], edits
        before = got
