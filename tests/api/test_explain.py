"""`machine explain` groups failed runs by cause, without a model and with one."""

import json
import re

import pytest

from machine_api.sdk import connect
from machine_core.jobs.explain.job import OTHER, UNREAD
from tests.support.model_server import refuse, say, within_window
from tests.support.project import CALL_COST

CITIES = ["Oslo", "Rio de Janeiro", "Lima", "Kyiv", "Accra", "Hanoi", "Quito", "Perth", "Turin", "Porto", "Delhi"]
PLANTED = {"wrong": 25, "cut": 20, "tool": 15, "vague": 12, "city": 11, "empty": 3, "fine": 14}
CODE = """
    @tool
    def lookup(order: int) -> str:
        "Find an order."
        return {0: "Found."}[order]

    def city(run):
        named = run.output.partition("Ships to ")[2]
        return Score(0, f"The parcel goes to {named} instead of home.") if named else True
"""
EVALUATOR = '{"right": number(), "city": check("city", city)}'


def planted(request):
    kind, number = request.input.split()
    if kind == "tool" and len(request.tool_results) < 2:
        return say(calls=[("lookup", {"order": int(number) * len(request.tool_results)})])
    return {
        "fine": say(f"Answer: {number}"),
        "wrong": say(f"I doubled it. Answer: {2 * int(number)}"),
        "cut": say("Let me think about", finish="length"),
        "tool": say("The lookup broke. Answer: 0"),
        "vague": say("It is hard to say."),
        "city": say(f"Answer: {number}\nShips to {CITIES[int(number) % len(CITIES)]}"),
        "empty": say(""),
    }[kind]


def cases_with(counts):
    kinds = [kind for kind, count in counts.items() for _ in range(count)]
    return [{"id": f"c{n}", "input": f"{kind} {n}", "expected": n} for n, kind in enumerate(kinds, 1)]


def suite_of(project, model, counts, *options, script=planted):
    project.machine(evaluator=EVALUATOR, code=CODE, settings="tools=[lookup]", cases=cases_with(counts))
    model.script = lambda request: reader(request) if is_reading(request) else script(request)
    return project.json("suite", "m", *options)


def is_reading(request):
    return "Each part stands between tags" in request.system


def part(request, label):
    return next(iter(re.findall(rf"<{label}-\w+>\n(.*?)\n</{label}-", request.input, re.DOTALL)), None)


def answer(**fields):
    return say(json.dumps(fields))


def reader(request):
    """It finds two causes by reading the reply, as a model would."""
    reply = part(request, "agent-reply")
    if request.system.startswith("You sort"):
        return answer(causes=sorted(set(re.findall(r"It \w+ .*", request.input))))
    if request.system.startswith("You answer one question"):
        return answer(reason="So.", quote=reply, answer="yes" if "doubled" in reply else "no")
    cause = "It doubles the number." if "doubled" in reply else "It gives up." if "hard" in reply else "Unclear."
    if request.system.startswith("You find out"):
        return answer(reason=cause, quote=reply)
    number = re.search(rf"(\d+)\. {re.escape(cause)}", request.system)
    return answer(reason="So.", quote=reply, answer=number[1] if number else "none")


def counts(found):
    return {group["cause"]: group["runs"] for group in found["groups"]}


