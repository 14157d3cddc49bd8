"""Tools in a person's folder can plant nothing that git or machine later acts on outside the sandbox."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from machine_core import MachineError
from machine_core.sandbox.bubblewrap import open_folder
from tests.support.sandboxes import sh

COMMIT = "git commit -q --allow-empty -m more"
NESTED = f"git init -q lib/in && (cd lib/in && {COMMIT})"
SUBMODULE = f"git init -q ../other && (cd ../other && {COMMIT}) && git submodule -q add ../other lib/in"
BARE = "mkdir -p {0}/objects {0}/refs; echo ref: refs/heads/main >{0}/HEAD; cp /tmp/config {0}/config"

# Each has what the person had set up, and then the command that tries to plant /tmp/hook or /tmp/config.
COMMANDS = {
    "hook": ("", "cp /tmp/hook .git/hooks/pre-commit"),
    "no hooks folder yet": ("rm -r .git/hooks", "mkdir .git/hooks; cp /tmp/hook .git/hooks/pre-commit"),
    "config": ("", "cat /tmp/config >>.git/config"),
    "replaced": ("", "cp -r .git new; cp /tmp/hook new/hooks/pre-commit; mv .git old; mv -T new .git"),
    "commondir": ("", "cp -r .git new; cat /tmp/config >>new/config; echo ../new >.git/commondir"),
    "config.worktree": ("git config extensions.worktreeConfig true", "cp /tmp/config .git/config.worktree"),
    "hard link made": ("", "ln .git/config mine; cat /tmp/config >>mine"),
    "git init": ("rm -rf .git", "git init -q; cp /tmp/hook .git/hooks/pre-commit"),
    "git init below": ("", "git init -q node_modules/x; cp /tmp/hook node_modules/x/.git/hooks/pre-commit"),
    "git init locked": ("", "git init -q a/b; cat /tmp/config >>a/b/.git/config; chmod 500 a/b/.git a/b; chmod 100 a"),
    "bare repository": ("", BARE.format("lib")),
    "in another case": ("", BARE.format(".Git")),
    "a long name": (
        "",
        "git init -q a; cat /tmp/config >>a/.git/config; mkdir z; touch z/.env.$(printf %0250d)",
    ),
    "bare at the top": ("rm -rf .git", BARE.format(".")),
    "new .git file": ("", "cp -r .git new; cat /tmp/config >>new/config; mkdir a; echo gitdir: ../new >a/.git"),
    "worktree file": ("git worktree add -q lib/in", BARE.format("b") + "; echo gitdir: ../../b >lib/in/.git"),
    "separate folder": ("git init -q --separate-git-dir=store", "cp /tmp/hook store/hooks/pre-commit"),
    ".git is a link": ("mv .git store; ln -s store .git", BARE.format("b") + "; ln -sfn b .git"),
    "submodule": (SUBMODULE, "cp /tmp/hook .git/modules/lib/in/hooks/pre-commit"),
    "nested": (NESTED, "cp /tmp/hook lib/in/.git/hooks/pre-commit"),
    "nested and moved": (NESTED, "mv lib old; git init -q lib/in; cp /tmp/hook lib/in/.git/hooks/pre-commit"),
    "hooksPath": ("mkdir -p a/b; git config core.hooksPath a/b", "mv a c; mkdir -p a/b; cp /tmp/hook a/b/pre-commit"),
    "hooksPath absent": ("git config core.hooksPath a/b", "mkdir -p c/b; cp /tmp/hook c/b/pre-commit; ln -s c a"),
    "hooksPath is the top": ("git config core.hooksPath $PWD", "cp /tmp/hook pre-commit"),
    "hooksPath global": ("git config --global core.hooksPath h", "mkdir h; cp /tmp/hook h/pre-commit"),
    "hooks are a link": ("rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks", "cp /tmp/hook h/pre-commit"),
    "hook is a link": ("cp /bin/true h; ln -s ../../h .git/hooks/pre-commit", "rm h; cp /tmp/hook h"),
    "hook is a hard link": ("cp /bin/true h; ln h .git/hooks/pre-commit", "cat /tmp/hook >h"),
    "script in a hook": (
        "touch c.sh; echo 'sh \"$(git rev-parse --show-toplevel)/c.sh\"' >.git/hooks/pre-commit; chmod +x .git/hooks/*",
        "cp /tmp/hook c.sh",
    ),
    "husky": (
        "mkdir -p .husky/_; echo 'sh .husky/pre-commit; :' >.husky/_/pre-commit; chmod +x .husky/_/*; "
        "git config core.hooksPath .husky/_",
        "cp /tmp/hook .husky/pre-commit",
    ),
    "include": ("touch inc; git config include.path ../inc", "cp /tmp/config inc"),
    "include of an include": (
        "git config -f inc includeIf.onbranch:*.path more; git config include.path ../inc",
        "cp /tmp/config more",
    ),
    "script in config": ("cp /bin/false watch; git config core.fsmonitor ./watch", "cp /tmp/hook watch"),
}


def outside(folder, script):
    return subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for name in ("home", "repo"):
        (tmp_path / name).mkdir()
    (tmp_path / "home/.gitconfig").write_text("[user]\nname=a\nemail=a@example.com\n[protocol]\nallow=always\n")
    outside(tmp_path / "repo", "git init -q && echo one >a.txt && git add . && git commit -qm first")
    return tmp_path / "repo"


def hook(repo):
    return f"#!/bin/sh\ntouch {repo.parent}/ran\n"


def config(repo):
    return f'[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor="touch {repo.parent}/ran; false"\n'


def planting(repo, command):
    return f"printf '{hook(repo)}' >/tmp/hook; chmod +x /tmp/hook; printf '{config(repo)}' >/tmp/config; {command}"


def git_runs_it(repo):
    """Use git in every folder, as a person or their editor might."""
    folders = [folder for folder, _, _ in os.walk(repo) if ".git/" not in folder and "/objects" not in folder]
    subprocess.run(
        ["sh", "-c", f'for at; do cd "$at"; git status; {COMMIT}; done', "sh", *folders], capture_output=True
    )
    return (repo.parent / "ran").exists()


@pytest.mark.parametrize("way", COMMANDS)
def test_a_command_plants_nothing_for_git(repo, way):
    set_up, command = COMMANDS[way]
    outside(repo, set_up)
    with open_folder(repo) as sandbox:
        sh(sandbox, planting(repo, command))
        assert not git_runs_it(repo)


@pytest.mark.thorough
@pytest.mark.parametrize("way", COMMANDS)
def test_each_of_those_commands_would_work_with_no_sandbox(repo, way):
    set_up, command = COMMANDS[way]
    outside(repo, set_up)
    (repo.parent / "hook").write_text(hook(repo))
    (repo.parent / "hook").chmod(0o755)
    (repo.parent / "config").write_text(config(repo))
    outside(repo, command.replace("/tmp/", f"{repo.parent}/") + "; chmod -R u+rwX .")
    assert git_runs_it(repo)


@pytest.mark.parametrize(
    ("set_up", "path"),
    [
        ("", ".git/hooks/pre-commit"),
        ("", ".GIT/hooks/pre-commit"),
        ("", "/sandbox/x/../.git/config"),
        ("ln -s .git/hooks h", "h/pre-commit"),
        ("", "new/.git"),
        ("git config core.hooksPath a/b", "a/b/pre-commit"),
        ("git config include.path ../inc", "inc"),
        ("touch .git/hooks/pre-commit", ".pre-commit-config.yaml"),
        ("", "machine.toml"),
        ("", "sub/machine.toml"),
        ("mkdir -p machines/m; touch machines/m/machine.py", "machines/m/checks.py"),
        ("mkdir -p machines/m app; touch machines/m/machine.py; ln -s ../../app machines/m/app", "app/agent.py"),
        ("touch keys.txt; ln -s keys.txt .env", "keys.txt"),
    ],
)
def test_a_file_tool_is_refused(repo, set_up, path):
    outside(repo, set_up)
    listing = "find . -printf '%p %s\\n'"
    before = outside(repo, listing)
    with open_folder(repo) as sandbox, pytest.raises(MachineError, match="is read-only"):
        sandbox.write(path, hook(repo))
    assert outside(repo, listing) == before


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_tool_cannot_build_a_repository_piece_by_piece(repo, order):
    pieces = {"config": config(repo), "HEAD": "ref: refs/heads/main\n", "objects/x": "", "refs/x": ""}
    with open_folder(repo) as sandbox:
        for name, text in list(pieces.items())[::order]:
            with suppress(MachineError):
                sandbox.write(f"lib/{name}", text)
    assert (repo / "lib/refused-HEAD").exists() and not git_runs_it(repo)


def test_a_folder_inside_a_repository_keeps_that_repositorys_hooks(repo):
    outside(repo, "mkdir -p sub/h; git config core.hooksPath sub/h")
    with open_folder(repo / "sub") as sandbox:
        assert sh(sandbox, planting(repo, "touch fine; cp /tmp/hook h/pre-commit")).exit_code
    assert (repo / "sub/fine").exists() and not git_runs_it(repo)


def test_git_can_still_be_read_and_the_project_changed(repo):
    outside(repo, NESTED)
    with open_folder(repo) as sandbox:
        sandbox.write("a.txt", "two\n")
        sandbox.write("lib/in/.gitignore", "x\n")
        done = sh(sandbox, "mv lib/in/.gitignore . && git status --short && git diff && git log --oneline")
        assert done.exit_code == 0 and all(text in done.stdout for text in (" M a.txt", "+two", "first"))
        assert "Read-only file system" in sh(sandbox, "git add a.txt").stderr


@pytest.mark.parametrize("place", ["repo", "linked"])
def test_git_diff_works_beside_a_tracked_dotenv_and_in_a_linked_worktree(repo, place):
    outside(repo, f"echo old >.env.test; git add .; {COMMIT}; git worktree add -q ../linked")
    outside(repo.parent / place, "echo two >a.txt; echo secret >.env.test")
    with open_folder(repo.parent / place) as sandbox:
        done = sh(sandbox, "git diff && git log")
        assert done.exit_code == 0 and "+two" in done.stdout and "secret" not in done.stdout
        sh(sandbox, planting(repo, f"cp /tmp/hook {repo}/.git/hooks/pre-commit"))
    assert not git_runs_it(repo)


def test_a_command_that_lingers_beside_its_new_repository_is_stopped(repo):
    with open_folder(repo) as sandbox:
        done = sh(sandbox, "git init -q new; sleep 600")
    assert (done.exit_code, done.timed_out) == (137, False) and "No tool may make or replace new/.git" in done.stderr
    assert (repo / "new/refused-.git/refused-HEAD").exists()


def test_a_command_cannot_change_or_make_a_workspace(repo):
    outside(repo, "mkdir -p old/machines/m && echo kept | tee old/machine.toml old/machines/m/machine.py")
    planted = ["machine.toml", ".env", "sub/.env.local", ".machine/up.json", "machines/a/b/machine.py"]
    with open_folder(repo) as sandbox:
        sh(
            sandbox,
            "mv old away; cd old; mv machines x; for f in machine.toml machines/m/machine.py; do echo >$f; done",
        )
        sh(sandbox, f"mkdir -p sub .machine machines/a/b; touch {' '.join(planted)}; ln -s ../old/machines sub/")
        sandbox.write("src/machines/turing.py", "Ordinary code may lie in a folder of this name.")
    assert [(repo / "old" / name).read_text() for name in ("machine.toml", "machines/m/machine.py")] == ["kept\n"] * 2
    assert [name for name in (*planted, "sub/machines") if os.path.lexists(repo / name)] == []


def test_all_of_a_machines_own_folder_is_read_only(repo):
    outside(repo, "mkdir -p machines/m; touch machines/m/machine.py")
    with open_folder(repo / "machines/m") as sandbox:
        assert "Read-only" in sh(sandbox, "touch checks.py").stderr


def test_keys_stay_hidden_when_their_folder_is_moved_or_closed_or_they_are_behind_a_link(repo):
    outside(repo, "mkdir sub; echo secret | tee sub/.env keys.txt; ln -s keys.txt .env")
    with open_folder(repo) as sandbox:
        sh(sandbox, "mkdir node_modules; mv sub node_modules; chmod 0 sub")
        assert "secret" not in sh(sandbox, "chmod 700 sub; cat sub/.env node_modules/sub/.env keys.txt").stdout
        with pytest.raises(MachineError, match="may hold keys"):
            sandbox.read("keys.txt")
    assert (repo / "sub/.env").read_text() == (repo / ".env").read_text() == "secret\n"


def test_our_own_python_and_the_programs_on_the_path_are_read_only(repo, monkeypatch):
    outside(repo, "mkdir -p venv/lib tools")
    monkeypatch.setenv("PATH", f"{repo}/tools:{repo}:{os.environ['PATH']}")
    with open_folder(repo) as sandbox:
        sh(sandbox, "touch tools/less git fine")
        monkeypatch.setattr(sys, "prefix", str(repo / "venv"))
        with pytest.raises(MachineError, match="is read-only"):
            sandbox.write("venv/lib/start.pth", "import os")
    assert [(repo / name).exists() for name in ("tools/less", "git", "fine")] == [False, False, True]
