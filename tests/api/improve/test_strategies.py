"""`make compare-optimizers`: both strategies on a real local model, under equal numbers of rollouts."""

import pytest

from tests.api.improve.train.test_real_weights import HELD_OUT, TRAINING, cases

REWRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EVALUATOR = """{"alone": check("alone", lambda run: Score(
    float(run.output.strip(" .") == run.expected), "The reply must be only the city's name, with no other words."
))}"""


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("strategy", "size"), [("greedy", "--rounds=3"), ("gepa", "--rollouts=20")])
def test_on_a_real_model(project, strategy, size):
    """Greedy's three rounds made 20 runs, since it does not run a rewrite that it throws away."""
    project.write("machine.toml", 'project = "proof"\n[defaults]\nharness = "local"\ntrials = 1\n')
    project.machine(evaluator=EVALUATOR, settings="max_output_tokens=12, temperature=0", cases=cases(TRAINING)[:10])
    project.write("machines/m/holdout.json", cases(HELD_OUT))
    project.write("machines/m/instructions.md", "Answer the question.")

    result = project("optimize", "m", "--strategy", strategy, size, "--optimizer-model", REWRITER, "--verbose")
    print(result.out)
    report = project("watch", project.json("jobs")[0]["job"], "--json").json
    assert report["status"] == "done", result.err
    assert report["rounds"]
