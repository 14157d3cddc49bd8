"""The main job on real input: embedded, and under `machine up` with Redis, PostgreSQL and two workers."""

import pytest

from tests.support import gsm8k
from tests.support.team import Up

RECORDED = {"6b_finetuning": (286, 0.21683, 0.01135), "6b_verification": (515, 0.39045, 0.01344)}


def assert_recorded_figures(project, data, name):
    report = project.json("suite", "wordmath", "--cases", data / "gsm8k-test.jsonl", "--model", name, "--price-as", "m")
    assert (report["status"], report["graded"], report["errors"]) == ("done", 1319, 0)
    assert (report["passed"], round(report["mean"], 5), round(report["stderr"], 5)) == RECORDED[name]


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_gsm8k_embedded(project, model, data, name):
    project.ship("wordmath")
    model.script = gsm8k.replay(data)
    assert_recorded_figures(project, data, name)


@pytest.mark.thorough
def test_recorded_gsm8k_under_machine_up(project, model, data, postgres):
    project.ship("wordmath")
    model.script = gsm8k.replay(data)
    Up(project, MACHINE_DATABASE_URL=postgres.new_database())
    for name in RECORDED:
        assert_recorded_figures(project, data, name)
    assert len(model.requests) == 2 * 1319
    assert len(project.json("workers")["workers"]) == 2
    assert not (project.root / ".machine/store.db").exists()
