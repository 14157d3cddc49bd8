"""A criterion's `max_loss`, from the machine's file to the commit."""

import pytest

from tests.releases.record_paused import optimizing
from tests.support.gated import gated

GRADERS = (
    '{"right": check("right", lambda run: run.input in run.output),'
    ' "brief": check("brief", lambda run: len(run.output) < 20)}'
)
PLAIN = 'Criterion(f"It is {name}.")'


def limited(limit, more=""):
    return f'Criterion(f"It is {{name}}.", **dict(max_loss={limit}, {more}) if name == "right" else {{}})'


def briefer_but_less_right(request):
    is_new, number = request.body["model"] == "strong" or "brief" in request.system, int(request.input.split()[-1])
    answer = request.input if number < (25 if is_new else 29) else "No."
    return answer if is_new else f"{answer}, as I shall now explain at length."


@pytest.fixture
def machine(project, model):
    gated(project, model, held_out=30, evaluator=GRADERS)
    model.script = briefer_but_less_right
    return lambda old, new: project.edit("machines/m/machine.py", old, new)


def test_without_a_limit_it_goes_live_and_the_fall_is_named(project, machine):
    result = project("propose", "m", "--model", "strong")
    assert result.code == 0
    assert "'right' fell from 0.967 to 0.833 (-0.133, 95% interval -0.262 to -0.004)" in " ".join(result.out.split())
    assert "right fell" in " ".join(project("versions", "m", COLUMNS="200").out.split())
    assert "max_loss" not in str(project.json("commit", "m")["manifest"])


def test_with_a_limit_it_cannot_be_committed(project, machine):
    machine(PLAIN, limited(0.1))
    result = project.json("propose", "m", "--model", "strong", "--early-stop", code=1)
    assert (result["verdict"], result["fell"]) == ("inconclusive", ["right"])
    assert (result["criteria"]["right"]["max_loss"], result["criteria"]["right"]["within_max_loss"]) == (0.1, False)
    refused = project("commit", "m")
    assert (refused.code, "max_loss" in refused.err + refused.out) == (1, True)


@pytest.mark.parametrize("loosened", [limited(0.9), PLAIN])
def test_a_candidate_is_held_to_the_live_version_s_limit(project, machine, loosened):
    machine(PLAIN, limited(0.1))
    project.json("suite", "m")
    machine(limited(0.1), loosened)
    project.write("machines/m/instructions.md", "Be brief.")
    result = project.json("propose", "m", code=1)
    assert (result["verdict"], result["criteria"]["right"]["max_loss"]) == ("inconclusive", 0.1)


def test_dropping_the_criterion_is_refused_before_spending(project, model, machine):
    machine(PLAIN, limited(0.1))
    project.json("suite", "m")
    machine('{"right":', '{"renamed":')
    result = project("propose", "m")
    assert (result.code, len(model.requests)) == (2, 4)
    assert "rubric lacks" in " ".join(result.err.split())


@pytest.mark.parametrize("command", [("propose", "m", "--model", "strong"), ("optimize", "m"), ("evolve", "m")])
def test_too_few_cases_are_refused_before_spending(project, model, machine, command):
    machine(PLAIN, limited(0.1, 'applies=lambda case: case.id in ("h1", "h2")'))
    result = project(*command)
    assert (result.code, model.requests) == (2, [])
    assert "applies to 2 of the held-out cases" in " ".join(result.err.split())


def test_optimize_is_held_to_it_and_is_warned_first(project, model):
    gated(project, model, held_out=12, evaluator='{"same": check("same", lambda run: run.output == run.input), '
          '"right": check("right", lambda run: True)}')  # fmt: skip
    project.edit("machines/m/machine.py", PLAIN, limited(0.02))
    model.script = optimizing
    result = project("optimize", "m", "--rounds", 1)
    assert "only a candidate that gains on 'right'" in " ".join(result.err.split())
    assert "not shown to lose less than 0.02 on 'right'" in " ".join(result.out.split())
    assert project("commit", "m").code == 1
