"""A row of SWE-bench becomes a case."""

import json
from typing import Any

from machine_core.cases.columns import Columns
from machine_core.cases.nodes import CaseFileError

_NEEDED = {"instance_id", "problem_statement", "base_commit", "FAIL_TO_PASS"}
_IMAGE_KEYS = ("image", "image_name", "docker_image")
_CONDA = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:$PATH"
_AS_THE_HARNESS = {"workdir": "/testbed", "test_seconds": 1800}
_ROOM = {"memory_mb": 8192, "disk_mb": 10240, "processes": 1024, "files": 100_000}
_IN_A_CONTAINER = {"container": True, "network": True}  # The harness gives its script the network.
# An older image holds the commits that came later, and so the fix. Its files and its earlier tags stay as they are.
_FORGET_LATER_HISTORY = """\
[ -n "$(git rev-list -1 --all --reflog --not HEAD)" ] || exit 0
git for-each-ref --no-merged=HEAD --format='delete %(refname)' | git update-ref --no-deref --stdin
git reflog expire --expire=now --all; rm -f .git/ORIG_HEAD .git/FETCH_HEAD; git gc -q --prune=now"""


def is_instance(row: dict[str, Any]) -> bool:
    return row.keys() >= _NEEDED


def instance_row(row: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """The fix and its tests are taken out, since the rest is metadata and so reaches an agent's own loop."""
    if row.get("eval_script") and _parsed(row.get("PASS_TO_PASS"), "PASS_TO_PASS") is None:
        raise CaseFileError("PASS_TO_PASS is missing, so a patch could break any test. If there are none, write [].")
    rest = dict(row)
    name = str(rest.pop("instance_id")).strip()
    instance = {
        "instance_id": name,
        **{key: str(rest.get(key) or "").strip() for key in ("repo", "version")},
        **{key: str(rest.pop(key, None) or "").strip() for key in ("log_parser", "eval_type")},
        **{key: _as_written(rest.pop(key, None) or "") for key in ("patch", "test_patch", "eval_script")},
        **{key.lower(): _parsed(rest.pop(key, None), key) or [] for key in ("FAIL_TO_PASS", "PASS_TO_PASS")},
        "assets": _asset_paths(_parsed(rest.pop("image_assets", None), "image_assets")),
    }
    rest.pop("hints_text", None)  # The hints often hold the fix.
    if isinstance(own := rest.pop("environment", None), dict):
        environment = {"commit": rest["base_commit"]} | (_AS_THE_HARNESS if instance["eval_script"] else {}) | own
    else:  # An image is not reset to the commit, since its build may have edited the project to make the tests run.
        published = f"docker.io/swebench/sweb.eval.x86_64.{name.lower().replace('__', '_1776_')}:latest"
        image = next(filter(None, map(rest.get, _IMAGE_KEYS)), published)
        environment = {"image": image, "variables": {"PATH": _CONDA}, "setup": _FORGET_LATER_HISTORY}
        environment |= _AS_THE_HARNESS | _ROOM
    if environment.get("image") or environment.get("dockerfile"):
        environment = _IN_A_CONTAINER | environment
    return (
        {
            "id": name,
            **({"input": rest.pop("problem_statement")} if columns.are_usual else {}),
            "environment": environment,
            "swe_bench": instance,
        }
        | rest
        | {key: value for key, value in row.items() if columns.is_chosen(key)}
    )


def _as_written(text: object) -> object:
    """Neither a script nor a diff starts with a line that ends in CRLF, unless an editor has changed every line."""
    return text.replace("\r\n", "\n") if isinstance(text, str) and text.partition("\n")[0].endswith("\r") else text


def _parsed(value: object, key: str) -> Any:
    """The published files hold these as JSON in a string."""
    try:
        return json.loads(value.strip() or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise CaseFileError(f"{key} cannot be read. Write it as JSON.") from None


def _asset_paths(assets: Any) -> list[str]:
    try:
        return [one["path"] for key in ("test_patch", "patch") for one in (assets or {}).get(key) or ()]
    except (AttributeError, KeyError, TypeError):
        raise CaseFileError("image_assets does not give each file's path. Copy it from the published row.") from None
