"""Code that a model wrote carries a mark until a person has read it.

The mark is a line of the code itself, so that no copy, merge or checkout can part the two.
"""

from collections.abc import Mapping

from machine_core.definition.snapshot import Snapshot
from machine_core.records.errors import DefinitionError

_UNAPPROVED = b"# Written by a model. Not approved: nothing imports this before `machine approve`."
_APPROVED = b"# Written by a model, and approved by a person."


class NotApproved(DefinitionError):
    """The machine is sound as far as we know, but nobody has read its code."""


def marked(code: str) -> str:
    return f"{_UNAPPROVED.decode()}\n{code}"


def approved(code: bytes) -> bytes:
    return code.replace(_UNAPPROVED, _APPROVED)


def unapproved_paths(files: Mapping[str, bytes]) -> list[str]:
    return sorted(path for path, content in files.items() if path.endswith(".py") and _UNAPPROVED in content)


def require_approved(snapshot: Snapshot) -> None:
    if paths := unapproved_paths(snapshot.files):
        raise NotApproved(
            f"A model wrote machines/{paths[0]}, and nobody has approved it. "
            f"Read it with: machine approve {snapshot.machine}"
        )
