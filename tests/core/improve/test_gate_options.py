"""A job hands its options on to its gate, whichever release stored it."""

import json
from pathlib import Path

import pytest

from machine_core.kinds import spec_class

RELEASE = Path(__file__).parents[2] / "releases" / "0.2.0"


@pytest.mark.parametrize("name", ["optimize", "evolve", "train"])
@pytest.mark.parametrize("chosen", [True, False])
def test_an_early_stop_that_was_stored_in_the_held_out_cases_is_the_job_s(name, chosen):
    kept = json.loads((RELEASE / f"paused-{name}.json").read_text())
    stored = next(json.loads(row["spec"]) for row in kept["rows"]["jobs"] if row["id"] == kept["job"])
    stored.get("bench", stored)["held_out"]["early_stop"] = chosen
    spec = spec_class(name).model_validate_json(json.dumps(stored))
    assert spec.gate_options == {"min_z": 2.0, "early_stop": chosen}


def test_a_stored_gate_still_has_the_waves_and_keys_that_its_release_gave_it():
    kept = json.loads(RELEASE.with_name("0.2.0.json").read_text())
    stored = next(json.loads(row["spec"]) for row in kept["rows"]["jobs"] if row["kind"] == "propose")
    assert spec_class("propose").model_validate(stored).waves == [{"candidate": "candidate", "live": "live"}]
    stored["cases"] |= {"size": 40, "early_stop": True}
    waves = spec_class("propose").model_validate(stored).waves
    assert waves == [{"candidate": f"candidate wave {n}", "live": f"live wave {n}"} for n in (1, 2)]
