"""A row of SWE-bench becomes a case."""

import json
from typing import Any

from machine_core.cases.columns import Columns
from machine_core.cases.nodes import CaseFileError

_NEEDED = {"instance_id", "problem_statement", "base_commit", "FAIL_TO_PASS"}
_IMAGE_KEYS = ("image", "image_name", "docker_image")
_CONDA = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:$PATH"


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
