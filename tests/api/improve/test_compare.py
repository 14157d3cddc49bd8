import subprocess

import pytest

from tests.support.gated import gated


@pytest.fixture
def git(project, model, tmp_path):
    """The workspace is a folder inside the repository."""
    gated(project, model, cases=10)

    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True).stdout

    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    return git


def test_the_working_tree_against_a_revision(project, git, tmp_path):
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    hook = project.write("../.git/hooks/post-checkout", f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
    hook.chmod(0o755)
    before = git("diff"), (tmp_path / ".git/index").read_bytes()
    result = project.json("compare", "m")
    assert (result["verdict"], result["difference"], result["stderr"], result["attempt"]) == ("better", 1, 0, 1)
    assert (git("diff"), (tmp_path / ".git/index").read_bytes()) == before
    assert not (tmp_path / "hooked").exists()
    assert project.json("versions", "m")["candidates"] == []

    git("commit", "-am", "Second")
    assert "is the same at HEAD" in project("compare", "m").err
    project.write("machines/m/instructions.md", "Whatever.")
    worse = project("compare", "m")
    assert (worse.code, "Worse:" in worse.out, "10 cases moved" in worse.out) == (1, True, True)
    assert project.json("compare", "m", "--ref", "HEAD~1")["difference"] == 0


def test_a_worse_criterion_fails_though_another_makes_up_for_it(project, git):
    project.edit("machines/m/machine.py", '{"same":', '{"no": contains("No"), "same":')
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    result = project.json("compare", "m", code=1)
    assert (result["difference"], result["criteria"]["no"]["worse"]) == (0, True)


def test_a_file_in_git_lfs_is_not_measured_as_its_pointer(project, git, model):
    project.write("machines/m/facts.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    git("add", ".")
    git("commit", "-m", "Facts")
    assert "kept in Git LFS" in project.json("compare", "m", code=2)["error"] and not model.requests


def test_the_current_rubric_grades_both_sides(project, git):
    project.edit("machines/m/machine.py", "run.output == run.input", "True")
    result = project.json("compare", "m")
    assert (result["live_mean"], result["candidate_mean"]) == (1, 1)


def test_a_linked_file_is_read_as_it_was(project, git):
    project.write("shared.md", "Repeat it exactly.")
    (project.root / "machines/m/instructions.md").unlink()
    (project.root / "machines/m/instructions.md").symlink_to("../../shared.md")
    git("add", ".")
    git("commit", "-m", "Link")
    project.write("shared.md", "Whatever.")
    assert project.json("compare", "m", code=1)["difference"] == -1


def test_what_cannot_be_compared_is_refused_before_spending(project, git, model):
    project.machine("new")
    for arguments, cause in {
        ("m", "--ref", "nowhere"): "Cannot find the revision 'nowhere'",
        ("m", "--ref=--help"): "Cannot find the revision '--help'",
        ("m", "--min-z", "nan"): "--min-z",
        ("m", "--limit", "5"): "the comparison cannot fail. It takes at least 6 cases",
        ("new",): "no machine new at 'HEAD'",
    }.items():
        result = project("compare", *arguments)
        assert (result.code, cause in result.err) == (2, True), result.err
    assert not model.requests
