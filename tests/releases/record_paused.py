"""This keeps jobs of many stages that a release paused: python -m tests.releases.record_paused VERSION

Never rewrite the folder of a version that has been released.
"""

import contextlib
import itertools
import json
import re
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.api.improve import test_gepa
from tests.api.improve.train.test_rl import RL, learns_at
from tests.releases.record import TEXT_INDEX
from tests.support.gated import by_model, gated
from tests.support.model_server import ModelServer, refuse
from tests.support.project import Project
from tests.support.searches import asking, build, evaluate, is_proposer, scripted, searchable, submit
from tests.support.tinker_server import TinkerServer

GOOD = "Repeat the input exactly."
TINKER_MODEL = Path("tiny")  # its tokenizer's folder, below the current one

searching = scripted([build(asking("all")), evaluate("LAST"), submit()])


def optimizing(request):
    return f"<instructions>{GOOD}</instructions>" if request.system.startswith("You improve") else by_model(request)


def learning(prompt, steps):
    asked = re.findall(r"user\n(.*)<", prompt)[0]
    return f"<think>\nSay it.\n</think>\n\n{asked if steps or asked in ('m 0', 'm 1') else 'No.'}"


def use_tinker(project, tinker):
    tinker.script = learning
    project.env |= {"TINKER_BASE_URL": tinker.url, "TINKER_API_KEY": "tml-1234567890", "HF_HUB_OFFLINE": "1"}


def pause_optimize(project, model):
    gated(project, model)
    model.script = lambda request: refuse(402) if request.system == GOOD else optimizing(request)
    return project.json("optimize", "m", code=3)


def pause_evolve(project, model):
    searchable(project)
    model.script = lambda r: refuse(402) if is_proposer(r) and len(r.tool_results) == 2 else searching(r)
    return project.json("evolve", "m", "--iterations", 1, "--candidates", 1, code=3)


def pause_gepa(project, model):
    test_gepa.write_animals(project)
    model.script = lambda request: refuse(402) if request.system.count("Mind") == 2 else test_gepa.script(request)
    return project.json(*test_gepa.GEPA, code=3)


def measuring(request):
    """The strong model is always right, and any other never is. Asked about a run, each says yes."""
    if request.system.startswith("You answer"):
        return json.dumps({"reason": "It does.", "quote": "No.", "answer": "yes"})
    return request.input if request.body["model"] == "strong" else "No."


def pausing(project, model, calls, *command):
    count = itertools.count()
    model.script = lambda request: measuring(request) if next(count) < calls else refuse(402)
    return project.json(*command, "--concurrency", 1, code=3)


def pause_race(project, model):
    project.machine(cases=80)
    return pausing(project, model, 30, "matrix", "m", "--model", "m", "--model", "strong", "--price-as", "m", "--race")


def pause_precision(project, model):
    project.machine(cases=80)
    return pausing(project, model, 10, "suite", "m", "--precision", 0.1)


def pause_question(project, model):
    project.machine()
    model.script = measuring
    return pausing(project, model, 2, "explain", project.json("suite", "m")["job"], "--ask", "Does it refuse?")


@contextlib.contextmanager
def trainable(project):
    with TinkerServer(TINKER_MODEL) as tinker:
        use_tinker(project, tinker)
        prices = f'[prices."{tinker.model}"]\ninput = 1\noutput = 2\ntrain = 3\n'
        project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "tinker"\ntrials = 1\n{prices}')
        project.machine(settings="max_output_tokens=200")
        project.write("machines/m/model.json", {"model": tinker.model})
        project.write("machines/m/holdout.json", [f"held out {number}" for number in range(12)])
        yield tinker
    shutil.rmtree(TINKER_MODEL)


def pause_train(project, model):
    with trainable(project) as tinker:
        tinker.fault = lambda route: 401 if route == "create_model" else None
        return project.json("train", "m", "--samples", 2, code=3)


def pause_rl(project, model):
    with trainable(project) as tinker:
        tinker.script = learns_at(2)
        tinker.fault = lambda route: 401 if route == "forward_backward" and tinker.batches else None
        job = project.json(*RL, "--steps", 2, code=3)
        project.write("machines/_service/weights.json", tinker.weights)  # what the service would still hold
        return job


PAUSES = {"optimize": pause_optimize, "gepa": pause_gepa, "evolve": pause_evolve, "train": pause_train, "rl": pause_rl}
PAUSES |= {"race": pause_race, "precision": pause_precision, "question": pause_question}


def kept(project, job):
    assert job["status"] == "paused", job
    with contextlib.closing(sqlite3.connect(project.root / ".machine/store.db")) as store:
        store.row_factory = sqlite3.Row
        tables = [row["name"] for row in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        own = (name for name in tables if not name.startswith(("sqlite_", TEXT_INDEX)))
        rows = {name: [dict(row) for row in store.execute(f"SELECT * FROM {name}")] for name in own}
    files = {str(file.relative_to(project.root)): file.read_text() for file in project.root.glob("machines/*/*")}
    return {"job": job["job"], "revision": rows.pop("alembic_version")[0]["version_num"], "rows": rows, "files": files}


def main():
    target = Path(__file__).with_name(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), ModelServer() as model:
        for name, pause in PAUSES.items():
            project = Project(Path(folder, name), model.url)
            text = json.dumps(kept(project, pause(project, model)), default=bytes.hex)
            (target / f"paused-{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
