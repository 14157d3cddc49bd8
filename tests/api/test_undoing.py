"""Nothing takes back part of the live version unless someone means it."""

import pytest

from tests.support.gated import gated

INSTRUCTIONS = "machines/m/instructions.md"


@pytest.fixture
def ahead(project, model):
    """v2 is live, and adds a file."""
    gated(project, model)
    project.json("commit", "m", "--edits", "--force")
    project.write("machines/m/notes.txt", "Notes.")
    project.json("commit", "m", "--edits", "--force")
    return project


def test_a_missing_file_is_refused_before_spending_and_again_at_commit(ahead, model):
    (ahead.root / "machines/m/notes.txt").unlink()
    ahead.write(INSTRUCTIONS, "Repeat it exactly.")
    for command in ("propose", "optimize", "evolve"):
        assert "lacks machines/m/notes.txt, which v2 (by " in ahead.json(command, "m", code=2)["error"]
    assert not model.requests
    assert ahead.json("propose", "m", "--allow-undo")["verdict"] == "better"
    assert "commit m --allow-undo" in ahead.json("commit", "m", code=1)["error"]
    assert ahead.json("commit", "m", "--allow-undo")["forced"] is None


def test_a_reverted_file_is_refused_and_force_records_it(ahead):
    ahead.json("revert", "m")
    ahead.write("machines/m/notes.txt", "Notes.")
    assert "which was reverted" in ahead.json("propose", "m", "--model", "strong", code=2)["error"]
    assert "which was reverted" in ahead.json("commit", "m", "--edits", "--force")["forced"]


def test_naming_an_earlier_model_is_meant(ahead):
    for name in ("strong", "weak"):
        ahead.write("machines/m/model.json", f'{{"model": "{name}"}}\n')
        ahead.json("commit", "m", "--edits", "--force")
    ahead.json("propose", "m", "--model", "strong")
    assert ahead.json("commit", "m")["forced"] is None


def test_revert_reaches_any_version_and_a_stored_one_can_be_run(ahead):
    ahead.write(INSTRUCTIONS, "Repeat it exactly.")
    ahead.json("commit", "m", "--edits", "--force")
    assert ahead.json("revert", "m", "--to", 1)["written"] == ["m/instructions.md", "m/notes.txt"]
    assert [ahead.json("suite", "m", "--version", version)["mean"] for version in ("live", 3)] == [0, 1]
    assert ahead.json("run", "m", "Hello.", "--version", "v3")["output"] == "Hello."
    assert "`live` or a number" in ahead("run", "m", "Hello.", "--version", "newest").err
    assert "has no v9" in ahead("revert", "m", "--to", 9).err
    assert "live already" in ahead("revert", "m", "--to", 1).err
    assert ahead.json("revert", "m", "--to", 3)["edits"] == []
