"""Moving a version never changes a file outside the machine's folder unless a person has seen its path and agreed."""

import pytest

from machine_api.sdk import connect
from machine_api.workspace.versions import Versioning
from tests.support.gated import by_model, gated

V1 = {"app/__init__.py": "import helper\ndef answer(text): return 'old'\n", "helper.py": "OLD = 1\n"}
V2 = {
    "app/__init__.py": "import helper\ndef answer(text): return 'new'\n",
    "helper.py": "NEW = 2\n",
    "app/data/customers.csv": "name\nAda\n",
}


def application(project):
    return {path: project.read(path) for path in V2 if (project.root / path).exists()}


@pytest.fixture
def linked(project):
    """v2 is live. It changes the application and the instructions, and holds a data file that v1 lacks."""
    for path, text in V1.items():
        project.write(path, text)
    project.json("new", "desk", "--agent", "app:answer")
    project.json("commit", "desk", "--edits", "--force")
    for path, text in {**V2, "machines/desk/instructions.md": "New."}.items():
        project.write(path, text)
    project.json("commit", "desk", "--edits", "--force")
    return project


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_revert_leaves_the_application_alone_and_names_the_real_paths(linked, options):
    result = linked("revert", "desk", *options)
    assert (result.code, application(linked)) == (0, V2)
    assert "Changed machines/desk/instructions.md." in result.out
    root = linked.root.resolve()
    assert f"delete {root}/app/data/customers.csv" in result.err and f"write {root}/helper.py" in result.err
    assert linked.json("checkout", "desk", "--force")["written"] == []

    assert f"delete {root}/app/data/customers.csv" in linked("checkout", "desk", "--yes").err
    assert application(linked) == V1
    assert (linked.root / "machines/desk/helper.py").is_symlink()


def test_the_sdk_never_writes_through_a_link(linked):
    with connect(workspace=linked.root) as connection:
        assert connection.revert("desk", force=True).number == 1
    assert application(linked) == V2


@pytest.mark.parametrize(("answer", "files"), [(True, V1), (False, V2)])
def test_a_person_is_asked(linked, answer, files):
    asked = []
    with linked.client() as client:
        Versioning(client, "desk", lambda question: asked.append(question) or answer).revert()
    assert application(linked) == files
    assert str(linked.root.resolve() / "app/__init__.py") in asked[0]


def test_optimize_does_not_write_an_applications_prompt_through_a_link(project, model):
    gated(project, model)
    rewrite = "<instructions>Repeat it exactly.</instructions>"
    model.script = lambda request: rewrite if request.system.startswith("You improve") else by_model(request)
    own = project.root / "machines/m/instructions.md"
    own.rename(prompt := project.root / "prompt.md")
    own.symlink_to(prompt)
    assert f"write {prompt.resolve()}" in project("optimize", "m").err
    assert prompt.read_text() == "Repeat the input."
    project.json("commit", "m", "--yes")
    assert (prompt.read_text(), own.is_symlink()) == ("Repeat it exactly.\n", True)
