"""This knows which snapshot of a machine is live, and what a change would take back from it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import sha256
from itertools import groupby, takewhile
from typing import Annotated, Literal

from pydantic import Field, computed_field
from sqlalchemy import ColumnElement, bindparam, func, select

from machine_core.definition.manifest import Manifest
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, NotFound
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import machines, versions
from machine_workers.store.team import events
from machine_workers.store.team.events import Event
from machine_workers.store.versions import snapshots

GitCommit = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]


_MOST_NAMED = 5
_MOST_REVERSIONS = 200

# A snapshot's files, by path, as their hashes.
_Files = Callable[[str], dict[str, bytes]]


class VersionNote(Record):
    message: str | None = Field(None, max_length=2000, description="Why it was made.")
    git_commit: GitCommit | None = Field(None, description="HEAD in its author's clone.")


class Reversion(Record):
    """Who reverted a version, and when, is known until that event is pruned."""

    member: str | None = None
    at: float | None = None
    to: int | None = None


class VersionEntry(VersionNote):
    """This is a version's place in its machine's history."""

    number: int
    live: bool
    member: str
    created_at: float
    previous: int | None = Field(None, description="The version that it replaced.")
    forced: str | None = Field(None, description="The objection that was overridden to commit it.")
    reverted: Reversion | None = Field(None, description="Set unless it is live, or the live one builds on it.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> Literal["live", "reverted", "replaced"]:
        return "live" if self.live else "reverted" if self.reverted else "replaced"


class Version(VersionEntry):
    project: str
    machine: str
    manifest: Manifest
    candidate: str | None = None

    @property
    def was_committed(self) -> bool:
        """A v1 that a machine got from its first suite was nobody's decision."""
        return bool(self.previous or self.forced)


_VERSIONS = select(versions, (machines.c.live == versions.c.number).label("live")).join_from(
    versions, machines, (machines.c.project == versions.c.project) & (machines.c.name == versions.c.machine)
)
_LIVE = _VERSIONS.where(
    versions.c.project == bindparam("project"),
    versions.c.machine == bindparam("machine"),
    machines.c.live == versions.c.number,
)


def ensure_first(tx: Transaction, project: str, manifest: Manifest, member: str, **history: str | None) -> None:
    """Make these files v1, unless the machine has a version."""
    if tx.insert_new(machines, {"project": project, "name": manifest.name, "live": 1}):
        tx.insert(versions, [_row(tx, project, manifest, member, 1) | history])


def _row(tx: Transaction, project: str, manifest: Manifest, member: str, number: int) -> dict[str, object]:
    return {
        "project": project,
        "machine": manifest.name,
        "number": number,
        "snapshot": manifest.snapshot,
        "manifest": manifest.model_dump_json(),
        "member": member,
        "created_at": tx.now,
    }


def live(tx: Transaction, project: str, machine: str, expected: int | None = None) -> Version:
    """`expected` is the compare of compare-and-swap. It holds for as long as `tx` has the writers' lock."""
    row = tx.first(_LIVE, project=project, machine=machine)
    if row is None:
        raise NotFound(
            f"Project {project} has no version of {machine}. It gets v1 from its first suite on a real model: "
            f"machine suite {machine}"
        )
    if expected not in (None, row.number):
        raise Conflict(
            f"The live version of {machine} has just moved from v{expected} to v{row.number}, so nothing was changed. "
            f"See: machine versions {machine}"
        )
    return _version(row)


def get(tx: Transaction, project: str, machine: str, number: int) -> Version:
    for version in history(tx, project, machine):
        if version.number == number:
            return version
    raise NotFound(f"Project {project} has no v{number} of {machine}. See: machine versions {machine}")


def add(
    tx: Transaction,
    replaced: Version,
    manifest: Manifest,
    member: str,
    candidate: str | None,
    forced: str | None,
    note: VersionNote,
) -> Version:
    """Add a version, which becomes the live one."""
    latest = tx.run(select(func.max(versions.c.number)).where(*_of(replaced.project, replaced.machine))).scalar_one()
    history = {"previous": replaced.number, "candidate": candidate, "forced": forced}
    history |= {"message": note.message, "git_commit": note.git_commit}
    tx.insert(versions, [_row(tx, replaced.project, manifest, member, latest + 1) | history])
    return _move(tx, replaced, latest + 1, "version.committed", member)


