"""How long each page of the dashboard takes on a large store. It exits with 1 if any request misses the target.

The runs are made up and written straight into a new store. The server is `machine dashboard`, as a process of its own.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import median

import httpx
import psutil
from sqlalchemy import func, select

from machine_core.agents.harnesses import choose_harness
from machine_core.definition.rubric import Score
from machine_core.definition.workspace import Workspace
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.revision import Measure, Revision
from machine_core.improve.train.finetune import FinetuneReport, FinetuneSpec
from machine_core.jobs.matrix import MatrixCell, MatrixSpec
from machine_core.jobs.replay import NextChildren
from machine_core.jobs.report import Report
from machine_core.jobs.suite import SuiteSpec
from machine_core.jobs.tally import with_runs
from machine_core.models.options import ModelOptions
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.messages import AssistantMessage, ModelRequest, SystemMessage, UserMessage
from machine_core.records.run import Run
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Database
from machine_workers.store.improve import archive
from machine_workers.store.runs import runs, text_index
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import jobs, new_jobs
from machine_workers.store.team import events
from machine_workers.store.team.events import Event
from machine_workers.store.versions import snapshots, versions
from tests.support.servers import PostgreSQL

TARGET_MS = 300
REQUESTS = 5
TRIALS = 5
CELLS = 4
ROUTING = choose_harness(ModelOptions(harness="echo"))
MACHINES = ("wordmath", "haiku", "pirate", "support")
WORDS = [f"{start}{end}" for start in ("ka", "lo", "mi", "nu", "pre", "sto") for end in ("bar", "den", "fix", "gul")]
RARE, FOREIGN = "zeppelin", "Завтра метель. 明日は吹雪です"
# A word in every run, a rare one, one in none, a key of the JSON, other scripts, and common words in a rare order.
SEARCHES = ("kabar", RARE, "nowhere", "failed", "МЕТЕЛЬ", "吹雪", "kabar loden mifix nugul")

chance = random.Random(0)


def prose(words):
    return " ".join(chance.choices(WORDS, k=words))


def made_up_run(manifest, task, origin, at):
    """About 2 kB, with a score on each criterion."""
    reply = AssistantMessage(text=prose(60), reasoning=prose(100), request=ModelRequest(started=0, ended=2, cost=10**5))
    question = (
        prose(40) + (f" {RARE}" if chance.random() < 0.0003 else "") + (f" {FOREIGN}" if chance.random() < 0.01 else "")
    )
    run = Run(
        machine=manifest.name,
        version="v1",
        snapshot=manifest.snapshot,
        harness="openai",
        model="m",
        case_id=task.case_id,
        trial=task.trial,
        started_at=at,
        input=question,
        trajectory=[SystemMessage(text=prose(40)), UserMessage(text=question), reply],
        stop_reason="finished",
    )
    scores = {name: Score(float(chance.random() < 0.8), prose(15)) for name in manifest.criteria}
    scorecard = Scorecard(snapshot=manifest.snapshot, weights=dict.fromkeys(scores, 1), scores=scores)
    return RunRows.of(run, origin, scorecard, graded_in=origin.job)


def suite_spec(tx, manifest, size, model=None):
    cases = [Case(id=f"case-{n}", input=str(n), metadata={"level": n % 5}) for n in range(size // TRIALS)]
    return SuiteSpec(machine=manifest, cases=snapshots.put_cases(tx, cases), trials=TRIALS, model=model)


def submit(tx, project, spec):
    return new_jobs.submit(
        tx, spec, jobs.JobSettings(project, f"member-{chance.randrange(8)}", ROUTING, 64, None), None, None
    )


def add_suite(tx, project, manifest, size, at, *, ended):
    return add_runs(tx, submit(tx, project, suite_spec(tx, manifest, size)), at, ended=ended)


def add_matrix(tx, project, manifest, at):
    cells = [MatrixCell(suite=suite_spec(tx, manifest, 1000, f"model-{n}")) for n in range(CELLS)]
    job = submit(tx, project, MatrixSpec(machine=manifest, cells=cells))
    new_jobs.add_children(tx, jobs.get(tx, job), NextChildren({cell.key: cell.suite for cell in cells}))
    for cell in tx.run(select(tables.jobs.c.id).where(tables.jobs.c.parent == job)).scalars().all():
        add_runs(tx, cell, at, ended=True)
    jobs.end(tx, jobs.get(tx, job))
    return job


def add_runs(tx, job, at, *, ended):
    """Each run has its task, three events and two ledger entries, as it would with one judge."""
    row, spec = jobs.get(tx, job), jobs.spec_of(tx, job)
    project, member, size, manifest, cases = row.project, row.member, row.planned, spec.machine, spec.cases
    new_jobs.list_more_tasks(tx, jobs.get(tx, job), size)
    tasks = tx.all(select(tables.tasks).where(tables.tasks.c.state == "pending", tables.tasks.c.job == job))
    made = [made_up_run(manifest, t, Origin(project, member, job, cases.hash, t.case_position), at) for t in tasks]
    runs.save(tx, made)
    done = zip(tasks, made, strict=True)
    tx.update(
        tables.tasks, [{"id": t.id, "state": "done", "run": r.summary.id, "result": r.row["summary"]} for t, r in done]
    )
    tx.update(tables.jobs, [{"id": job, "finished": len(made), "status": "paused", "created_at": at}])
    for rows in made:
        begun = Event(kind="run.started", root=job, job=job, run=rows.summary.id, data={"machine": manifest.name})
        replied = begun.model_copy(update={"kind": "run.replied", "data": {"text": prose(12), "calls": []}})
        events.emit(tx, [begun, replied, runs.news(rows.summary, job, job)])
    charge = {"at": at, "kind": "charge", "amount": 10**5, "member": member, "lineage": row.lineage}
    charge["machine"] = manifest.name
    calls = [{"purpose": purpose, "model": f"{purpose}-{manifest.name}"} for purpose in ("agent", "judge")]
    tx.insert(tables.ledger, [{**charge, **call, "call": new_id()} for _ in made for call in calls])
    if ended:
        report = Report(machine=manifest.name, harness="openai", model="m", trials=TRIALS, planned=len(made))
        jobs.end(tx, jobs.get(tx, job), result=with_runs(report, [[rows.summary for rows in made]]).model_dump_json())
    return job


def add_archive(tx, project, job):
    for number in range(1, 201):
        counts = {"runs": 60, "tokens": 900, "turns": 3, "timeouts": 0, "crashes": 0}
        revision = Revision(
            number=number,
            project=project,
            machine="wordmath",
            job=job,
            iteration=number - 1,
            parent=number - 1 or None,
            hypothesis=prose(30),
            predicted=0.1,
            conditions="",
            case_set="",
            snapshot=None,
            submitted=True,
            created_at=time.time(),
            measure=Measure(score=chance.random(), stderr=0.05, cost=chance.randrange(10**6), **counts),
        )
        archive.add(tx, revision, {"loop.py": "\n".join(prose(8) for _ in range(100))}, new_id())


def add_finetune(tx, project):
    spec = FinetuneSpec(model="m", examples=snapshots.put_cases(tx, [Case(id="1", input="{}")]))
    job = new_jobs.submit(tx, spec, jobs.JobSettings(project, "owner", ROUTING, 1, None), None, None)
    sizes = {"replies": 10_000, "steps": 2_000, "tokens": 10**7, "losses": [chance.random() for _ in range(2_000)]}
    report = FinetuneReport(base_model="m", hyperparameters=spec.hyperparameters, renderer="", **sizes)
    jobs.end(tx, jobs.get(tx, job), result=report.model_dump_json())
    return job


def fill(database, workspace, total):
    """Four fifths of the runs are in suites of 1,000 over a month, and the rest in one that has not ended."""
    loaded = [workspace.load(name) for name in MACHINES]
    project, suites, now = workspace.project, total * 4 // 5000, time.time()
    done = []
    for number in range(suites - CELLS):
        machine = loaded[number % len(loaded)]
        with database.write() as tx:
            snapshots.put_snapshot(tx, machine.snapshot)
            versions.ensure_first(tx, project, machine.manifest, "owner")
            at = now - 29 * 86_400 * (1 - number / suites)
            done.append(add_suite(tx, project, machine.manifest, 1000, at, ended=True))
    ended = done[-1]
    with database.write() as tx:
        matrix = add_matrix(tx, project, loaded[0].manifest, now)
        large = add_suite(tx, project, loaded[0].manifest, total - 1000 * suites, now, ended=False)
        add_archive(tx, project, ended)
        finetunes = [add_finetune(tx, project) for _ in range(20)]
        run, candidate = (tx.run(select(func.max(table.c.id))).scalar() for table in (tables.runs, tables.candidates))
    return [
        *("/", "/activity", "/activity?topic=versions", "/jobs", f"/jobs/{ended}", f"/jobs/{large}"),
        *("/machines", f"/machines/wordmath?project={project}", "/runs", "/runs?outcome=errored"),
        *("/runs?machine=haiku&case=none", f"/runs/{run}", f"/runs/{run}?q=kabar", "/runs?outcome=bad"),
        *(*(f"/runs?q={text}" for text in SEARCHES), "/runs?q=kabar&outcome=errored", f"/runs?q=kabar&job={done[0]}"),
        *("/candidates", f"/candidates/{candidate}", "/training", f"/training/{finetunes[0]}", "/evolution"),
        *(f"/evolution/200?project={project}&machine=wordmath", "/ledger", "/ledger?period=year&by=member"),
        *("/ledger?member=member-1&model=none", f"/ledger?job={done[0]}", f"/ledger?job={large}"),
        *("/jobs?status=with_errors", "/compare", f"/compare?before={done[0]}&after={ended}"),
        *(f"/compare/matrix/{matrix}", f"/compare/slices/{ended}", f"/compare/slices/{large}", "/review"),
        f"/review?project={project}&machine=wordmath&criterion={next(iter(loaded[0].manifest.criteria))}",
    ]


def index(database):
    """An idle dashboard would have done this as the runs came in."""

    def size():
        in_sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        query = in_sqlite if database.url.startswith("sqlite") else "SELECT pg_database_size(current_database())"
        with database.read() as tx:
            return tx.connection.exec_driver_sql(query).scalar_one() / 10**6

    before, started = size(), time.monotonic()
    text_index.catch_up(database, 3600)
    print(f"Indexing took {time.monotonic() - started:.0f} s, and the store grew from {before:.0f} to {size():.0f} MB.")


def measure(command, environment, pages, database_process):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = psutil.Popen([*command, f"--port={port}"], env=environment, stdout=subprocess.DEVNULL)

    def cpu_seconds():
        """Of the dashboard, and of PostgreSQL's processes, those that have ended included."""
        database = [database_process, *database_process.children()] if database_process else []
        return sum(sum(process.cpu_times()[:4]) for process in (server, *database) if process.is_running())

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as web:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    web.get("/static/logo.svg")  # so that each page's first request is its very first
                    break
                time.sleep(0.2)
            print(f"Start-up took {sum(server.cpu_times()[:2]):.1f} s of CPU. In ms, over {REQUESTS} requests:")
            print(f"{'first':>7}{'median':>7}{'CPU':>7}{'CPU':>7}  page (CPU is the first request's, then the mean)")
            return max(time_page(web, cpu_seconds, page) for page in pages)
    finally:
        server.terminate()
        server.wait()


