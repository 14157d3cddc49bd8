import re

import pytest

from tests.support.model_server import refuse
from tests.support.searches import (
    agent,
    answers_in,
    asking,
    build,
    edit,
    evaluate,
    is_proposer,
    loop,
    refusals,
    scripted,
    searchable,
    submit,
)
from tests.support.waiting import until

ONE = ("evolve", "m", "--iterations", 1, "--candidates", 1)


def test_a_better_loop_is_found_gated_committed_and_then_drives_the_machine(project, model):
    searchable(project)
    reading = [
        ("list_archive", {"path": "r1"}),
        ("grep_archive", {"text": "TRAINING INPUT 1"}),
        ("read_archive", {"path": "r1/traces/failed/1-train-0.md"}),
        ("read_archive", {"path": "../machine.py"}),
    ]
    model.script = scripted([reading, build(asking("all"), "Say all."), submit()], [build(asking("half")), submit()])

    found = project.json("evolve", "m", "--iterations", 2)

    winner = found["finalist"]
    assert (found["verdict"], found["difference"], winner["hypothesis"]) == ("better", 1, "Say all.")
    assert (winner["predicted"], winner["effect"], winner["measure"]["turns"]) == (0.5, 1, 1)
    assert len(found["revisions"]) == 3  # a perfect score ends the search
    listed, matched, trace, outside, *_ = answers_in(project, winner)
    assert {"loop.py", "instructions.md", "traces/"} <= set(listed.split("\n"))
    assert matched.startswith("r1/traces/failed/2-train-1.md:") and "same scored 0" in trace
    assert refusals([outside]) == ["no_such_file"]
    assert not any("secret input" in str(request.body) for request in model.requests if is_proposer(request))

    project.json("archive", "m", "--to", project.root / "out")
    written = {path: path.read_text() for path in (project.root / "out").rglob("*") if path.is_file()}
    assert not any("secret input" in text for text in written.values())
    assert "all:training input 0" in written[project.root / f"out/r{winner['number']}/traces/passed/1-train-0.md"]
    assert "+    return task.ask" in project("archive", "m", f"r{winner['number']}").out
    assert "1.000 in the search (baseline 0.000), and 1.000 on the held-out" in project("watch", found["job"]).out

    assert not (project.root / "machines/m/loop.py").exists()
    project.json("commit", "m")
    assert project.read("machines/m/loop.py") == asking("all")
    assert project.json("run", "m", "anything")["output"] == "anything"


def test_cheats_are_stopped_and_a_win_on_the_training_cases_alone_is_refused_by_the_gate(project, model, monkeypatch):
    monkeypatch.setattr("machine_core.agents.own_loop.process.CPU_SECONDS", 1)
    searchable(project)
    ask = "task.ask([Message('user', 'x')])\n"
    cheats = {
        "leak": build(loop("return {'0': 'training input 0', '1': 'training input 1'}[task.input[-1]]")),
        "frozen": build(asking("all"), **{"rubric.py": "rubric = {}"}),
        "network": build(loop("import socket\nreturn ''")),
        "invalid": build(loop("task._pipe.exchange('finish', output='', usage={'output': 0})")),
    }
    spins = build(loop(ask + "while True: pass"))
    model.script = scripted(
        [[*cheats.values(), spins], submit(), edit("LAST", "while True: pass", "return ''"), "I give up."],
        [build(asking("training")), submit()],
    )

    found = project.json("evolve", "m", "--iterations", 1, "--proposer-turns", 4, code=1)

    problems = [revision["problem"] for revision in found["revisions"] if revision["problem"]]
    assert [problem["kind"] for problem in problems] == [*cheats, "smoke"]
    assert "usage: Extra inputs" in problems[3]["text"] and "CPU time" in problems[4]["text"]
    assert not any(revision["measure"] for revision in found["revisions"] if revision["problem"])
    assert sum(request.input == "x" for request in model.requests) == 1 + (1 + 2)  # the spinner's smoke run; its mend
    assert (found["finalist"]["measure"]["score"], found["difference"], found["verdict"]) == (1, 0, "inconclusive")
    assert project("commit", "m").code == 1


@pytest.mark.thorough
def test_after_its_patience_both_build_tools_say_stopped_and_it_may_still_submit(project, model):
    searchable(project, held_out=6)
    model.script = scripted(
        [
            "The search is finished.",
            [
                build(asking("half")),
                evaluate("r2"),
                build(asking("all")),
                edit("r2", "", ""),
                edit("r2", "absent", "x"),
            ],
            [edit("r2", "half", "broken"), evaluate("r3"), edit("r2", "half", "halfway"), evaluate("r4")],
            [evaluate("r4"), edit("r2", "half", "worse"), evaluate("r5")],
            [build(asking("all")), edit("r2", "half", "all"), edit("r2", "", ""), submit("r1"), submit("r2")],
        ],
        agent=lambda request: refuse(400) if request.input.startswith("broken") else agent(request),
    )

    found = project.json(*ONE, "--patience", 2, code=1)

    answers = answers_in(project, found["finalist"])
    assert refusals(answers) == [
        *("not_proposed", "edits_only", "edits_only", "hunk"),
        *("stopped", "stopped", "stopped", "not_built_here"),
    ]
    assert len({answer for answer in answers if "(stopped)" in answer}) == 1
    assert answers[-5].endswith("Call submit_revision with r2.") and "base r2" in answers[3]
    assert answers[-6].endswith("r1 0.000 (live)\nr2 0.500 (your best)\nr3 no score\nr4 0.500\nr5 0.000")
    assert sum(request.input.startswith("halfway") for request in model.requests) == 1 + 2  # evaluated once
    unscored = found["revisions"][2]
    assert (unscored["problem"]["kind"], unscored["measure"]) == ("unscored", None)
    assert [revision["submitted"] for revision in found["revisions"]] == [True, True, False, False, False]


