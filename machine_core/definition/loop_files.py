"""A machine's own agent loop: loop.py, and the helper modules loop_NAME.py beside it.

A model may have written them, so they are held as text and never put where the machine's other code could import them.
"""

import re
from pathlib import PurePosixPath

from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, lineage
from machine_core.records.errors import DefinitionError
from machine_core.records.limits import MIB

LOOP_FILE = "loop.py"
MAX_LOOP_BYTES = MIB // 4
MAX_LOOP_FILES = 20

_NAME = re.compile(r"loop(_[a-z0-9_]{1,40})?(?<!_test)\.py")  # pytest would collect, and so run, a loop_x_test.py


def is_loop_file(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def loop_of(snapshot: Snapshot, machine: str) -> dict[str, str]:
    """Its own files, else those of its nearest ancestor that has a loop. Empty for the built-in loop."""
    owner = next((one for one in reversed(lineage(machine)) if f"{one}/{LOOP_FILE}" in snapshot.files), None)
    if owner is None:
        return {}
    named = {path.removeprefix(f"{owner}/"): data for path, data in snapshot.files.items()}
    own = {name: data for name, data in named.items() if is_loop_file(name)}
    if len(own) > MAX_LOOP_FILES or sum(map(len, own.values())) > MAX_LOOP_BYTES:
        raise DefinitionError(f"A loop holds at most {MAX_LOOP_FILES} files and {MAX_LOOP_BYTES // 1024} KiB.")
    try:
        return {name: data.decode() for name, data in own.items()}
    except UnicodeDecodeError:
        raise DefinitionError(f"The loop of {owner} is not UTF-8 text. Save it as that.") from None


def without_loops(snapshot: Snapshot) -> Snapshot:
    def is_of_a_loop(path: PurePosixPath) -> bool:
        return is_loop_file(path.name) and str(path.with_name(MACHINE_FILE)) in snapshot.files

    kept = {path: data for path, data in snapshot.files.items() if not is_of_a_loop(PurePosixPath(path))}
    return Snapshot(machine=snapshot.machine, files=kept)
