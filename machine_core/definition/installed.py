"""This gives an installed module's version. An agent's own interpreter runs it too, so it imports nothing of ours."""

import hashlib
import json
import sys
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}


def version_of(module: str) -> str:
    """It is empty if there is no such module."""
    if not (found := find_spec(module)):
        return ""
    if "site-packages" in _places(found)[0].parts and (owners := packages_distributions().get(module)):
        return f"{owners[0]} {version(owners[0])}"
    return f"{module} {_hash_of(found)}"


def checkouts(modules: list[str]) -> dict[str, str]:
    """Hash the code of those modules that can be imported from somewhere other than the installed packages."""
    found = (spec for spec in map(find_spec, modules) if spec)
    return {one.name: _hash_of(one) for one in found if not _INSTALLED.intersection(_places(one)[0].parts)}


def _places(module: ModuleSpec) -> list[Path]:
    return [Path(place) for place in module.submodule_search_locations or [module.origin or ""]]


def _hash_of(module: ModuleSpec) -> str:
    """A checkout changes without a new version."""
    places = _places(module)
    files = sorted(file for place in places for file in ([place] if place.is_file() else place.rglob("*.py")))
    return f"sha256:{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"


if __name__ == "__main__":
    print(json.dumps(checkouts(sys.argv[2:])) if sys.argv[1] == "--checkouts" else version_of(sys.argv[1]))
