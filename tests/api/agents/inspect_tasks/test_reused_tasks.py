"""--reuse with an Inspect task, whose judges and metrics are its own."""

import pytest

from tests.support.inspect_tasks import suite, write_tasks
from tests.support.project import CALL_COST

pytestmark = pytest.mark.thorough

TASKS = """
@task
def judged(words="Add."):
    scorer = model_graded_qa()
    return Task(dataset=sums(3), solver=[system_message(words), generate()], scorer=scorer, epochs=Epochs(2, "max"))

@task
def matched():
    return Task(dataset=sums(2), scorer=match())
"""


def test_more_samples_give_the_metrics_of_a_whole_run(sums, model):
    task = [f"{write_tasks(sums, TASKS)}@judged", "--model", "weak", "--judge-model"]
    first = suite(sums, *task, "j", "--limit", 2)["job"]
    more, whole = suite(sums, *task, "j", "--reuse", first), suite(sums, *task, "j")
    assert (more["reused"], more["spent"], more["saved"]) == (4, 4 * CALL_COST, {"reuse": 8 * CALL_COST})
    assert more["metrics"] == whole["metrics"] != {}
    for other in (["m"], ["j", "-T", "words=Add well."]):
        assert suite(sums, *task, *other, "--reuse", first, "--dry-run")["reused"] == 0


def test_a_judge_that_no_scorer_calls_makes_no_difference(sums, model):
    task = f"{write_tasks(sums, TASKS)}@matched"
    first = suite(sums, task, "--model", "weak")["job"]
    done = suite(sums, task, "--model", "m", "--model", "weak", "--reuse", first, command="matrix")
    assert (done["reused"], done["spent"]) == (2, 2 * CALL_COST)
