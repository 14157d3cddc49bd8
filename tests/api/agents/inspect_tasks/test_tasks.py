"""Inspect runs a team's own tasks, and we give what `inspect eval` gives."""

import json
import re

import pytest

from tests.support.inspect_tasks import PYTHON, inspect_eval, runs_by_case, suite, write_tasks
from tests.support.model_server import Reply, say
from tests.support.project import CALL_COST
from tests.support.sheets import draw, hand_in

TOOLS_AND_A_JUDGE = """
@task
def added(count=2, words="Add."):
    return Task(
        dataset=sums(count),
        solver=[system_message(words), use_tools(add()), generate()],
        scorer=[match(), model_graded_qa(model=get_model(role="grader"))],
        metrics=[accuracy(), stderr(), grouped(accuracy(), "odd")],
        epochs=Epochs(2, ["mean", "max"]),
        config=GenerateConfig(temperature=0.3, max_tokens=70),
    )
"""


def bodies(requests):
    """A budget needs an output cap, which we add where there is none. A judge's prompt has a random code."""
    uncapped = ({name: one for name, one in r.body.items() if (name, one) != ("max_tokens", 32_000)} for r in requests)
    return sorted(re.sub(r"\([0-9a-f]{8}\)", "", json.dumps(body, sort_keys=True)) for body in uncapped)


