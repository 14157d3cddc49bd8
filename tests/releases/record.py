"""This keeps a small store made by this release: python -m tests.releases.record

It is kept as rows, with the schema's revision, so that one file serves SQLite and PostgreSQL. Beside the rows is what
some commands said of them.
Never rewrite the file of a version that has been released.
"""

import json
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import MetaData

from machine_workers.store.database.connection import Database
from machine_workers.store.database.schema import OUR_REVISION
from tests.support.model_server import ModelServer, say, verdict
from tests.support.project import JUDGED, Project
from tests.support.searches import asking, build, is_proposer, scripted, submit
from tests.support.sheets import draw, hand_in

TEXT_INDEX = "run_texts"  # Its tables differ between the databases, and the first search builds them.
TOOL = '''
    @tool
    def note(sandbox: Sandbox) -> str:
        """Leave a note."""
        sandbox.write("note.txt", "Grüße")
        return "done"
'''


def script(request):
    if request.is_judge:
        return verdict(1)
    if is_proposer(request):
        return scripted([build(asking("all")), submit()])(request)
    if request.input.startswith("all:"):
        return request.input.removeprefix("all:")
    if request.input == "m 0" and not request.tool_results:
        return say(calls=[("note", {})], reasoning="A note first.", usage=None)
    return request.input if "exactly" in request.system else "Something else."


def tables_in(tx):
    metadata = MetaData()
    metadata.reflect(tx.connection, only=lambda name, _: not name.startswith(("alembic_version", TEXT_INDEX)))
    return metadata.tables


def use(project):
    """Give the commands whose answers are to be kept."""
    project.machine(evaluator=JUDGED, code=TOOL, settings="tools=[note]", cases=2)
    project.write("machines/m/holdout.json", [f"held out {number}" for number in range(12)])
    project.json("members", "add", "ada")
    project.json("budget", "set", 50, "--member", "ada", "--per", "month")
    project.json("rate-limit", "set", "openai", "--in-flight", 9)
    project.machine("large", cases=["A long input. " * 1200])
    project.json("suite", "large", "--label", "first", "--priority", "high")
    matrix = project.json("matrix", "large", "--model", "m", "--model", "n", "--budget", "none")["job"]
    suite = project.json("suite", "m")["job"]
    run = next(run["id"] for run in project.json("runs") if run["case_id"] == "c0")
    project.json("mark", run, "correct", "m 0")
    hand_in(project, draw(project, suite, 2, "--criterion", "good"), lambda row: "m 0" in row["input"])
    reusing = project.json("suite", "m", "--trials", 2, "--reuse", suite)["job"]
    project.json("grade", "large", "--all")
    project.write("machines/m/instructions.md", "Repeat the input exactly.")
    proposal = project.json("propose", "m")["job"]
    project.json("commit", "m")
    project.json("suite", "m", "--budget", 0, code=3)
    project.machine("looped", cases=2)
    project.write("machines/looped/holdout.json", [f"secret {number}" for number in range(6)])
    search = project.json("evolve", "looped", "--iterations", 1, "--candidates", 1)["job"]
    listings = [["jobs"], ["runs"], ["ledger", "--entries"], ["members", "list"], ["rate-limit", "list"]]
    reports = [["watch", job] for job in (suite, reusing, matrix, proposal)]
    return [*listings, ["show", run], *reports, ["status", search], ["archive", "looped"]]


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        model.script = script
        project = Project(Path(folder), model.url)
        answers = [{"command": command, "answer": project.json(*command)} for command in use(project)]
        with closing(Database(f"sqlite:///{folder}/.machine/store.db")) as database, database.read() as tx:
            rows = {name: [row._asdict() for row in tx.all(table.select())] for name, table in tables_in(tx).items()}
    kept = {"revision": OUR_REVISION, "rows": rows, "answers": answers}
    Path(__file__).with_name(f"{version('machine-core')}.json").write_text(json.dumps(kept, default=bytes.hex) + "\n")


if __name__ == "__main__":
    main()