def revert(tx: Transaction, replaced: Version, member: str, to: int | None = None) -> Version:
    """By default this goes back to the version that the live one replaced."""
    number = replaced.previous if to is None else get(tx, replaced.project, replaced.machine, to).number
    if number is None:
        raise Conflict(f"v{replaced.number} is the first version of {replaced.machine}: there is none to go back to.")
    if number == replaced.number:
        raise Conflict(f"v{number} of {replaced.machine} is live already.")
    return _move(tx, replaced, number, "version.reverted", member)


def _move(tx: Transaction, replaced: Version, number: int, event: str, member: str) -> Version:
    project, machine = replaced.project, replaced.machine
    tx.run(machines.update().where(machines.c.project == project, machines.c.name == machine).values(live=number))
    data = {"project": project, "machine": machine, "from": replaced.number, "to": number, "member": member}
    events.emit(tx, [Event(kind=event, data=data)])
    return live(tx, project, machine)


def _of(project: str, machine: str) -> list[ColumnElement[bool]]:
    return [versions.c.project == project, versions.c.machine == machine]


def label(tx: Transaction, project: str, manifest: Manifest) -> str:
    """Give `v3` for a version's own snapshot, else the live version with `+edits`, or nothing if there is none."""
    rows = tx.all(_VERSIONS.where(*_of(project, manifest.name)))
    if same := [(row.live, row.number) for row in rows if row.snapshot == manifest.snapshot]:
        return f"v{max(same)[1]}"
    return next((f"v{row.number}+edits" for row in rows if row.live), "")


def history(tx: Transaction, project: str | None = None, machine: str | None = None) -> list[Version]:
    """The newest comes first."""
    query = _VERSIONS.order_by(versions.c.project, versions.c.machine, versions.c.number.desc())
    if project:
        query = query.where(versions.c.project == project)
    if machine:
        query = query.where(versions.c.machine == machine)
    by_machine = groupby(map(_version, tx.all(query)), lambda version: (version.project, version.machine))
    return [version for _, known in by_machine for version in _with_reversions(tx, list(known))]


def _with_reversions(tx: Transaction, known: list[Version]) -> list[Version]:
    def line(start: int | None = None) -> set[int]:
        return {version.number for version in ancestry(known, start)}

    if not (reverted := dict.fromkeys({version.number for version in known} - line(), Reversion())):
        return known
    for event in reversed(events.latest(tx, ["version.reverted"], None, None, _MOST_REVERSIONS).items):
        if ((move := event.data)["project"], move["machine"]) == (known[0].project, known[0].machine):
            undone = reverted.keys() & line(move["from"]) - line(move["to"])
            reverted |= dict.fromkeys(undone, Reversion(member=move["member"], at=event.at, to=move["to"]))
    return [version.model_copy(update={"reverted": reverted.get(version.number)}) for version in known]


def ancestry(among: Iterable[Version], start: int | None = None) -> list[Version]:
    """From one machine's versions, list the live one or else `start`, the one that it replaced, and so on."""
    by_number: dict[int | None, Version] = {version.number: version for version in among}
    line = [version for version in by_number.values() if (version.number == start if start else version.live)]
    while line and line[-1].previous in by_number:
        line.append(by_number[line[-1].previous])
    return line


def _version(row: AnyRow) -> Version:
    return Version(**{**row._mapping, "manifest": Manifest.model_validate_json(row.manifest)})


def undoing(tx: Transaction, project: str, change: Manifest, base: str) -> str | None:
    """Say what a change would take back from the live version, as one from a clone that is behind may.

    `base` is the working tree from which it was made. What a job or --model then changed was meant.
    """

    @cache
    def files(snapshot: str) -> dict[str, bytes]:
        return {path: sha256(data).digest() for path, data in snapshots.get_snapshot(tx, snapshot).files.items()}

    known = history(tx, project, change.name)
    if not known:
        return None
    found = [*_dropped_criteria(change, ancestry(known)), *_older_files(change, base, known, files)]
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
    line = ancestry(known)
    reverted = [version for version in known if version.reverted]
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
