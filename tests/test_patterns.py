"""Python before 3.11.5, as on Debian 12, loses its place in a possessive repeat of a group that is not atomic."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def possessive_groups(line):
    opened = []
    for bracket in re.finditer(r"\(|\)([*+?]\+)?", line):
        if bracket[0] == "(":
            opened.append(bracket.start())
        elif opened:
            group = line[opened.pop() : bracket.end()]
            yield from [group] if bracket[1] else []


def test_every_possessive_group_is_atomic():
    sources = [path for top in ("machine_core", "workers", "api", "machines") for path in (ROOT / top).rglob("*.py")]
    groups = [group for path in sources for line in path.read_text().splitlines() for group in possessive_groups(line)]
    assert groups
    assert [group for group in groups if not group.startswith("(?>")] == []
