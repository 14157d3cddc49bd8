"""Undoing a turn brings back exactly what its tools changed, and never costs the person an edit."""

import os
import random
import stat
import subprocess
from contextlib import closing, contextmanager

import pytest

from machine_core import MachineError
from machine_core.sandbox import undo
from machine_core.sandbox.bubblewrap import open_folder
from machine_core.sandbox.undo import UndoableSandbox
from tests.support.sandboxes import sh

SET_UP = r"""
git init -q; echo '*.bin' >.gitignore; mkdir -p src/deep empty node_modules/x locked; echo one >src/a.py
git add .; git -c user.name=a -c user.email=a@example.com commit -qm first
echo mine >untracked.txt; head -c 3000000 /dev/urandom >ignored.bin; echo x >node_modules/x/i.js; : >src/deep/nothing
printf y | dd of=ignored.bin bs=1 seek=2000000 conv=notrunc  # so that writing an x there is always a change
echo run >run.sh; chmod 750 run.sh; ln -s src//a.py link; ln -s /nowhere broken; ln untracked.txt twin; mkfifo pipe
echo odd >"$(printf 'caf\351\n-')"; echo in >locked/file; chmod 444 locked/file; chmod 555 locked
"""

COMMANDS = {
    "git clean": "chmod 755 locked; git clean -fdxq",
    "everything": "chmod -R u+w .; rm -rf ./* .gitignore",
    "edits": "echo two >src/a.py; printf x | dd of=ignored.bin bs=1 seek=2000000 conv=notrunc; echo >>twin",
    "modes": "chmod 600 run.sh; chmod 0 src/a.py; chmod 500 src empty; chmod 700 .",
    "links": "ln -sfn run.sh link; rm broken; rm run.sh; ln -s src run.sh",
    "folder to link": "mv src moved; ln -s moved src",
    "file to folder": "rm run.sh; mkdir -p run.sh/a; touch run.sh/a/b; rm -r src; echo >src",
    "added": "mkdir -p a/b/__pycache__; touch a/b/c a/b/__pycache__/d; chmod 500 a/b; chmod 0 a",
    "inside a locked folder": "chmod 755 locked; rm -f locked/file; touch locked/new; chmod 555 locked",
    "refused": "git init -q src; touch machine.toml .env",
}


def outside(folder, script):
    subprocess.run(script, shell=True, cwd=folder, check=True)


def picture(folder):
    def look(path):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            return status.st_mode, path.read_bytes(), status.st_nlink, status.st_mtime_ns
        return status.st_mode, path.is_symlink() and os.readlink(path)  # noqa: PTH115

    return {path.relative_to(folder): look(path) for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "theirs").mkdir()
    outside(tmp_path / "theirs", SET_UP)
    return tmp_path / "theirs"


@contextmanager
def opened(folder, confirm=lambda question: False):
    with open_folder(folder) as plain, closing(UndoableSandbox(plain, folder, confirm)) as sandbox:
        sandbox.begin_turn("first")
        yield sandbox


@pytest.fixture
def sandbox(folder):
    with opened(folder) as sandbox:
        yield sandbox


@pytest.mark.parametrize("way", COMMANDS)
def test_a_command_is_undone(folder, sandbox, way):
    before = picture(folder)
    sh(sandbox, COMMANDS[way])
    undone = sandbox.undo()
    assert undone.restored or undone.removed
    assert picture(folder) == before


def test_writes_are_undone_through_links_and_with_their_folders(folder, sandbox):
    before = picture(folder)
    for path in ("link", "twin", "new/er/file", "new/er/file", "/sandbox/ignored.bin"):
        sandbox.write(path, "two\n")
    undone = sandbox.undo()
    assert undone.restored == ["ignored.bin", "src/a.py", "twin", "untracked.txt"]
    assert undone.removed == ["new", "new/er", "new/er/file"]
    assert picture(folder) == before


