"""Git runs or obeys these files of a repository: its settings, its hooks, and the scripts that those name."""

# ruff: noqa: PTH111, PTH113 (os.path does not raise for a path that is closed to us)

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# A hook manager installs a small hook that runs whatever these files say.
_HOOK_MANAGERS = (
    *(".husky", ".pre-commit-config.yaml", ".overcommit.yml"),
    *(f"{dot}lefthook{local}.yml" for dot in ("", ".") for local in ("", "-local")),
)
_INCLUDE = re.compile(r"include(if\..*)?\.path")
_WORD = re.compile(r"""[^\s"'!;|&=]+""")
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".mjs", ".rb", ".pl")
_MOST_BYTES_READ = 65_536


def trusted_by_git(worktree: Path, git: Path) -> Iterator[Path]:
    """`git` is a repository's folder, or a file that names one. The paths need not exist."""
    own, common = _folders_of(worktree, git)
    yield from (git, own, common)
    hooks = [common / "hooks"]
    configs = [common / "config", own / "config.worktree", *_users_configs()]
    seen = set()
    for config in configs:  # the list grows by each included file, whatever its condition
        yield config
        if (real := os.path.realpath(config)) in seen:
            continue
        seen.add(real)
        for key, value in _settings_in(config):
            if _INCLUDE.fullmatch(key):
                configs.append(config.parent / os.path.expanduser(value))
            elif key in ("core.hookspath", "init.templatedir"):
                hooks += [worktree / os.path.expanduser(value)] if value else []
            else:  # a filter, an alias or a monitor may name a script
                yield from _scripts_named_in(value, worktree)
    yield from hooks
    installed = [hook for folder in hooks for hook in _entries_of(folder) if hook.suffix != ".sample"]
    for hook in installed:
        yield hook  # it may be a link into the project
        yield from _scripts_named_in(_start_of(hook), worktree)
    if installed:
        yield from (worktree / name for name in _HOOK_MANAGERS)


def repository_elsewhere(worktree: Path) -> Path | None:
    """A linked worktree keeps its history in another folder, without which git can show nothing."""
    common = Path(os.path.normpath(_folders_of(worktree, worktree / ".git")[1]))
    is_repository = all(os.path.lexists(common / name) for name in ("HEAD", "objects", "refs"))
    return common if is_repository and not common.is_relative_to(worktree) else None


def _folders_of(worktree: Path, git: Path) -> tuple[Path, Path]:
    """Find the worktree's own git folder, and the one that it shares with other worktrees."""
    own = worktree / _start_of(git).removeprefix("gitdir: ") if os.path.isfile(git) else git
    return own, own / _start_of(own / "commondir")


def _scripts_named_in(command: str, worktree: Path) -> Iterator[Path]:
    """A word is also tried without its first part, which may be a variable that stands for the worktree."""
    for word in {word for word in _WORD.findall(command) if "/" in word or "." in word}:
        for path in (worktree / os.path.expanduser(word), worktree / word.partition("/")[2]):
            if os.path.isfile(path) and (os.access(path, os.X_OK) or path.suffix in _SCRIPT_SUFFIXES):
                yield path


def _users_configs() -> list[Path]:
    shared = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
    return [Path("/etc/gitconfig"), Path.home() / ".gitconfig", shared / "git/config", *map(Path, named)]


def _start_of(file: Path) -> str:
    with suppress(OSError), file.open("rb") as opened:
        return os.fsdecode(opened.read(_MOST_BYTES_READ)).partition("\0")[0].rstrip("\r\n")
    return ""


def _entries_of(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [*folder.glob("*"), *folder.glob("*.d/*")]
    return []


def _settings_in(config: Path) -> list[tuple[str, str]]:
    with suppress(OSError):  # without the file, or without git, nothing is run
        return _parsed(config.read_bytes())
    return []


@lru_cache(256)
def _parsed(config: bytes) -> list[tuple[str, str]]:
    listing = subprocess.run(["git", "config", "--file=-", "--list", "-z"], input=config, capture_output=True, cwd="/")
    settings = (setting.partition("\n") for setting in os.fsdecode(listing.stdout).split("\0"))
    return [(key, value) for key, _, value in settings]