def time_page(web, cpu_seconds, page):
    walls, used = [], [cpu_seconds()]
    for _ in range(REQUESTS):
        walls.append(1000 * web.get(page).raise_for_status().elapsed.total_seconds())
        used.append(cpu_seconds())
    first, mean = 1000 * (used[1] - used[0]), 1000 * (used[-1] - used[0]) / REQUESTS
    print(f"{walls[0]:7.0f}{median(walls):7.0f}{first:7.0f}{mean:7.0f}  {page}", flush=True)
    return max(walls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="At least 10,000.")
    parser.add_argument("--postgresql", action="store_true", help="Start one, and use it in SQLite's place.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        postgres = stack.enter_context(closing(PostgreSQL(on_disk=True))) if given.postgresql else None
        url = postgres.new_database() if postgres else f"sqlite:///{folder}/store.db"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MACHINE_")}
        environment["MACHINE_DATABASE_URL"] = url
        program, here = [sys.executable, "-m", "machine_api.cli"], f"--workspace={folder}"

        def machine(*arguments, expected=0):
            done = subprocess.run([*program, *arguments, here], env=environment, capture_output=True, text=True)
            if done.returncode != expected or "Traceback" in done.stderr:
                sys.exit(done.stderr)

        with closing(Database.open(url)) as database:
            machine("init")
            machine("commit", "wordmath", "--edits", "--force")
            Path(folder, "machines/wordmath/instructions.md").write_text("Think first.")
            machine("propose", "wordmath", "--harness=echo", "--trials=1", expected=1)  # for a candidate to look at
            pages = fill(database, Workspace(Path(folder)), max(given.runs, 10_000))
            index(database)
            if postgres:  # as autovacuum would have, over the month that this stands for
                with database.read() as tx:
                    tx.connection.exec_driver_sql("VACUUM ANALYZE")
        slowest = measure(
            [*program, "dashboard", here], environment, pages, postgres and psutil.Process(postgres.process.pid)
        )
    print(f"The slowest request took {slowest:.0f} ms, and the target {TARGET_MS} ms.")
    sys.exit(slowest > TARGET_MS)


if __name__ == "__main__":
    main()