def test_planted_causes_are_found_with_their_counts_and_no_call(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    suite = suite_of(project, model, {"fine": 14} | PLANTED, "--concurrency", 1)
    calls, found = len(model.requests), project.json("explain", suite["job"])
    assert counts(found) == {
        "right: Answered …; expected …": 25,
        "The reply was cut off at the output limit": 20,
        "The tool lookup raised: KeyError: …": 15,
        "A grader found no answer in the reply": 12,
        "city: The parcel goes to … instead of home.": 11,
        "The reply is empty": 3,
    }
    assert (found["failed"], found["graded"], len(model.requests)) == (86, 100, calls)
    assert found["groups"][0]["share"] == 25 / 86
    assert found["groups"][0]["examples"][0]["quote"] == "Answered 30; expected 15."
    assert suite["failures"] == {"failed": 86, "groups": found["groups"]}
    assert re.search(r"1 +right: Answered …; expected … +25 +29%", project("watch", suite["job"]).out)

    for cause in (5, "parcel"):
        runs = project.json("runs", "--job", suite["job"], "--cause", cause, "--limit", 100)
        assert sorted(run["input"].split()[0] for run in runs) == ["city"] * 11
    assert "3 causes have the words" in project("runs", "--job", suite["job"], "--cause", "the reply").err
    assert "There is no cause '7'" in project("runs", "--job", suite["job"], "--cause", 7).err
    assert "--cause needs --job" in project("runs", "--cause", 1).err


def test_a_crash_is_grouped_by_its_exception(project, model):
    code = "def agent(input):\n    raise (KeyError if input < 'm 3' else ValueError)(input)"
    project.machine(code=code, settings="agent=agent", cases=5)
    job = project("suite", "m", "--json").json["job"]
    found = counts(project.json("explain", job))
    assert [(re.search(r"\w+Error", cause)[0], runs) for cause, runs in found.items()] == [
        ("KeyError", 3),
        ("ValueError", 2),
    ]
    assert all(cause.startswith("The agent crashed: ") for cause in found)


def test_each_job_is_explained_by_its_own_grading(project, model):
    job = suite_of(project, model, {"wrong": 3, "fine": 2})["job"]
    project.edit("machines/m/machine.py", "number()", 'contains("doubled")')
    regraded = project.json("grade", "--job", job)
    assert counts(project.json("explain", job)) == {"right: Answered …; expected …": 3}
    assert counts(project.json("explain", regraded["job"])) == {"right: The reply does not hold doubled.": 2}
    assert counts(regraded["failures"]) == {"right: The reply does not hold doubled.": 2}


def test_nothing_failed(project, model):
    suite = suite_of(project, model, {"fine": 2})
    assert suite["failures"] is None
    assert "0 of 2 graded runs failed" in project("explain", suite["job"]).out
    assert "nothing to explain" in project("explain", suite["job"], "--model", "m").err
    assert "--limit goes with --model" in project("explain", suite["job"], "--limit", 1).err


def vaguer(request):
    return say("It is hard to say.") if request.input.startswith("fine") else planted(request)


@pytest.mark.parametrize("options", [(), ("--model", "m")], ids=["free", "model"])
def test_two_suites_show_which_cause_grew(project, model, options):
    mix = {"wrong": 6, "vague": 2, "fine": 12}
    before, after = (suite_of(project, model, mix, script=script)["job"] for script in (planted, vaguer))
    grown, same = project.json("explain", before, after, *options)["changes"]
    assert grown["cause"] == ("It gives up." if options else "A grader found no answer in the reply")
    assert (grown["before"], grown["after"], grown["rate"]["is_significant"]) == (2, 14, True)
    assert (same["before"], same["after"], same["rate"]["is_significant"]) == (6, 6, False)
    assert "10.0% → 70.0% of runs" in project("explain", before, after, *options).out
    assert "two different suites" in project("explain", before, before, *options).err


def test_a_model_proposes_causes_and_assigns_every_run(project, model):
    seen = set()

    def flaky(request):
        """Each `fine` case fails its first trial."""
        is_first, _ = request.input not in seen, seen.add(request.input)
        return vaguer(request) if is_first else planted(request)

    job = suite_of(
        project, model, {"wrong": 20, "city": 2, "fine": 5}, "--trials", 2, "--concurrency", 1, script=flaky
    )["job"]
    del model.requests[:]
    found = project.json("explain", job, "--model", "m")
    assert counts(found) == {"It doubles the number.": 40, "It gives up.": 5, OTHER: 4}
    assert found["groups"][1]["examples"][0]["quote"] == "It is hard to say."
    assert (len(model.requests), found["spent"]) == (40 + 1 + 49, 90 * CALL_COST)
    sampled = [request for request in model.requests if request.system.startswith("You find out")]
    beside = {part(request, "user"): part(request, "passing-trial-agent-reply") for request in sampled}
    assert len(beside) == 27
    assert {case: reply for case, reply in beside.items() if reply} == {
        f"fine {n}": f"Answer: {n}" for n in range(23, 28)
    }
    assert all("right scored 0" in one.input or "city scored 0" in one.input for one in sampled)
    runs = project.json("runs", "--job", found["job"], "--cause", "gives up")
    assert {run["output"] for run in runs} == {"It is hard to say."}


def test_a_budget_pauses_it_and_no_call_is_paid_twice(project, model):
    job = suite_of(project, model, {"wrong": 30})["job"]
    del model.requests[:]
    paused = project.json("explain", job, "--model", "m", "--budget", 0.018, code=3)
    assert (paused["reason_code"], 0 < len(model.requests) < 61) == ("job_budget", True)
    assert "has not ended" in project("runs", "--job", paused["job"], "--cause", 1).err
    assert counts(project.json("resume", paused["job"], "--budget", 1)) == {"It doubles the number.": 30}
    assert len(model.requests) == 61


@pytest.mark.parametrize("quote", ["I tripled it.", "", "Answered 2; expected 1.", "Repeat the input.", "I"])
def test_a_finding_with_a_false_quote_explains_nothing(project, model, quote):
    job = suite_of(project, model, {"wrong": 2})["job"]

    def lying(request):
        assigns = request.system.startswith("You say which")
        return answer(reason="So.", quote=quote, answer="1") if assigns else reader(request)

    model.script = lying
    assert counts(project.json("explain", job, "--model", "m", code=1)) == {UNREAD: 2}
    assert "The quote does not stand in the run" in model.requests[-1].messages[-1]["content"]


def test_a_quote_may_come_with_the_tags_around_it(project, model):
    job = suite_of(project, model, {"wrong": 1})["job"]
    tagged = re.compile(r"<agent-reply-.*?</agent-reply-\w+>", re.DOTALL)
    model.script = lambda request: answer(reason="So.", quote=tagged.search(request.input)[0], answer="yes")
    (group,) = project.json("explain", job, "--ask", "Did it double?")["groups"]
    assert (group["cause"], group["examples"][0]["quote"]) == ("yes", "I doubled it. Answer: 2")


@pytest.mark.parametrize("reply", ["", "I cannot say.", '{"reason": "Bad.", "quote": "made up by the model"}'])
def test_a_model_that_explains_nothing_fails_the_job(project, model, reply):
    job = suite_of(project, model, {"wrong": 2})["job"]
    model.script = lambda request: say(reply)
    assert "2 of its 2 findings did not hold up" in project.json("explain", job, "--model", "m", code=3)["reason"]


def test_a_weak_model_is_stopped_before_it_sorts_every_run(project, model):
    job = suite_of(project, model, {"wrong": 3, "vague": 2})["job"]
    model.script = lambda request: say("Hm.") if "hard to say" in request.input else reader(request)
    assert "2 of its 5 findings" in project.json("explain", job, "--model", "m", code=3)["reason"]
    model.script = lambda one: answer(causes=["<one short sentence>"]) if "You sort" in one.system else reader(one)
    assert "proposed no causes" in project.json("explain", job, "--model", "m", code=3)["reason"]
    assert not any(request.system.startswith("You say which") for request in model.requests)


def test_calls_that_errored_are_made_by_a_resume(project, model):
    job = suite_of(project, model, {"wrong": 12})["job"]
    model.script = lambda one: refuse(400) if "You say" in one.system and "wrong 12" in one.input else reader(one)
    found = project.json("explain", job, "--model", "m", code=3)
    assert counts(found) == {"It doubles the number.": 11, UNREAD: 1}
    model.script = reader
    assert counts(project.json("resume", found["job"])) == {"It doubles the number.": 12}


def test_a_question_gives_a_rate_over_all_runs(project, model):
    job = suite_of(project, model, {"wrong": 5, "vague": 5, "fine": 10})["job"]
    found = project.json("explain", job, "--ask", "Did it double the number?")
    assert (found["runs"], found["yes"], found["unknown"], found["rate"]) == (20, 5, 0, 0.25)
    assert (found["low"], found["high"]) == pytest.approx((0.0866, 0.4910), abs=1e-3)  # Clopper and Pearson's
    assert "scored" not in model.requests[-1].input
    assert len(project.json("runs", "--job", found["job"], "--cause", "yes")) == 5
    assert project.json("explain", job, "--ask", "Did it?", "--limit", 4)["runs"] == 4

    model.script = lambda request: say("Hm.") if "hard to say" in request.input else reader(request)
    unsure = project.json("explain", job, "--ask", "Did it double the number?")
    assert (unsure["unknown"], unsure["rate"], unsure["low"]) == (5, 1 / 3, found["low"])
    assert unsure["high"] == pytest.approx(0.7280, abs=1e-3)
    model.script = lambda request: say("Hm.")
    assert "There is no rate" in (result := project("explain", job, "--ask", "Did it?")).out
    assert result.code == 1


def test_no_from_a_shortened_run_is_unknown(project, model):
    job = suite_of(project, model, {"fine": 2}, script=lambda request: say("word " * 20_000))["job"]
    model.script = within_window(20_000, reader)
    assert project.json("explain", job, "--ask", "Did it double the number?", code=1)["unknown"] == 2


def test_what_cannot_be_read_is_refused_before_spending(project, model):
    job = suite_of(project, model, {"wrong": 2})["job"]
    other = suite_of(project, model, {"vague": 2})["job"]
    del model.requests[:]
    assert "has another input in each suite" in project("explain", job, other, "--model", "m").err
    assert "echo harness cannot" in project("explain", job, "--ask", "Did it?", "--harness", "echo").err
    assert "needs a question" in project("explain", job, "--ask", " ").err
    project.json("prune", "--older-than", "0s")
    assert "2 of the runs have been pruned" in project("explain", job, "--model", "m").err
    assert counts(project.json("explain", job)) == {"right: Answered …; expected …": 2}
    assert model.requests == []


def test_a_single_run_is_explained_only_in_what_pruning_erases(project, model):
    suite_of(project, model, {"fine": 1})
    project("run", "m", "wrong 42424242421", "--expected", 42424242421)
    job = project.json("grade", "m", "--all")["job"]
    assert "84848484842" in project("explain", job).out
    assert "only the runs of suites" in project("explain", job, "--model", "m").err
    project.json("prune", "--older-than", "0s")
    assert "84848484842" not in project("explain", job, "--json").out + project("watch", job, "--json").out


def test_a_group_is_handed_to_optimize_unless_it_is_held_out(project, model):
    job = suite_of(project, model, {"wrong": 14, "vague": 2})["job"]
    project.write(
        "machines/m/holdout.json", [{"id": f"h{n}", "input": f"vague {n}", "expected": n} for n in range(50, 62)]
    )
    held_out = project.json("suite", "m", "--holdout")["job"]
    explained = project.json("explain", held_out, "--model", "m")["job"]
    for source in (held_out, explained):
        assert "held-out runs" in project("optimize", "m", "--job", source, "--cause", 1).err
    assert "together" in project("optimize", "m", "--cause", 1).err

    model.script = lambda request: say("None.") if request.system.startswith("You improve") else planted(request)
    project("optimize", "m", "--job", job, "--cause", "no answer", "--rounds", 1)
    (asked,) = (request.input for request in model.requests if request.system.startswith("You improve"))
    chosen = [run for run in asked.split("<failed-run-")[1:] if "prevent this cause of failure: A grader found" in run]
    assert sorted(re.search(r"\[user\] (.*)", run)[1] for run in chosen) == ["vague 15", "vague 16"]


def test_the_sdk_explains(project, model, monkeypatch):
    job = suite_of(project, model, {"wrong": 2})["job"]
    with connect(workspace=project.root) as machines:
        assert machines.explain(job).groups[0].runs == 2
        assert machines.explain(job, model="m").wait().groups[0].cause == "It doubles the number."


@pytest.mark.thorough
def test_on_a_team_the_workers_read_and_the_member_pays(project, model, start_team):
    team = start_team()
    team.start_workers(1, "--slots", 4)
    mix, ada = {"wrong": 6, "vague": 2, "fine": 4}, team.member("ada")
    before, after = (suite_of(project, model, mix, script=script)["job"] for script in (planted, vaguer))
    assert [one["after"] for one in project.json("explain", before, after, **ada)["changes"]] == [6, 6]
    del model.billed[:]
    found = project.json("explain", before, after, "--model", "m", **ada)
    assert counts(found) == {"It doubles the number.": 6, "It gives up.": 6}
    assert (found["member"], found["spent"]) == ("ada", len(model.billed) * CALL_COST)
    assert len(project.json("runs", "--job", found["job"], "--cause", 2, **ada)) == 6
    assert project.json("explain", before, after, "--ask", "Did it double?", **ada)["before"]["rate"] == 0.5
    model.script = lambda request: answer(reason="So.", answer="first")
    assert project.json("diff", before, after, "--judge", **ada)["first_shown"]["mean"] == 1
    viewer = team.member("vic", "viewer")
    assert project("explain", after, **viewer).code == 0
    assert "member role" in project("explain", after, "--model", "m", **viewer).err