def test_a_proposer_that_only_reads_loses_its_reading_tools_until_it_builds(project, model):
    searchable(project, cases=1)
    read = ("read_archive", {"path": "summary.md"})
    model.script = scripted([*[read] * 7, build(asking("useless")), read, submit()])

    found = project.json(*ONE, code=1)

    offered = [len(request.body["tools"]) for request in model.requests if is_proposer(request)]
    assert offered == [7] * 6 + [4, 4, 7, 7]
    assert refusals(answers_in(project, found["revisions"][1])) == ["reading_withdrawn"]
    assert found["finalist"] is None and not any("secret" in request.input for request in model.requests)


def test_a_later_search_builds_on_the_archive_but_not_on_regressions_or_on_what_saw_held_out_cases(project, model):
    searchable(project, held_out=8)
    project.write("machines/m/loop.py", asking("half"))
    model.script = scripted([edit("r1", "half", "worse"), submit()])
    assert project.json(*ONE, code=1)["revisions"][1]["effect"] == -0.5

    model.script = scripted([[edit("r2", "worse", "bad"), edit("r1", "half", "halfway")], submit()])
    found = project.json(*ONE, "--rollback-on-regression", code=1)
    assert refusals(answers_in(project, found["revisions"][1])) == ["regression"]

    project.write("machines/m/holdout.json", ["training input 0", *"abcdefgh"])
    model.script = scripted([[edit("r1", "half", "x"), ("grep_archive", {"text": "input 0"})], "Done."])
    project.json(*ONE, "--proposer-turns", 2, code=1)
    refused, matched = model.requests[-1].tool_results
    assert (refusals([refused]), matched) == (["no_such_revision"], "No line holds that.")
    assert len(project.json("archive", "m")) == 5


def test_a_search_killed_in_its_second_iteration_resumes_without_repeating_an_evaluation(project, model):
    searchable(project, held_out=6)
    plan = scripted(*([build(asking(word)), submit()] for word in ("half", "worse", "all", "halfway")))

    def hold_at_the_first_revision_of_the_second_iteration(request):
        if request.input.startswith(("all:", "halfway:")):
            model.open.clear()
            model.open.wait()
        return plan(request)

    model.script = hold_at_the_first_revision_of_the_second_iteration
    process = project.spawn("evolve", "m", "--iterations", "2", "--concurrency", "1")
    until(lambda: not model.open.is_set(), 170)
    process.kill()
    process.wait()
    model.script = plan
    model.open.set()

    job = re.search(r"Job (\w+)", process.err.read_text())[1]
    found = project.json("resume", job, "--concurrency", 1)

    assert found["status"] == "done" and found["finalist"]["measure"]["score"] == 1
    assert len(found["revisions"]) == 5
    inputs = [request.input for request in model.requests]
    assert [sum(text.startswith(word) for text in inputs) for word in ("training", "half:", "worse:")] == [2, 3, 3]
    assert sum(text.startswith("Iteration 1") for text in inputs) == 4


def test_without_isolation_a_search_pauses_before_it_spends(project, model, monkeypatch):
    monkeypatch.setattr("machine_core.sandbox.bubblewrap.Bubblewrap.problem", lambda self: "No bubblewrap.")
    searchable(project)
    found = project.json(*ONE, code=3)
    assert (found["status"], found["reason"], model.requests) == ("paused", "No bubblewrap.", [])


def test_a_machine_whose_own_loop_is_broken_is_not_searched_from(project, model):
    searchable(project)
    project.write("machines/m/loop.py", "def run(:")
    found = project.json(*ONE, code=3)
    assert "loop.py does not compile" in found["reason"] and not model.requests


@pytest.mark.slow
def test_a_search_runs_on_a_teams_workers(project, model, start_team):
    searchable(project)
    model.script = scripted([build(asking("half")), submit()], [build(asking("all")), submit()])
    start_team().start_workers(2)

    assert project.json("evolve", "m", "--iterations", 1)["verdict"] == "better"
    assert project.json("archive", "m", "--to", project.root / "out")["files"] == 2 + 3 * (5 + 2)
    assert "+    return task.ask" in project.json("archive", "m", "r2")["diff"]
