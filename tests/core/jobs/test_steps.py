"""A step is declared once, is found by its name, and cannot be submitted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

from machine_core.jobs.replay import EndedChild, replay
from machine_core.jobs.spec import Stages, result_of
from machine_core.jobs.step import staged_step, step
from machine_core.kinds import AnySpec, every_kind, spec_class
from machine_core.records.base import Record
from machine_core.records.errors import MachineError

RELEASES = Path(__file__).parents[2] / "releases"
SUBMITTED = {
    *("suite", "run", "family", "matrix", "grade", "check_cases", "agree", "compare", "propose"),
    *("optimize", "evolve", "train", "finetune", "specialize", "draft_cases", "explain", "question", "preference"),
}
STEPS_OF_RELEASES = {
    *("ask", "revise", "enter", "deal", "decide", "lessons", "plan_training", "choose", "pick_cases", "rl"),
    *("rollouts", "rl_update", "rl_report", "study", "author", "validate_child", "screen_cases", "proposer"),
    *("browse_archive", "build_revision", "evaluate_revision", "score_revision", "submit_revision", "outside_proposal"),
}


class Number(Record):
    value: int


@step("sandbox", wording=["remark"])
def scale(context: int, *, number: Number, remark: str = "") -> Number:
    return Number(value=number.value * context)


@staged_step()
def scale_once(*, start: int) -> Stages[Number]:
    return (yield from result_of("only", scale(number=Number(value=start))))


def test_a_step_is_stored_as_its_name_and_arguments_and_runs_from_them():
    stored = scale(number=Number(value=3)).model_dump_json(exclude={"remark"})
    assert json.loads(stored) == {"kind": "scale", "number": {"value": 3}}
    assert scale.model_validate_json(stored).carry_out(2) == Number(value=6)
    assert (scale.own_queue, scale.Result, scale_once.own_queue, scale_once.Result) == (
        "sandbox",
        Number,
        "control",
        Number,
    )


def test_a_staged_step_replays_over_a_step_that_was_worded_otherwise():
    before = scale(number=Number(value=3), remark="Earlier words.")
    assert replay(scale_once(start=3), {"only": EndedChild(before.digest, Number(value=6), lambda: before)}).value == 6


def test_each_kind_has_one_spec_and_none_that_a_release_stored_has_gone():
    kinds = dict(every_kind())
    assert len(set(every_kind())) == len(kinds)
    assert {kind for kind, spec in kinds.items() if not spec.is_step} == SUBMITTED
    assert {kind for kind, spec in kinds.items() if spec.is_step} >= STEPS_OF_RELEASES
    with pytest.raises(MachineError, match="knows no job of the kind 'later'"):
        spec_class("later")


@pytest.mark.parametrize(
    "given", [{"kind": "rl_report"}, spec_class("rl_report")(), {"kind": "x"}, {"kind": []}, {}, 3]
)
def test_a_step_cannot_be_submitted(given):
    with pytest.raises(ValidationError, match="its kind must be one of"):
        TypeAdapter(AnySpec).validate_python(given)


def test_the_schema_of_a_request_lists_the_kinds_that_may_be_submitted():
    assert set(TypeAdapter(AnySpec).json_schema()["discriminator"]["mapping"]) == SUBMITTED


def test_a_suite_is_found_without_loading_a_way_to_improve():
    code = (
        "import sys, machine_core.kinds as k; k.spec_class('suite'); print([m for m in sys.modules if '.improve' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("file", sorted(RELEASES.rglob("*.json")), ids=lambda f: f.stem)
def test_what_a_release_s_steps_were_asked_and_gave_is_still_read(file):
    for row in json.loads(file.read_text())["rows"]["jobs"]:
        spec = spec_class(row["kind"])
        assert spec.model_validate_json(row["spec"]).kind == row["kind"]
        assert row["result"] is None or spec.Result.model_validate_json(row["result"])


def test_a_spec_names_every_machine_and_set_of_cases_in_it_and_its_subject_first():
    kept = json.loads((RELEASES / "0.2.0" / "paused-evolve.json").read_text())
    stored = next(json.loads(row["spec"]) for row in kept["rows"]["jobs"] if row["id"] == kept["job"])
    live = stored["live"] = {**stored["live"], "snapshot": "0" * 64}
    stored["live_trial"] = {"machine": live, "cases": {"hash": "1" * 64, "size": 1}}
    spec, bench = spec_class("evolve").model_validate(stored), stored["bench"]
    assert [one.snapshot for one in spec.manifests] == [bench["machine"]["snapshot"], "0" * 64, "0" * 64]
    sets = {bench[name]["hash"] for name in ("cases", "smoke_case", "held_out")}
    assert {one.hash for one in spec.case_sets} == {*sets, "1" * 64}
