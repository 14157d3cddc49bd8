"""Providers' keys and addresses come from the environment, or from one workspace's .env."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

# These stand there while an agent's module is imported, and other threads must not take them for real.
UNSET_KEY = "unset-outside-the-agent"
UNSET_URL = "http://127.0.0.1:0/unset-outside-the-agent"

# This has each name and value that any workspace has held. It serves to hide keys, and never to send one.
EVER_HELD: set[tuple[str, str]] = set()

_in_use: ContextVar["Keys"] = ContextVar("keys")


@dataclass(frozen=True)
class Keys:
    """A connection or a worker holds its workspace's keys here, because `os.environ` is shared by all workspaces."""

    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    folder: Path = Path()  # This is the workspace, where its agents' interpreters and data files lie too.

    def __post_init__(self) -> None:
        EVER_HELD.update(self.values.items())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hand these keys, and no other workspace's, to the calls that this thread makes."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)


_NO_KEYS = Keys()


def keys_in_use() -> Keys:
    return _in_use.get(_NO_KEYS)


def variable(name: str | None) -> str | None:
    """Held values come first, so that a key which is exported later cannot go to an address from a .env."""
    return keys_in_use().values.get(name or "") or exported(name)


def exported(name: str | None) -> str | None:
    value = os.environ.get(name or "", "").strip()
    return None if value in ("", UNSET_KEY, UNSET_URL) else value
