"""These counts of work do not depend on the clock. Raise one only together with a run of `make bench`."""

import json
import sys
import threading
from collections import Counter

import pytest
from sqlalchemy import Engine, event

from machine_workers.store.database.writer import Writer
from tests.support.model_server import say
from tests.support.project import ECHOES, JUDGED

LISTS_ITS_MODULES = """
    import atexit, json, sys
    from machine_api.cli import main
    atexit.register(lambda: open("modules.json", "w").write(json.dumps(list(sys.modules))))
    main()
"""
HEAVY = {"alembic", "celery", "fastapi", "genai_prices", "httpx", "numpy", "openai", "psycopg", "redis", "urllib3"}
UNUSED = ("machine_core.improve", "machine_core.agents.gateway", "sqlalchemy.dialects.postgresql")


def test_an_echo_suite_imports_few_modules_and_no_way_to_improve(project):
    project.machine()
    project.json("jobs")  # This makes the store.
    project.command = [sys.executable, project.write("listing.py", LISTS_ITS_MODULES)]
    assert project.spawn("suite", "m", "--harness", "echo", "--processes", 0).wait(60) == 0
    modules = json.loads(project.read("modules.json"))
    ours = [name for name in modules if name.startswith("machine_")]
    assert [name for name in modules if name in HEAVY or name.startswith(UNUSED)] == []
    assert len(ours) <= 298
    assert len(modules) <= 870  # This leaves room for other versions of Python and of the libraries.


@pytest.fixture
def work_of(project, database_url, monkeypatch):
    """Count a suite's waits for the store, and its statements if no two writes shared a commit."""
    project.env["MACHINE_DATABASE_URL"] = database_url
    counts, call, is_counting = Counter(), Writer.call, threading.local()

    def counted(operation):
        def run(tx, items):
            is_counting.now = True
            try:
                return operation(tx, items)
            finally:
                is_counting.now = False

        return run

    def write(writer, operation, item, *, waits):
        if threading.current_thread().name != "task":  # The dispatcher claims for many at once.
            return call(writer, operation, item)
        counts["waits"] += waits
        return call(writer, counted(operation), item)

    def count_statement(*_):
        counts["statements"] += getattr(is_counting, "now", False) or threading.current_thread().name == "task"

    def work_of(**machine):
        project.machine(**machine)
        counts.clear()
        project.json("suite", "m", "--concurrency", 1, "--budget", 1000)
        return counts.copy()

    monkeypatch.setattr(Writer, "call", lambda writer, op, item: write(writer, op, item, waits=1))
    monkeypatch.setattr(Writer, "post", lambda writer, op, item, *_: write(writer, op, item, waits=0))
    monkeypatch.setattr("machine_core.run.recording._SUMMARY_FRESH_SECONDS", 3600)
    # The schema is read again by the clock, whatever the work.
    monkeypatch.setattr("machine_workers.store.database.connection.require_known", lambda *_: None)
    event.listen(Engine, "before_cursor_execute", count_statement)
    yield work_of
    event.remove(Engine, "before_cursor_execute", count_statement)


@pytest.mark.parametrize(
    ("evaluator", "waits", "statements"), [(ECHOES, 3, 28), (JUDGED, 3, 40)], ids=["check", "judge"]
)
def test_one_more_trial(work_of, evaluator, waits, statements):
    _, few, more = (work_of(evaluator=evaluator, cases=cases) for cases in (1, 2, 3))
    assert more - few == {"waits": waits, "statements": statements}


def test_one_more_step(work_of, model):
    def work(steps):
        model.script = lambda request: say(request.input, calls=[("look", {})] * (len(request.tool_results) < steps))
        return work_of(code='@tool\ndef look() -> str:\n    return "x"', settings="tools=[look]", cases=1)

    _, few, more = map(work, (1, 2, 3))
    assert more - few == {"waits": 1, "statements": 18}


def test_a_judged_trial_calls_few_of_our_functions(project):
    calls = Counter()

    def count(frame, event, _):
        if event == "call" and threading.current_thread().name == "task":
            calls[frame.f_globals.get("__name__", "").partition("_")[0]] += 1

    def calls_for(cases):
        project.machine(evaluator=JUDGED, cases=cases)
        calls.clear()
        project.json("suite", "m", "--concurrency", 1, "--budget", 1000)
        return calls["machine"]

    threading.setprofile(count)
    try:
        _, few, more = map(calls_for, (1, 2, 12))
    finally:
        threading.setprofile(None)
    assert 100 < (more - few) / 10 <= 1220
