"""A workspace is a folder of machines, with their providers' keys in its .env."""

import difflib
import io
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

from machine_core.cases.columns import Reading
from machine_core.cases.decoding import read_text
from machine_core.cases.reading import SUFFIXES, TEXT_SUFFIXES, Notify, attach_hidden, read_cases
from machine_core.definition.config import CONFIG_FILE, Config, read_config
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import Machine, check_name
from machine_core.definition.snapshot import HIDDEN_FILE, MACHINE_FILE, capture, lineage
from machine_core.models.registry import PROVIDERS
from machine_core.models.variables import EVER_HELD, Keys, exported, keys_in_use
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import DefinitionError, MachineError, NotFound, describe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    root: Path
    named_project: str | None = None  # in place of its own

    @classmethod
    def find(cls, named: Path | None = None) -> "Workspace":
        """Find the named folder, else the nearest from here up that holds machine.toml or machines/, else this one."""
        if named:
            if not named.is_dir():
                raise NotFound(f"There is no folder {named}. Make a workspace there with: machine init {named}")
            return cls(named.resolve())
        here = Path.cwd()
        marked = (
            path for path in (here, *here.parents) if (path / CONFIG_FILE).is_file() or (path / "machines").is_dir()
        )
        return cls(next(marked, here))

    @property
    def machines(self) -> Path:
        return self.root / "machines"

    @cached_property
    def config(self) -> Config:
        return read_config(self.root / CONFIG_FILE)

    @property
    def project(self) -> str:
        return self.named_project or self.config.project or self.root.name[:100] or "default"

    def names(self) -> list[str]:
        """List every machine, each parent before its children."""
        found = []
        for folder, subfolders, files in os.walk(self.machines):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
            if MACHINE_FILE in files and Path(folder) != self.machines:
                found.append(Path(folder).relative_to(self.machines).as_posix())
        return found

    def family(self, name: str) -> list[str]:
        name = self.resolve(name)
        return [member for member in self.names() if name in lineage(member)]

    def resolve(self, name: str) -> str:
        """Give the machine meant by a name, which may be typed as its folder: `machines/haiku/`."""
        names = self.names()
        for candidate in (name.rstrip("/"), name.removeprefix("./").removeprefix("machines/").rstrip("/")):
            if candidate in names:
                return check_name(candidate)
        if not names:
            raise NotFound(f"There are no machines in {self.machines}. Run `machine init`, or give --workspace.")
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`machine list` shows those there are."
        raise NotFound(f"There is no machine {name!r} in {self.machines}. {hint}")

    def load(self, name: str) -> Loaded:
        try:
            with replace(keys_in_use(), folder=self.root).in_use():  # An agent's interpreter is found from there.
                return load_snapshot(capture(self.machines, self.resolve(name)))
        except OSError as error:
            raise DefinitionError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def load_all(self, names: Iterable[str]) -> dict[str, Loaded | MachineError]:
        """A broken machine stands in the result as its error, and does not stop the others."""
        results: dict[str, Loaded | MachineError] = {}
        for name in names:
            try:
                results[name] = self.load(name)
            except MachineError as error:
                results[name] = error
        return results

    def case_file(self, name: str, *, held_out: bool = False) -> Path | None:
        """Give the machine's own file, else its nearest ancestor's."""
        stem = "holdout" if held_out else "cases"
        for owner in reversed(lineage(name)):
            found = [path for suffix in SUFFIXES if (path := self.machines / owner / (stem + suffix)).is_file()]
            found = [path for path in found if path.suffix in TEXT_SUFFIXES] or found  # over a workbook it came from
            if len(found) > 1:
                raise MachineError(f"Both {found[0]} and {found[1].name} could be the cases. Keep only one.")
            if found:
                return found[0]
        return None

    def with_own_template(self, name: str, reading: Reading) -> Reading:
        """Only a machine that names one is imported for it, since the cases of an unapproved one may be read."""
        is_given = reading.get("input_field") or reading.get("input_template")
        if is_given or not self._code_mentions(name, b"input_template"):
            return reading
        return {**reading, "input_template": self.load(name).machine.input_template}

    def environment_of(self, name: str) -> Environment | None:
        """Likewise, a machine is imported only if it names one."""
        return self.load(name).machine.environment if self._code_mentions(name, b"environment_from") else None

    def inspect_machine(self, name: str) -> Machine | None:
        machine = self.load(name).machine if self._code_mentions(name, b"from_inspect") else None
        return machine if machine and machine.inspect_task else None

    def with_bare_label(self, name: str) -> Machine | None:
        """Give the machine if it may grade by a `label()` that takes its labels from the cases."""
        return self.load(name).machine if self._code_mentions(name, b"label()") else None

    def _code_mentions(self, name: str, word: bytes) -> bool:
        sources = (path for owner in lineage(name) for path in (self.machines / owner).glob("*.py"))
        return any(word in path.read_bytes() for path in sources)

    def cases(
        self,
        name: str,
        file: Path | None = None,
        *,
        held_out: bool = False,
        encoding: str | None = None,
        notify: Notify | None = None,
        **reading: Unpack[Reading],
    ) -> Sequence[Case]:
        """Give the cases in `file`, else the machine's own, with their hidden tests."""
        file = file or self.case_file(name, held_out=held_out)
        if file is None:
            missing = self.machines / name / ("holdout.json" if held_out else "cases.json")
            raise NotFound(f"{name} has no {'held-out ' * held_out}cases. Write {missing}, or give --cases FILE.")
        cases = read_cases(file, encoding=encoding, notify=notify, **self.with_own_template(name, reading))
        folders = [*(self.machines / owner for owner in lineage(name)), file.resolve().parent]
        for folder in dict.fromkeys(folders):
            if (folder / HIDDEN_FILE).is_file():
                cases = attach_hidden(cases, folder / HIDDEN_FILE)
        return cases


def read_keys(workspace: Workspace) -> Keys:
    """The environment comes first. An address is taken only with its key, so the file cannot redirect another's."""
    path = workspace.root / ".env"
    found = _values_in(path)
    EVER_HELD.update(found.items())  # a key that the environment overrides is still a secret
    taken = {name: value for name, value in found.items() if not exported(name)}
    for provider in PROVIDERS.usable.values() if taken else ():
        key, url = provider.key_variable or "", provider.url_variable or ""
        garbled = [name for name in (key, url) if name in taken and not _is_plain(taken[name])]
        if garbled and key in taken:
            _log.warning("%s: %s holds a character that no key or address has. Paste it again.", path, garbled[0])
            del taken[key]
        if key not in taken:
            taken.pop(url, None)
    return Keys(taken, workspace.root.resolve())


def _values_in(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values

    try:
        found = dotenv_values(stream=io.StringIO(read_text(path)))
    except (MachineError, OSError) as error:  # the file may be some other program's
        _log.warning("No keys were read from %s: %s", path, describe(error))
        return {}
    return {name: value.strip() for name, value in found.items() if value and value.strip()}


def _is_plain(value: str) -> bool:
    return value.isascii() and value.isprintable()
