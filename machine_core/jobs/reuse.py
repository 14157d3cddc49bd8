"""One suite may take another's runs only if nothing differs that could change a run. These rules say what could."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from machine_core.definition.snapshot import MACHINE_FILE, Snapshot
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.case import Case
from machine_core.records.inspect_sample import DEFAULT_JUDGE
from machine_core.records.text import excerpt

_NO_PART_OF_A_RUN = {"price", "tier"}
_ROUTE_PARTS = {
    "the model": ("provider", "model"),
    "the model's address": ("base_url", "entry"),
    "the effort": ("effort",),
    "the temperature": ("temperature",),
    "the harness": ("program",),
    "--python": ("python",),
    "a mapped model": ("mapped",),
}
_TASK_JUDGE = "the task's judge"

# --grader and --inspect write a machine around their first model, which its route already tells.
_MADE_FOR_A_JOB = re.compile(rf"(adhoc|inspect-[\w-]+)/{MACHINE_FILE}")
_MODEL_LINE = re.compile(rb"^    model=('[^']*'|model_from\(__file__, \"[^\"]*\"\)),$", re.MULTILINE)
# Without one of these words, a machine's code has no way to its own folder.
_FINDS_ITS_FOLDER = re.compile(
    rb"(?<!instructions_from\()(?<!model_from\()__file__|__path__|__spec__|__loader__|importlib|pkgutil|\binspect\b"
)


@dataclass(frozen=True)
class RoutedSuite:
    spec: SuiteSpec
    routing: Routing

    @cached_property
    def setup(self) -> dict[str, object]:
        """Give all that makes its runs, apart from its files and its cases. Each part is named as a reason names it."""
        machine, (route, *others) = self.spec.machine, self.spec.speaker_routes(self.routing)
        own = _described(route)
        judge = own["mapped"].pop(DEFAULT_JUDGE, None)
        parts = {name: [own.pop(field, None) for field in fields] for name, fields in _ROUTE_PARTS.items()}
        return {
            **parts,
            "the model's route": own,
            _TASK_JUDGE: judge,
            "the counterpart's model": [*map(_described, others)],
            "the prompt": machine.instructions,
            "the agent": machine.agent,
            **{f"the version of {name}": version for name, version in self.spec.packages.items()},
            "the machine's definition": machine.model_dump(exclude={"snapshot", "model", "instructions", "agent"}),
        }

    @cached_property
    def judges(self) -> list[dict[str, Any]]:
        return [*map(_described, self.spec.judge_routes(self.routing))]


def _described(route: Route) -> dict[str, Any]:
    mapped = {name: _described(one) for name, one in route.mapped.items()}
    return route.model_dump(exclude=_NO_PART_OF_A_RUN) | {"mapped": mapped}


def differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]


def differs(part: str) -> str:
    return f"{part} differs"


def obstacles(
    new: RoutedSuite, old: RoutedSuite, snapshot: Callable[[str], Snapshot], called_its_judge: Callable[[], bool]
) -> list[str]:
    """Say why `new` can take no run of `old`. The files are read only if nothing else differs.

    An Inspect task's judge works inside the run. Every task is given one, which matters only if it was called.
    """
    if new.spec.machine.agent and new.spec.machine.agent.kind == "endpoint":
        return ["an endpoint may have been deployed again"]
    parts = [part for part in differing(new.setup, old.setup) if part != _TASK_JUDGE or called_its_judge()]
    if not parts and new.spec.machine.snapshot != old.spec.machine.snapshot:
        case_files = [file for one in (new, old) if (file := one.spec.location.file)]
        codes = (_code(snapshot(one.spec.machine.snapshot), one.spec, case_files) for one in (new, old))
        parts = [f"the file {excerpt(path)}" for path in sorted(differing(*codes))[:1]]
    is_split_alike = new.spec.cases.held_out == old.spec.cases.held_out
    return [*map(differs, parts), *([] if is_split_alike else ["only one of the two jobs holds its cases out"])]


def _code(snapshot: Snapshot, spec: SuiteSpec, case_files: Iterable[str]) -> dict[str, bytes]:
    """A file of cases in the machine's folder is no part of its code, unless that code could read it."""
    sources = (source for path, source in snapshot.files.items() if path.endswith(".py"))
    may_read = spec.machine.agent or any(map(_FINDS_ITS_FOLDER.search, sources))
    left_out = () if may_read else tuple(f"{file}/" for file in case_files)
    return {
        path: _MODEL_LINE.sub(b"", content) if _MADE_FOR_A_JOB.fullmatch(path) else content
        for path, content in snapshot.files.items()
        if path.endswith(".py") or not f"machines/{path}/".startswith(left_out)
    }


class KnownCase(NamedTuple):
    position: int
    id: str
    content: bytes

    @classmethod
    def of(cls, position: int, case: Case) -> "KnownCase":
        """An id may be only a row's number, and reaches no agent. But SWE-bench finds an instance's tests by it."""
        body = case.model_dump_json(exclude=None if case.swe_bench else {"id"}, exclude_defaults=True)
        return cls(position, case.id, hashlib.sha256(body.encode()).digest())


def pair_cases(new: Iterable[KnownCase], old: Iterable[KnownCase]) -> dict[int, int]:
    """Give each new position an old one with the same content, and no two the same. Twins keep their ids if they can.

    An old position comes once more for each correction of its case.
    """
    by_id, by_content = dict[tuple[str, bytes], int](), defaultdict[bytes, deque[int]](deque)
    for case in old:
        by_id[case.id, case.content] = case.position
        by_content[case.content].append(case.position)
    pairs, moved = dict[int, int](), list[KnownCase]()
    for case in new:
        if (position := by_id.get((case.id, case.content))) is None:
            moved.append(case)
        else:
            pairs[case.position] = position
    taken = set(pairs.values())
    for case in moved:
        twins = by_content[case.content]
        while twins and twins[0] in taken:
            twins.popleft()
        if twins:
            pairs[case.position] = twins[0]
            taken.add(twins[0])
    return pairs
