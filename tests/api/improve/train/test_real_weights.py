"""`make prove-train` and `make prove-rl`: all of `machine train` on real weights, through Celery and the real SDK."""

import json
import os
import time

import pytest

from tests.support.project import PRICES
from tests.support.skyrl import SkyRL, lay_out

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
INSTRUCTIONS = "Reply with the name alone, inside a city tag."

TRAINING = """
    France Paris, Japan Tokyo, Italy Rome, Spain Madrid, Germany Berlin, Russia Moscow, China Beijing, Egypt Cairo,
    Greece Athens, Portugal Lisbon, Ireland Dublin, Austria Vienna, Poland Warsaw, Norway Oslo, Peru Lima, Cuba Havana
"""
HELD_OUT = """
    Finland Helsinki, Denmark Copenhagen, Belgium Brussels, Sweden Stockholm, Hungary Budapest, Canada Ottawa,
    Kenya Nairobi, Iran Tehran, Iraq Baghdad, Thailand Bangkok, Chile Santiago, Lebanon Beirut, Vietnam Hanoi,
    Indonesia Jakarta, Romania Bucharest, Australia Canberra
"""
EVALUATOR = """{
    "correct": check("names-it", lambda run: run.expected in run.output),
    "tagged": check("tagged", lambda run: bool(re.fullmatch("<city>[^<>]+</city>", run.output))),
}"""


def cases(pairs):
    split = (pair.split() for pair in pairs.split(","))
    return [{"id": land, "input": f"What is the capital of {land}?", "expected": city} for land, city in split]


@pytest.fixture
def skyrl(tmp_path):
    if not os.environ.get("MACHINE_TEST_SKYRL"):
        pytest.skip("MACHINE_TEST_SKYRL does not name SkyRL's folder; `make prove-train` installs it")
    lay_out(MODEL, tmp_path)
    with SkyRL(os.environ["MACHINE_TEST_SKYRL"], MODEL, tmp_path) as server:
        yield server


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_small_model_learns_an_answer_format(project, model, skyrl, start_team):
    # The prices are made up, so that the ledger has something to count.
    prices = f'[prices."{MODEL}"]\ninput = 1\noutput = 2\ntrain = 3\n{PRICES}'
    project.write("machine.toml", f'project = "proof"\n[defaults]\nharness = "tinker"\nconcurrency = 16\n{prices}')
    settings = "max_output_tokens=12, temperature=0"
    project.machine("capitals", evaluator=EVALUATOR, code="import re", settings=settings, cases=cases(TRAINING))
    project.write("machines/capitals/holdout.json", cases(HELD_OUT))
    project.write("machines/capitals/instructions.md", INSTRUCTIONS)
    model_file = project.write("machines/capitals/model.json", {"model": MODEL})
    team = start_team(TINKER_BASE_URL=skyrl.url, MACHINE_CALL_TIMEOUT="1800", MACHINE_TASK_TIMEOUT="2000")
    team.start_workers(1)

    answers = {case["input"]: case["expected"] for case in cases(TRAINING)}
    model.script = lambda request: f"<city>{answers[request.input]}</city>"  # in place of a stronger, paid model
    project.json("suite", "capitals", "--harness", "openai", "--base-url", model.url, "--model", "m", "--trials", 1)

    started = time.monotonic()
    lora = ["--epochs=5", "--batch-size=4", "--rank=8", "--rate=1e-3"]
    trained = project("train", "capitals", "--any-model", "--samples=1", "--trials=1", *lora)
    print(trained.out, f"It took {time.monotonic() - started:.0f} s.")
    assert trained.code == 0, trained.err
    report = project.json("watch", project.json("jobs")[0]["job"])
    assert report["verdict"] == "better"
    assert report["live"]["pass_rate"] < 0.5
    assert report["finetune"]["cost"] == report["finetune"]["tokens"] * 3_000

    def suite():
        result = project.json("suite", "capitals", "--holdout", "--trials", 1)
        print(f"{result['version']} on {result['model']}: {result['passed']} of {result['graded']} pass")
        assert result["spent"] > 0
        return result

    project.json("commit", "capitals")
    after = suite()
    assert (after["version"], after["model"]) == ("v2", report["checkpoint"])
    project.json("revert", "capitals")
    assert json.loads(model_file.read_text()) == {"model": MODEL}
    before = suite()
    assert (before["version"], before["model"]) == ("v1", f"tinker:{MODEL}")
    assert before["pass_rate"] < after["pass_rate"]


MORE = """
    Turkey Ankara, India Delhi, Bulgaria Sofia, Serbia Belgrade, Croatia Zagreb, Ukraine Kyiv, Syria Damascus,
    Jordan Amman, Ghana Accra, Nepal Kathmandu, Colombia Bogotá, Venezuela Caracas, Ecuador Quito, Latvia Riga
"""
BRIEF = """{
    "correct": check("names-it", lambda run: run.expected in run.output),
    "brief": check("brief", lambda run: min(1, (len(run.expected) + 1) / max(len(run.output), 1))),
}"""


def with_answers(pairs):
    """So small a model recalls fewer capitals once it stops repeating the question, which the gate would refuse."""
    return [case | {"input": f"{case['id']}'s capital is {case['expected']}. {case['input']}"} for case in cases(pairs)]


@pytest.mark.slow
@pytest.mark.timeout(5400)
def test_a_small_model_learns_from_the_rubric_alone_to_answer_briefly(project, skyrl, start_team):
    prices = f'[prices."{MODEL}"]\ninput = 1\noutput = 2\ntrain = 3\n'
    project.write("machine.toml", f'project = "proof"\n[defaults]\nharness = "tinker"\nconcurrency = 32\n{prices}')
    settings = "max_output_tokens=12, temperature=0"
    project.machine("capitals", evaluator=BRIEF, settings=settings, cases=with_answers(TRAINING))
    project.write("machines/capitals/holdout.json", with_answers(HELD_OUT) + with_answers(MORE))
    project.write("machines/capitals/instructions.md", "Answer briefly.")
    project.write("machines/capitals/model.json", {"model": MODEL})
    team = start_team(TINKER_BASE_URL=skyrl.url, MACHINE_CALL_TIMEOUT="1800", MACHINE_TASK_TIMEOUT="2000")
    team.start_workers(1)

    started = time.monotonic()
    how = ["--steps=5", "--group-size=8", "--cases-per-step=6", "--rank=8", "--rate=5e-4"]
    trained = project("train", "capitals", "--method=rl", "--trials=1", "--verbose", *how)
    print(trained.out, f"It took {time.monotonic() - started:.0f} s.")
    assert trained.code == 0, trained.err
    report = project.json("watch", project.json("jobs")[0]["job"])
    assert report["verdict"] == "better"
    assert report["rl"]["validations"][-1]["reward"] > report["rl"]["validations"][0]["reward"]
