"""Defining machines, and getting them from a folder into a snapshot and back."""

from typing import Annotated, Literal

import pytest
from pydantic import Field

from machine_core import Criterion, MachineError, Sandbox, Tool, check, define_child, define_machine, judge, tool
from machine_core.definition.loading import load_snapshot
from machine_core.definition.snapshot import Snapshot
from machine_core.definition.workspace import Workspace

ALWAYS = check("always", lambda run: True)


@tool
def search(query: Annotated[str, Field(description="Words.")], sandbox: Sandbox, json: Literal[1, 2] = 1) -> str:
    """Look it up."""
    return f"{query} {json} {sandbox}"


def parent(**changes):
    usual = {"name": "p", "intent": "I.", "instructions": "First.", "rubric": {"a": Criterion("A.")}}
    return define_machine(**usual | {"evaluator": {"a": ALWAYS}} | changes)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"evaluator": {}}, "Criterion 'a' has no grader"),
        ({"evaluator": {"a": ALWAYS, "b": judge()}}, "Grader 'b' has no criterion"),
        ({"evaluator": {"a": judge}}, "'a' is not a grader"),
        ({"rubric": {"a": "text"}}, "Rubric entry 'a'"),
        ({"rubric": {}, "evaluator": {}}, "rubric is empty"),
        ({"tools": [len]}, "put @tool above it"),
        ({"tools": [search, search]}, "Two tools are named 'search'"),
        ({"max_steps": 0}, "max_steps"),
        ({"loop": {}}, "no setting 'loop'. Its settings are: model, "),
        ({"instructions": None}, "instructions must be text"),
        ({"name": "../p"}, "cannot name a machine"),
    ],
)
def test_a_wrong_definition_is_refused_by_name(changes, said):
    with pytest.raises(MachineError, match=said):
        parent(**changes)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "2"])
def test_a_weight_is_a_positive_number(weight):
    with pytest.raises(MachineError):
        Criterion("A.", weight=weight)


def test_a_child_inherits_all_and_may_only_add():
    above = parent(model="big", max_steps=7, tools=[search], transform_reasoning=str.upper)
    more = {"rubric": {"b": Criterion("B.")}, "evaluator": {"b": judge()}}
    child = define_child(above, name="p/c", intent="C.", instructions="Second.", **more)
    assert (child.instructions, list(child.rubric), child.evaluator["a"]) == ("First.\n\nSecond.", ["a", "b"], ALWAYS)
    assert (child.model, child.max_steps, child.tools, child.transform_reasoning) == ("big", 7, (search,), str.upper)
    assert define_child(above, name="p/c", intent="C.", model="small", temperature=0).model == "small"

    for changes in (
        {"evaluator": {"a": judge()}},
        {"rubric": {"a": Criterion("Laxer.")}},
        {"tools": [search]},
        {"name": "c"},
    ):
        with pytest.raises(MachineError):
            define_child(above, **{"name": "p/c", "intent": "C."} | changes)


def test_a_tool_s_schema_comes_from_its_signature():
    assert (search.name, search.description, search.input_schema["required"]) == ("search", "Look it up.", ["query"])
    assert search.input_schema["properties"] == {
        "query": {"type": "string", "description": "Words."},
        "json": {"type": "integer", "enum": [1, 2], "default": 1},
    }
    assert search.call({"query": "x"}, "box") == search("x", "box") == "x 1 box"
    with pytest.raises(MachineError, match="'untyped'"):
        tool(lambda untyped: None)


@pytest.mark.parametrize("execute", [lambda x: x, lambda **given: given["x"], lambda arguments: arguments["x"]])
def test_a_tool_made_from_a_schema_takes_its_arguments_by_name_or_as_a_dict(execute):
    assert Tool("t", "T.", {"type": "object", "properties": {"x": {}}}, execute).call({"x": 3}) == 3


def child(project, name):
    project.write(
        f"machines/m/{name}/machine.py",
        f"""
        from machine_core import define_child
        from ..machine import machine as parent
        machine = define_child(parent, name="m/{name}", intent="Child.")
        """,
    )


def test_a_snapshot_holds_the_lineage_s_files_and_no_cases_siblings_or_secrets(project):
    project.machine()
    project.machine("other")
    for name in ("a-b", "sibling"):
        child(project, name)
    kept = ["m/data/cases.json", "m/a-b/words.txt"]
    for path in [*kept, "m/.env", "m/prod.env", "m/key.pem", "m/data/secrets.yaml", "m/holdout.csv", "m/hidden.json"]:
        project.write(f"machines/{path}", "x")
    files = Workspace(project.root).load("m/a-b").snapshot.files
    assert set(files) == {"m/machine.py", "m/instructions.md", "m/a-b/machine.py", *kept}


