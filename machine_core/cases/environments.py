"""An environment as a person writes it, or as a SWE-bench instance implies it, is made fit for any worker to build."""

import difflib
import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from machine_core.cases.columns import Columns
from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.records.environment import ROOT_ARCHIVES, Environment, pack
from machine_core.records.errors import MachineError, describe

_KEYS = (*Environment.model_fields, "folder")
_TELLING_KEYS = ("image", "dockerfile", "repo", "folder", "source", "setup", "variables")
_COPIES = re.compile(r"^\s*(COPY|ADD|RUN\s+--mount)", re.MULTILINE | re.IGNORECASE)
_FULL_HASH = re.compile(r"[0-9a-f]{40,64}")
_URL = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")

_NEEDED = {"instance_id", "problem_statement", "base_commit", "FAIL_TO_PASS"}
_IMAGE_KEYS = ("image", "image_name", "docker_image")
_CONDA = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:$PATH"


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
                "context": _packed(file.parent) if copies else pack(file.parent, [file]),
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


def _packed(folder: Path) -> str:
    if Path.home().resolve().is_relative_to(folder):
        raise CaseFileError(f"the environment would take in all of {folder}. Give it a folder of its own.")
    return pack(folder)


def _commit(repo: str, name: str) -> str:
    """Name it in full, so that the cache cannot serve what a branch used to be."""
    command = ["git", "-C", repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    if not (found := subprocess.run(command, capture_output=True, text=True).stdout.strip()):
        raise CaseFileError(f"{repo} is no git repository, or has no commit {quoted(name)}. Check both.")
    return found


def is_instance(row: dict[str, Any]) -> bool:
    return row.keys() >= _NEEDED


def instance_row(row: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """Without an `environment` or an image of its own, it names the one that SWE-bench publishes for it."""
    rest = dict(row)
    name, commit = str(rest.pop("instance_id")), rest["base_commit"]
    published = f"docker.io/swebench/sweb.eval.x86_64.{name.lower().replace('__', '_1776_')}:latest"
    image = next(filter(None, map(rest.get, _IMAGE_KEYS)), published)
    usual = {"image": image, "workdir": "/testbed", "variables": {"PATH": _CONDA}, "test_seconds": 1800}
    usual |= {"memory_mb": 8192, "disk_mb": 2048, "processes": 1024, "files": 100_000}
    own = rest.pop("environment", None)
    tests = {key.lower(): _names(rest.pop(key, None), key) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    patches = {key: rest.pop(key, None) or "" for key in ("patch", "test_patch")}
    rest.pop("hints_text", None)  # metadata reaches an agent's own loop, and the hints often hold the fix
    return (
        {
            "id": name,
            **({"input": rest.pop("problem_statement")} if columns.are_usual else {}),
            "environment": {"commit": commit} | (own if isinstance(own, dict) else usual),
            "swe_bench": tests | patches,
        }
        | rest
        | {key: value for key, value in row.items() if columns.is_chosen(key)}
    )


def _names(value: object, key: str) -> object:
    """The published files hold each list as JSON in a string."""
    try:
        return json.loads(value or "[]") if isinstance(value, str | None) else value
    except (ValueError, RecursionError):
        raise CaseFileError(f"{key} is not a list of tests. Write it as JSON.") from None
