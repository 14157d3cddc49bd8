from contextlib import closing

import pytest

from machine_core.agents.registry import AGENTS
from tests.support.inspect_tasks import solver_and_judge


@pytest.fixture
def sums(project, model):
    """The model adds up, and judges. No process of Inspect's outlives the test."""
    model.script = solver_and_judge
    project.write("machine.toml", project.read("machine.toml").replace("trials = 1", 'model = "m"'))
    for name in ("j", "weak"):
        project.write("machine.toml", f'{project.read("machine.toml")}[prices."{name}"]\ninput = 1\noutput = 2\n')
    with closing(AGENTS["inspect"]):
        yield project