def test_a_key_or_a_link_out_of_the_workspace_is_refused(project, monkeypatch, tmp_path):
    project.machine()
    monkeypatch.setenv("TINKER_API_KEY", "tml-1234567890")
    notes = project.write("machines/m/notes.txt", "tml-1234567890")
    with pytest.raises(MachineError, match="holds your TINKER_API_KEY"):
        Workspace(project.root).load("m")
    notes.unlink()
    notes.symlink_to(tmp_path)
    with pytest.raises(MachineError, match="out of the workspace"):
        Workspace(project.root).load("m")


def test_two_versions_load_side_by_side(project):
    project.machine(code="from .helper import STEPS", settings="max_steps=STEPS")
    loaded = []
    for steps in (1, 2, 1):
        project.write("machines/m/helper.py", f"STEPS = {steps}")
        loaded.append(Workspace(project.root).load("m"))
    assert [one.machine.max_steps for one in loaded] == [1, 2, 1]
    assert loaded[0].snapshot.hash == loaded[2].snapshot.hash != loaded[1].snapshot.hash


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def broken(:", "machines/m/machine.py:2: SyntaxError"),
        ("from .helper import x", "machines/m/helper.py:2: NameError"),
        ("import no_such_package", "no_such_package is not installed"),
        ("import helper", "relatively"),
        ("from ..shared import x", "no module machines.shared"),
        ("raise SystemExit(1)", "machine.py:2: SystemExit"),
        ("judge = lambda: None; Criterion('')", "machine.py:2: A criterion needs a description"),
    ],
)
def test_a_machine_that_does_not_load_is_reported_with_file_and_line(project, code, said):
    project.machine(code=code)
    project.write("machines/m/helper.py", "\nundefined")
    project.write("machines/shared.py", "x = 1")
    with pytest.raises(MachineError, match=said):
        Workspace(project.root).load("m")


def test_a_child_takes_its_parent_s_cases_unless_it_has_its_own(project):
    project.machine(cases=["parent's"])
    project.write("machines/m/holdout.json", ["parent's held out"])
    child(project, "c")
    project.write("machines/m/c/cases.csv", "input\nchild's\n")
    workspace = Workspace(project.root)
    assert [workspace.cases("m/c", held_out=held)[0].input for held in (False, True)] == [
        "child's",
        "parent's held out",
    ]


def test_instructions_in_windows_1252_are_refused_in_a_folder_and_open_from_the_store(project):
    project.machine()
    workspace, old = Workspace(project.root), "Grüß dich.".encode("cp1252")
    snapshot = workspace.load("m").snapshot
    stored = Snapshot(machine="m", files=snapshot.files | {"m/instructions.md": old})
    assert load_snapshot(stored).machine.instructions == "Grüß dich."
    (project.root / "machines/m/instructions.md").write_bytes(old)
    with pytest.raises(MachineError, match=r"instructions\.md, line 1: this is not Unicode text"):
        workspace.load("m")


def test_side_files_saved_on_windows_read_like_clean_ones(project):
    project.machine()
    (project.root / "machines/m/instructions.md").write_bytes("Grüß\r\ndich.\r\n".encode("utf-16"))
    (project.root / "machines/m/model.json").write_bytes('{"model": "tuned"}'.encode("utf-8-sig"))
    (project.root / "machine.toml").write_bytes('project = "café"\r\n'.encode("utf-8-sig"))
    workspace = Workspace(project.root)
    machine = workspace.load("m").machine
    assert (machine.instructions, machine.model, workspace.project) == ("Grüß\ndich.", "tuned", "café")


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("project = ", "not valid TOML.*line 1|end of document"),
        ('[prices."m"]\ninput = 1', "prices.m.output: Field required"),
        ('[prices."m"]\ninput = -1\noutput = 1', "prices.m.input"),
        ("[prices.gpt-4.1]\ninput = 1\noutput = 1", "name in quotes"),
        ("[defaults]\ntrails = 3", "defaults.trails"),
    ],
)
def test_a_wrong_machine_toml_is_explained(project, toml, said):
    project.write("machine.toml", toml)
    with pytest.raises(MachineError, match=said):
        _ = Workspace(project.root).config
