"""This leads from a model's name to a GGUF file on this host."""

import hashlib
import os
import re
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from machine_core.models.providers.local.shared import cache_folder
from machine_core.records.errors import MachineError, NotFound, install_extra
from machine_core.records.text import excerpt

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<choice>.+))?", re.ASCII)


def prepare(model: str) -> Path:
    """Give the GGUF file for a path, a hub repository or `repository:file-or-quantisation`, downloaded if need be."""
    _require_extra()
    name = _HUB_NAME.fullmatch(model)
    try:
        path = Path(os.path.expanduser(model))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        if path.is_file():
            return _checked(path.resolve())
        if not name or (model.lower().endswith(".gguf") and not name["choice"]):
            raise NotFound(
                f"'{excerpt(model, 200)}' is neither a file nor a hub repository. Give the path of a GGUF file, "
                f"or a name such as {DEFAULT_MODEL}."
            )
        return _cached(name["repository"], name["choice"])
    except OSError as error:
        raise MachineError(
            f"Cannot prepare {excerpt(model, 200)}: {error}. Check permissions and free space, or set "
            "MACHINE_CACHE_DIR to another folder."
        ) from error


@cache
def _require_extra() -> None:
    if sys.platform == "win32":
        raise MachineError("The local provider needs Linux or macOS. On Windows, run it under WSL.")
    if missing := [module for module in ("gguf", "huggingface_hub", "numpy", "xllamacpp") if not find_spec(module)]:
        raise MachineError(f"The local provider needs {', '.join(missing)}. {install_extra('local')}")


def _checked(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise MachineError(f"{path} is not a GGUF file. Give a GGUF file, or the name of a hub repository.")
    return path


def _cached(repository: str, choice: str | None) -> Path:
    digest = hashlib.sha256(os.fsencode(f"{repository}:{choice or ''}")).hexdigest()[:8]
    folder = cache_folder() / "models" / f"{repository.replace('/', '--')}-{digest}"
    return _weights_in(folder) or _download(repository, choice, folder)


def _weights_in(folder: Path) -> Path | None:
    """llama.cpp is given the first part of a split model, and finds the others."""
    return min(folder.glob("*.[gG][gG][uU][fF]"), default=None)


def _download(repository: str, choice: str | None, folder: Path) -> Path:
    from filelock import FileLock

    from machine_core.models.providers.local.hub import fetch_gguf

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if weights := _weights_in(folder):
            return weights
        # Finished files stay here after an interruption, for the next try.
        partial = Path(f"{folder}.partial")
        first, *others = fetch_gguf(repository, choice, partial)
        _checked(first)
        # The folder appears whole or not at all.
        whole = partial / ".whole"
        whole.mkdir(exist_ok=True)
        for part in (first, *others):
            part.replace(whole / part.name)
        shutil.rmtree(folder, ignore_errors=True)
        whole.replace(folder)
        shutil.rmtree(partial)
        return folder / first.name