@pytest.mark.parametrize("seed", range(3))
def test_random_turns_are_undone_one_by_one(tmp_path, seed):
    chance, names, pictures = random.Random(seed), ["a", "b", "a/a", "a/b", "b/a", "a/a/a"], []
    verbs = ["mkdir -p {0}", "echo {2} >{0}", "rm -r {0}", "mv {0} {1}", "ln -s {1} {0}", "chmod 7{2}0 {0}"]
    with opened(tmp_path) as sandbox:
        for turn in range(5):
            sandbox.begin_turn(str(turn))
            pictures.append(picture(tmp_path))
            steps = [chance.choice(verbs).format(*chance.sample(names, 2), chance.randrange(8)) for _ in range(12)]
            sh(sandbox, "; ".join(steps[:6]))
            sh(sandbox, "; ".join(steps[6:]))
            sandbox.write("turn", str(turn))
        for wanted in reversed(pictures):
            sandbox.undo()
            assert {path: seen[:2] for path, seen in picture(tmp_path).items()} == {
                path: seen[:2] for path, seen in wanted.items()
            }
        with pytest.raises(MachineError, match="nothing to undo"):
            sandbox.undo()


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("echo six >src/a.py", "src/a.py"),
        ("chmod +x new/file", "new/file"),
        ("echo again >untracked.txt", "untracked.txt"),
        ("touch new/mine", "new/mine"),
        ("touch new/.env", "new/.env"),
        ("git init -q new", "new/.git"),
        ("mv src ../elsewhere; ln -s ../elsewhere src", "src"),
    ],
)
def test_the_persons_later_edit_stops_the_undo_until_it_is_moved(folder, sandbox, edit, named):
    sh(sandbox, "echo two >src/a.py; rm untracked.txt; mkdir new; touch new/file")
    outside(folder, edit)
    edited = picture(folder.parent)
    with pytest.raises(MachineError, match=f"would lose your edits to {named},"):
        sandbox.undo()
    assert picture(folder.parent) == edited
    (folder / named).rename(folder.parent / "aside")
    sandbox.undo()
    assert [(folder / name).read_text() for name in ("src/a.py", "untracked.txt")] == ["one\n", "mine\n"]
    assert not (folder / "new").exists()


def test_what_the_person_does_between_two_tool_calls_is_their_own(folder, sandbox):
    sh(sandbox, "mkdir new; touch new/a.py")
    outside(folder, "echo edited >run.sh; touch notes")
    sh(sandbox, "echo two >src/a.py")
    outside(folder, "mkdir new/__pycache__; touch new/__pycache__/a.pyc")
    assert sandbox.undo().restored == ["src/a.py"]
    assert (folder / "run.sh").read_text() == "edited\n" and (folder / "notes").exists()

    sandbox.begin_turn("second")
    sandbox.write("src/a.py", "two\n")
    outside(folder, "echo mine >>src/a.py")
    sh(sandbox, "echo three >>src/a.py")
    with pytest.raises(MachineError, match=r"your edits to src/a\.py"):
        sandbox.undo()


def test_a_change_is_undone_though_ctrl_c_came_while_it_was_being_noted(folder, sandbox, monkeypatch):
    def interrupted(self, paths):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(undo.Copies, "as_they_are", interrupted)
        sh(sandbox, "rm untracked.txt")
    sandbox.begin_turn("second")
    assert str(sandbox.undo()) == 'The changes to files in the turn "first" were undone. Restored untracked.txt.'


def test_only_what_changed_is_read_again(folder, sandbox, monkeypatch):
    monkeypatch.setattr(undo, "_CLOCK_TICK", 0)
    sh(sandbox, "true")
    read, keep = [], undo.Copies._keep
    monkeypatch.setattr(undo.Copies, "_keep", lambda self, piece: read.append(piece) or keep(self, piece))
    sh(sandbox, "echo three >src/a.py")
    assert read == [b"three\n"]


@pytest.mark.parametrize(("limit", "said"), [("MOST_BYTES", "hold more than"), ("MOST_ENTRIES", "more than 10 files")])
def test_past_a_limit_no_command_runs_unless_the_person_agrees(folder, monkeypatch, limit, said):
    monkeypatch.setattr(undo, limit, 10)
    answers = [True, False]
    with opened(folder, lambda question: said in question and answers.pop()) as sandbox:
        for _ in range(2):  # it asks once in a turn
            with pytest.raises(MachineError, match="Nothing was done"):
                sh(sandbox, "rm run.sh")
        sandbox.write("src/a.py", "two\n")
        assert sandbox.undo().restored == ["src/a.py"] and (folder / "run.sh").exists()
        sandbox.begin_turn("second")
        assert [sh(sandbox, f"rm {name}").exit_code for name in ("run.sh", "link")] == [0, 0]
        with pytest.raises(MachineError, match="without copies"):
            sandbox.undo()
