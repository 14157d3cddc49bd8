"""This gives an installed module's version. An agent's own interpreter runs it too, so it imports nothing of ours."""

import hashlib
import sys
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path


def version_of(module: str) -> str:
    """It is empty if there is no such module."""
    if not (found := find_spec(module)):
        return ""
    places = [Path(place) for place in found.submodule_search_locations or [found.origin or ""]]
    if "site-packages" in places[0].parts and (owners := packages_distributions().get(module)):
        return f"{owners[0]} {version(owners[0])}"
    # A checkout changes without a new version.
    files = sorted(file for place in places for file in ([place] if place.is_file() else place.rglob("*.py")))
    return f"{module} sha256:{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"


if __name__ == "__main__":
    print(version_of(sys.argv[1]))
