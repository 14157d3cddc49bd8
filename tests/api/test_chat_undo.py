"""The shipped `dev` in a person's own repository: /undo in the chat, and `undo()` in the SDK."""

import subprocess
from contextlib import closing

import pytest

from machine_api import connect
from machine_core import MachineError
from tests.support.model_server import say
from tests.support.screen import Screen
from tests.support.streams import endless
from tests.support.waiting import until


def script(request):
    """The person's words are run as a command."""
    if request.messages[-1]["role"] == "user":
        return say(calls=[("run_command", {"command": request.messages[-1]["content"]})])
    return endless("More") if request.input.endswith("#ramble") else "Done."


@pytest.fixture
def repo(project, model, tmp_path):
    project.ship("dev", model="m")
    model.script = script
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    (tmp_path / "repo/notes.txt").write_text("mine")
    return tmp_path / "repo"


def test_a_chat_plants_no_hook_and_undo_brings_back_what_git_clean_took(project, model, repo):
    with closing(Screen(project, repo, "dev")) as screen:
        screen.enter("/undo", "nothing to undo")
        screen.enter("echo 'exit 1' >.git/hooks/pre-commit; git clean -fd", "Done.")
        assert not (repo / ".git/hooks/pre-commit").exists() and not (repo / "notes.txt").exists()
        screen.enter("touch begun; sleep 600", "run_command")
        until((repo / "begun").exists)
        screen.press("\x03")
        screen.enter("/undo", "Removed begun.")
        screen.enter("/undo", "Restored notes.txt.")
        screen.enter("true", "Done.")
    assert [(path.name, path.read_text()) for path in repo.glob("[!.]*")] == [("notes.txt", "mine")]
    told = [message["content"] for message in model.requests[-1].messages if message["role"] == "user"]
    assert "/undo" in told[-2] and "Restored notes.txt" in told[-2] and "Removed begun" in told[-3]


def test_a_chat_that_is_taken_up_again_tells_the_model_of_the_undo(project, model, repo):
    command = [*project.command, "dev", f"--workspace={project.root}"]
    subprocess.run(command, cwd=repo, input=b"rm notes.txt\n/undo\n", check=True, capture_output=True)
    subprocess.run([*command, "--continue"], cwd=repo, input=b"true\n", check=True, capture_output=True)
    assert (repo / "notes.txt").exists() and "Restored notes.txt" in str(model.requests[-1].messages)


def test_the_sdk_undoes_a_stopped_exchange_and_passes_over_one_that_changed_nothing(project, repo):
    with connect(workspace=project.root) as opened:
        with opened.load("dev").session(folder=repo) as session:
            exchange = session.run("rm notes.txt #ramble")
            until(lambda: not (repo / "notes.txt").exists())
            exchange.stop()
            assert exchange.wait().stop_reason is None
            session.run("ls").stop()
            assert session.undo().restored == ["notes.txt"]
        assert (repo / "notes.txt").read_text() == "mine"
        with opened.load("dev").session(files={"a": ""}) as session, pytest.raises(MachineError, match="a folder of"):
            session.undo()
