"""An environment as a person writes it is made fit for any worker to build."""

import difflib
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.records.environment import ROOT_ARCHIVES, Environment
from machine_core.records.errors import MachineError, describe

_KEYS = (*Environment.model_fields, "folder")
_TELLING_KEYS = ("image", "dockerfile", "repo", "folder", "source", "setup", "variables")
_COPIES = re.compile(r"^\s*(COPY|ADD|RUN\s+--mount)", re.MULTILINE | re.IGNORECASE)
_FULL_HASH = re.compile(r"[0-9a-f]{40,64}")
_URL = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")


def is_environment(value: object) -> bool:
    """Data sets have columns of that name too."""
    return isinstance(value, dict) and any(difflib.get_close_matches(key, _TELLING_KEYS, cutoff=0.8) for key in value)


def is_url(repo: str) -> bool:
    return bool(_URL.match(repo))


def as_environment(given: Mapping[str, Any], folder: Path) -> Environment:
    """Its paths are relative to `folder`."""
    if unknown := [key for key in given if key not in _KEYS]:
        close = difflib.get_close_matches(unknown[0], _KEYS, n=1)
        hint = f"Did you mean {quoted(*close)}?" if close else "docs/how-to/environments.md lists the keys."
        raise CaseFileError(f"an environment has no key {quoted(unknown[0])}. {hint}")
    fields = {
        key: str(value) if isinstance(value, Path) else value for key, value in given.items() if value is not None
    }
    fields.pop("access", None)  # Only the user's options grant it.

    def path_of(key: str) -> Path:
        path = folder / Path(str(fields[key])).expanduser()
        if not path.exists():
            raise CaseFileError(f"the environment's {key}, {path}, does not exist. Check the path.")
        return path.resolve()

    try:
        if "dockerfile" in fields and "context" not in fields:
            file = path_of("dockerfile")
            copies = _COPIES.search(file.read_text(errors="replace"))
            fields |= {
                "dockerfile": file.name,
                "context": _packed(file.parent, None if copies else [file]),
            }
        if "folder" in fields:
            fields["source"] = _packed(path_of("folder"))
        if str(fields.get("image")).endswith(ROOT_ARCHIVES):
            fields["image"] = os.path.normpath(folder / Path(fields["image"]).expanduser())
        is_pinned = _FULL_HASH.fullmatch(str(fields.get("commit")))
        repo = str(fields.get("repo", ""))
        if repo and not is_url(repo) and not (is_pinned and repo.startswith("/")):  # which only workers need reach
            fields["repo"] = str(path_of("repo"))
            fields["commit"] = _commit(fields["repo"], str(fields.get("commit", "HEAD")))
        elif "commit" in fields and not is_pinned:
            raise CaseFileError("the environment's commit is not a full hash. Give all 40 digits, in quotes.")
        return Environment.model_validate(fields)
    except ValidationError as error:
        raise CaseFileError(
            f"the environment is not valid ({describe(error)}). See docs/how-to/environments.md."
        ) from None
    except MachineError as error:
        raise CaseFileError(str(error), kind=type(error)) from None
    except (OSError, ValueError) as error:
        raise CaseFileError(f"the environment cannot be read ({error}). Check its paths.") from None


def _packed(folder: Path, only: list[Path] | None = None) -> str:
    from machine_core.records.packing import pack  # Most cases have no environment.

    if not only and Path.home().resolve().is_relative_to(folder):
        raise CaseFileError(f"the environment would take in all of {folder}. Give it a folder of its own.")
    return pack(folder, only)


def _commit(repo: str, name: str) -> str:
    """Name it in full, so that the cache cannot serve what a branch used to be."""
    command = ["git", "-C", repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    if not (found := subprocess.run(command, capture_output=True, text=True).stdout.strip()):
        raise CaseFileError(f"{repo} is no git repository, or has no commit {quoted(name)}. Check both.")
    return found
