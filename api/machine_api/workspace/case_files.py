"""This adds cases to a file, and leaves those that it holds as they were written."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from machine_core.cases.decoding import read_text
from machine_core.cases.reading import read_cases
from machine_core.definition.workspace import Workspace
from machine_core.improve.gate.compare import identity
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.errors import MachineError

_LINES = (".jsonl", ".ndjson")


def own_cases(workspace: Workspace, name: str, *, held_out: bool = False) -> list[Case]:
    """The list is empty if the machine has no such file."""
    return list(workspace.cases(name, held_out=held_out)) if workspace.case_file(name, held_out=held_out) else []


@dataclass(frozen=True)
class Added:
    """This tells what became of the cases that an operation made for a file."""

    file: Path
    checked: int
    kept: Sequence[Case]
    added: Sequence[Case]  # These are the kept ones that the file did not hold yet.
    dropped: Mapping[str, int]


@dataclass(frozen=True)
class CaseFile:
    path: Path
    source: Path | None  # what it holds now: itself, or the ancestor's file that it will take the place of

    @classmethod
    def of(cls, workspace: Workspace, name: str, *, held_out: bool, out: Path | None = None) -> Self:
        """Take `out`, or else the machine's own file. Refuse one that cannot be added to, before anything is spent."""
        if out:
            file = cls(out, out if out.exists() else None)
        elif source := workspace.case_file(name, held_out=held_out):
            file = cls(workspace.machines / name / source.name, source)
        else:
            file = cls(workspace.machines / name / ("holdout.json" if held_out else "cases.json"), None)
        if not file.path.parent.is_dir():
            raise MachineError(f"Cannot write {file.path}. Give --out a file's name, in a folder that exists.")
        file._staged([Case(id=new_id(), input="Any input.", expected="Any answer.")]).unlink()
        return file

    def cases(self) -> list[Case]:
        return list(read_cases(self.source)) if self.source and self._text() not in ("", "[]") else []

    def add(self, cases: Sequence[Case]) -> list[Case]:
        """Return those that it did not hold yet."""
        held = self.cases()
        inputs, ids = set(map(identity, held)), {case.id for case in held}
        if new := [case for case in cases if identity(case) not in inputs and case.id not in ids]:
            self._staged(new).replace(self.path.resolve())
        return new

    def _text(self) -> str:
        return read_text(self.source).strip() if self.source else ""

    def _staged(self, new: Sequence[Case]) -> Path:
        """Write it beside its place and read it back, so that no case is lost or changed."""
        draft = self.path.resolve().with_name(f".{new_id()}{self.path.suffix}")
        try:
            wanted = [*map(identity, (*self.cases(), *new))]
            draft.write_text(self._with(new), encoding="utf-8", newline="")
            if [*map(identity, read_cases(draft))] != wanted:
                raise self._refusal()
            if self.path.exists():
                shutil.copymode(self.path, draft)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
        return draft

    def _with(self, new: Sequence[Case]) -> str:
        text, suffix = self._text(), self.path.suffix.lower()
        items = [case.model_dump(mode="json", exclude_defaults=True) for case in new]
        if suffix in _LINES:
            return "".join(
                f"{line}\n" for line in (text, *(json.dumps(one, ensure_ascii=False) for one in items)) if line
            )
        if suffix != ".json" or (text and not (text.startswith("[") and text.endswith("]"))):
            raise self._refusal()
        added = (json.dumps([one], indent=2, ensure_ascii=False)[2:-2] for one in items)
        held = text[1:-1].rstrip().removesuffix(",").lstrip("\r\n")
        return "[\n" + ",\n".join(filter(None, (held, *added))) + "\n]\n"

    def _refusal(self) -> MachineError:
        return MachineError(
            f"Cases can be added only to a JSON list or to JSON Lines, and {self.source or self.path} is neither. "
            "Give --out FILE.json."
        )
