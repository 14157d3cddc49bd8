"""This guest loads an Inspect task. It then writes the task's samples to a file, or runs those that it is sent.

Inspect has no public way to do some of this, so these modules may need a change for a later version than `TESTED`.
"""

import asyncio
import os
import re
import sys
import traceback
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ..host import HostLink, described

OLDEST, TESTED = (0, 3, 298), "0.3.299"


class Refusal(Exception):
    """Its message names what cannot be run, and the remedy."""


def main(host: HostLink) -> None:
    # A reply that Inspect had cached would be neither this model's nor in the ledger.
    os.environ |= {"INSPECT_DISPLAY": "none", "INSPECT_CACHE_DIR": str(Path(host.setup["folder"], ".cache"))}
    try:
        _require_inspect()
        from .loading import LoadedTask

        task = LoadedTask(host.setup)
        if "limit" in host.setup:
            from .samples import write_samples

            asyncio.run(write_samples(task, Path(host.setup["folder"], "samples.jsonl"), host.setup["limit"]))
            host.report(**task.description())
        else:
            from .serving import serve

            serve(host, task)
    except Refusal as refusal:
        host.report(refusal=str(refusal))
    except (Exception, SystemExit) as error:
        host.report(refusal=f"{described(error)}{_remedy(error)}")


def _require_inspect() -> None:
    remedy = "Install our extra `inspect`, or name with --python an interpreter that has inspect-ai and openai."
    try:
        found = version("inspect-ai")
        version("openai")
    except PackageNotFoundError as missing:
        raise Refusal(f"{sys.executable} has no {missing.name}. {remedy}") from None
    if tuple(map(int, re.findall(r"\d+", found)[:3])) < OLDEST:
        raise Refusal(f"{sys.executable} has inspect-ai {found}, which is too old. Install {TESTED}.")


def _remedy(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    file = Path(frame.filename)
    if file.parent == Path(__file__).parent:
        return f". This version of Inspect may not fit. Install inspect-ai=={TESTED}."
    if isinstance(error, ModuleNotFoundError):
        return f". Install it for {sys.executable}."
    return f" (in {file.name}, line {frame.lineno})" if "inspect_ai" not in file.parts else ""
