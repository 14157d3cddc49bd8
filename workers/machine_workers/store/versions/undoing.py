"""What a change would take back from the live version. Most often it was made in a clone that is behind."""

from collections.abc import Callable, Iterator
from functools import cache
from hashlib import sha256
from itertools import takewhile

from machine_core.definition.manifest import Manifest
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import Transaction
from machine_workers.store.versions import snapshots, versions
from machine_workers.store.versions.versions import Version

_MOST_NAMED = 5

# A snapshot's files, by path, as their hashes.
_Files = Callable[[str], dict[str, bytes]]


def undoing(tx: Transaction, project: str, change: Manifest, base: str) -> str | None:
    """`base` is the working tree from which it was made. What a job or --model then changed was meant."""

    @cache
    def files(snapshot: str) -> dict[str, bytes]:
        return {path: sha256(data).digest() for path, data in snapshots.get_snapshot(tx, snapshot).files.items()}

    known = versions.history(tx, project, change.name)
    if not known:
        return None
    found = [*_dropped_criteria(change, versions.ancestry(known)), *_older_files(change, base, known, files)]
    more = [f"And {len(found) - _MOST_NAMED:,} more."] if len(found) > _MOST_NAMED else []
    return " ".join([*found[:_MOST_NAMED], *more]) or None


def _dropped_criteria(change: Manifest, line: list[Version]) -> Iterator[str]:
    def origin(name: str) -> Version:
        return [*takewhile(lambda version: name in version.manifest.criteria, line)][-1]

    if not line[0].was_committed:
        return
    for name in sorted(line[0].manifest.criteria.keys() - change.criteria.keys()):
        yield f"It drops the criterion '{excerpt(name)}', which {_named(origin(name))} added."


def _older_files(change: Manifest, base: str, known: list[Version], files: _Files) -> Iterator[str]:
    line = versions.ancestry(known)
    reverted = [version for version in known if version.number not in {kept.number for kept in line}]
    live, own = files(line[0].manifest.snapshot), files(change.snapshot)

    def having(path: str, content: bytes | None) -> Callable[[Version], bool]:
        return lambda version: files(version.manifest.snapshot).get(path) == content

    for path in sorted({*live, *own}):
        content, shown = own.get(path), excerpt(f"machines/{path}", 120)
        if content == live.get(path) or content != files(base).get(path):
            continue
        if older := next(filter(having(path, content), line), None):
            author = _named([*takewhile(having(path, live.get(path)), line)][-1])
            if content is None:
                yield f"It lacks {shown}, which {author} brought."
            else:
                yield f"It puts back v{older.number}'s {shown}, which {author} changed."
        elif older := next(filter(having(path, content), reverted), None):
            yield f"It has {shown} as in {_named(older)}, which was reverted."


def _named(version: Version) -> str:
    return f"v{version.number} (by {version.member})"