def test_it_sends_the_requests_and_gives_the_metrics_of_inspect_eval(sums, model):
    file, arguments = write_tasks(sums, TOOLS_AND_A_JUDGE), ["-T", "count=3", "-T", "words=Add well."]
    judge = ["--model-role", "grader=openai-api/openai/j"]
    theirs = inspect_eval(sums.root, model.url, "tasks/sums.py@added", *arguments, *judge, model="weak")
    sent, model.requests = model.requests, []

    report = suite(sums, f"{file}@added", *arguments, "--model", "weak", "--map", "grader=j")

    assert report["metrics"] == theirs and theirs["match/max/accuracy"] == pytest.approx(2 / 3)
    assert bodies(model.requests) == bodies(sent) and len(sent) == 3 * 2 * 3
    assert report["criteria"] == pytest.approx({"match": 2 / 3, "model_graded_qa": 2 / 3})
    assert (report["agent_cost"], report["judge_cost"]) == (12 * CALL_COST, 6 * CALL_COST)
    assert (report["trials"], report["judges"], report["warnings"]) == (2, ["openai:j"], [])
    spent = {row["purpose"]: row["calls"] for row in sums.json("ledger", "--by", "purpose")["totals"]}
    assert spent == {"agent": 12, "judge": 6}
    run = runs_by_case(sums)["s1"]["run"]
    assert [message["role"] for message in run["trajectory"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert "127.0.0.1" not in str(run)
    assert "inspect-ai 0.3." in run["agent"] and run["expected"] == "2"


CHANGING_DATA = """
import enum, os, pathlib, random
from sums_helper import WORD

class Key(enum.Enum):
    FIRST = 1

@scorer(metrics=[accuracy()])
def agrees():
    async def score(state, target):
        told = state.metadata
        file = pathlib.Path(told["file"]).read_text() if "file" in told else WORD
        is_whole = file == WORD and ("pair" not in told or told["pair"] == (Key(1), 2))
        return Score(value=is_whole and state.output.completion == target.text, metadata={"epoch": state.epoch})
    return score

@task
def changing():
    start = random.randrange(10**6)
    samples = [Sample(f"{start + n} + 1", target=str(start + n + 1)) for n in range(3)]
    samples[0].metadata = {"file": str(pathlib.Path(__file__).with_name("word.txt"))}
    samples[1].metadata = {"pair": (Key(1), 2), "file": pathlib.Path(samples[0].metadata["file"])}
    picture = ContentImage(image=os.environ["PICTURE"])
    samples[2].input = [ChatMessageUser(content=[ContentText(text=samples[2].input), picture])]
    dataset = MemoryDataset(samples)
    dataset.shuffle()
    return Task(dataset=dataset, scorer=agrees())
"""


@pytest.mark.thorough
def test_the_samples_are_those_read_at_submission_with_their_files_and_types(sums, model, tmp_path):
    file = write_tasks(sums, CHANGING_DATA)
    sums.write("tasks/sums_helper.py", 'WORD = "kept"')
    sums.write("tasks/word.txt", "kept")
    (picture := tmp_path / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n dot")
    sums.env["PICTURE"] = str(picture)

    paused = suite(sums, file, "--trials", 2, "--budget", 0.0645, code=3)
    picture.unlink()
    (sums.root / "tasks/word.txt").unlink()
    report = sums.json("resume", paused["job"], "--budget", 1)

    assert (report["graded"], report["metrics"]) == (6, {"agrees/accuracy": 1})
    assert len({str(request.messages) for request in model.requests}) == 3 and len(model.requests) == 6
    assert sum("data:image/png;base64," in str(request.messages) for request in model.requests) == 2
    assert all(len(case["id"]) == 12 for case in report["cases"])
    runs = (sums.json("show", one["id"])["run"] for one in sums.json("runs"))
    told = {(run["trial"], json.loads(run["inspect"]["log"])["scores"]["agrees"]["metadata"]["epoch"]) for run in runs}
    assert told == {(1, 1), (2, 2)}


SCALES = """
@scorer(metrics=[mean()])
def stars():
    async def score(state, target):
        return Score(value=int(state.output.completion))
    return score

@scorer(metrics={"*": [mean()]})
def tallied():
    async def score(state, target):
        return Score(value={"harm": state.metadata["odd"], "words": 12})
    return score

@task
def rated():
    return Task(dataset=sums(), scorer={"stars": stars(), "traits": tallied()})
"""


@pytest.mark.thorough
def test_a_score_of_unknown_range_gives_metrics_but_no_mean_until_its_range_is_stated(sums, model):
    file = write_tasks(sums, SCALES)
    assert "--range stars=1..10" in suite(sums, file, "--min-mean", 0.1, code=2)["error"] and not model.requests

    report = suite(sums, file)
    assert report["metrics"] == {"stars/mean": 2.5, "harm/mean": 0.5, "words/mean": 12}
    assert (report["graded"], report["mean"], report["unscaled"]) == (4, None, ["stars", "traits"])

    ranged = suite(sums, file, "--range", "stars=1..5", "--range", "traits.harm=1..0", "--min-mean", 0.5, code=1)
    assert ranged["criteria"] == {"stars": 0.375, "traits.harm": 0.5} and ranged["metrics"] == report["metrics"]


NAMES = """
import openai, os

@solver
def with_a_user():
    async def solve(state, generate):
        assert "sk-real" not in str(os.environ) and not os.path.exists(".env") and os.environ["OTHER"] == "kept"
        await get_model(role="user").generate("7 + 7")
        await openai.AsyncOpenAI().chat.completions.create(model="own", messages=[{"role": "user", "content": "8 + 8"}])
        return await generate(state)
    return solve

@task
def named():
    judge = get_model("google/gemini-of-the-task", api_key="sk-of-the-task")
    return Task(dataset=sums(1), solver=with_a_user(), scorer=model_graded_qa(model=judge))
"""


@pytest.mark.thorough
def test_every_call_goes_where_its_role_or_name_is_mapped_and_the_task_gets_no_key(sums, model):
    file = write_tasks(sums, NAMES)
    sums.write(".env", "GEMINI_API_KEY=sk-real-1\nGOOGLE_API_KEY=sk-real-3\nOTHER=kept\n")
    sums.env["ANTHROPIC_API_KEY"] = "sk-real-2"
    refusal = suite(sums, file, code=2)["error"]
    assert "--map google/gemini-of-the-task=PROVIDER:MODEL" in refusal and not model.requests

    report = suite(sums, file, "--map", "grader=j", "--map", "user=weak", "--map", "own=j")

    assert [request.body["model"] for request in model.requests] == ["weak", "j", "m", "j"]
    assert (report["pass_rate"], report["judge_cost"], report["warnings"]) == (1, CALL_COST, [])


@pytest.mark.thorough
def test_a_matrix_has_one_judge_where_inspect_would_let_each_model_judge_itself(sums, model):
    file = write_tasks(sums, "@task\ndef judged():\n    return Task(dataset=sums(), scorer=model_graded_qa())")

    cells = suite(sums, file, "--model", "m", "--model", "weak", command="matrix")["cells"]

    assert [cell["report"]["metrics"]["model_graded_qa/accuracy"] for cell in cells] == [1, 0.5]
    assert {request.body["model"] for request in model.requests if "GRADE:" in request.input} == {"m"}


@pytest.mark.thorough
def test_gemini_gets_its_signatures_back_though_inspect_s_chat_client_would_drop_them(sums, model):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}

    def gemini(request):
        if not request.tool_results:
            (reply := say(calls=[("add", {"a": 0, "b": 1})])).body["choices"][0]["message"]["tool_calls"][0] |= {
                "extra_content": signed
            }
            return reply
        is_signed = request.messages[-2]["tool_calls"][0].get("extra_content") == signed
        return say("1") if is_signed else Reply({"error": {"message": "A thought_signature is missing."}}, 400)

    model.script = gemini
    sums.env |= {"GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "key-1"}
    source = "@task\ndef added():\n    return Task(sums(1), solver=[use_tools(add()), generate()], scorer=match())"
    assert suite(sums, write_tasks(sums, source), "--harness", "gemini", "--model", "m")["pass_rate"] == 1


@pytest.mark.thorough
def test_as_a_machine_it_is_gated_held_to_a_baseline_and_exported(sums, model):
    source = "@task\ndef added():\n    return Task(sums(40), scorer=match())"
    file = write_tasks(sums, source)
    sums.edit("machine.toml", 'model = "m"\n', "")
    sums.json("new", "added", "--inspect", f"{file}@added", "--python", PYTHON)
    sums.write("machines/added/model.json", {"model": "weak"})
    before = sums.json("suite", "added")
    assert (before["mean"], before["version"]) == (0.5, "v1")

    proposal = sums.json("propose", "added", "--model", "m", "--trials", 1)
    sums.json("commit", "added")
    after = sums.json("suite", "added", "--baseline", before["job"], "--limit", 4)

    assert proposal["reason"].startswith("Better: the candidate scores 0.5 ")
    assert (after["mean"], after["version"], after["model"]) == (1, "v2", "openai:m")
    examples = [json.loads(line) for line in sums("export", "added").out.splitlines()]
    assert len(examples) == 20 + 4 and " + 1" in str(examples[0]["messages"][0])

    sums.json("mark", sums.json("runs")[0]["id"], "bad")
    assert sums.json("agree", "added", "match", "--with", "feedback")["differing"] == 1
    hand_in(sums, draw(sums, after["job"], 4), lambda row: False)
    assert sums.json("agree", "--with", "feedback", "--job", after["job"])["corrected"]["mean"] == 0

    calls = len(model.requests)
    sums.edit("tasks/sums.py", "scorer=match()", "scorer=includes()")
    assert "scores its own runs" in sums.json("propose", "added", code=2)["error"]
    for command in ("train", "evolve"):
        assert "none to learn from" in sums.json(command, "added", code=2)["error"]
    assert "its own samples" in sums.json("run", "added", "1 + 1", code=2)["error"]
    assert len(model.requests) == calls


CAPITALS = """
CITIES = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Peru": "Lima", "Bhutan": "Nowhere", "Chad": "Nowhere"}

@task
def capitals():
    samples = [Sample(f"What is the capital of {land}?", target=city) for land, city in CITIES.items()]
    return Task(samples, scorer=includes(), config=GenerateConfig(temperature=0, max_tokens=40))
"""


@pytest.mark.slow
def test_it_runs_on_the_real_local_model(sums):
    sums.write("machine.toml", '[defaults]\nharness = "local"\n')
    report = suite(sums, write_tasks(sums, CAPITALS))
    runs = runs_by_case(sums).values()
    right = [one["run"]["expected"].lower() in one["run"]["trajectory"][-1]["text"].lower() for one in runs]
    assert [one["summary"]["passed"] for one in runs] == right and 0 < sum(right) < 6
    assert report["metrics"]["includes/accuracy"] == pytest.approx(sum(right) / 6) and report["usage"]["output"] > 6
