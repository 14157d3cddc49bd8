"""A sample is read once and stored whole, so that it is the same on every worker."""

import base64
import hashlib
import io
import json
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._eval.task.sandbox import resolve_sample_files
from inspect_ai.dataset import Sample

from . import Refusal
from .loading import LoadedTask

_ROOT = "{{task root}}"


async def write_samples(loaded: LoadedTask, file: Path, limit: int | None) -> None:
    """Write each as a case, on a line of its own."""
    dataset = loaded.task.dataset
    with file.open("w", encoding="utf-8") as lines:
        for number, sample in enumerate(list(dataset)[:limit], 1):
            for message in _messages(sample):
                message.id = None  # It is random, and would make each reading another set of cases.
            if sample.id is None:  # Cases are paired by their ids, and a place in a shuffled order names none.
                sample.id = _digest(sample, loaded) if dataset.shuffled else number
            sample = await materialize_sample_input(sample, capture_task_input_media([sample]))
            if sample.files:
                sample.files = {path: _held(one, loaded) for path, one in resolve_sample_files(sample.files).items()}
            sample.setup = sample.setup and _held(sample.setup, loaded)
            lines.write(json.dumps(_as_case(sample, loaded)) + "\n")


def read_sample(body: str, loaded: LoadedTask) -> Any:
    if body.startswith("{"):
        return Sample.model_validate_json(body.replace(_ROOT, _in_json(loaded.root)))
    return _Unpickler(io.BytesIO(base64.b64decode(body)), loaded).load()


def _as_case(sample: Any, loaded: LoadedTask) -> dict[str, Any]:
    said = [message.text for message in _messages(sample) if message.role == "user"]
    text = sample.input if isinstance(sample.input, str) else said[-1] if said else ""
    columns = {name: one for name, one in (sample.metadata or {}).items() if isinstance(one, str | int | bool)}
    return {
        "id": str(sample.id),
        "input": text,
        "expected": sample.target,
        "metadata": {name: one for name, one in columns.items() if len(str(one)) <= 200},
        "inspect": {"body": _body(sample, loaded), "packages": loaded.packages},
    }


def _body(sample: Any, loaded: LoadedTask) -> str:
    """JSON would turn a task's own objects into dictionaries, and its tuples into lists."""
    with suppress(ValueError, TypeError):
        text: str = sample.model_dump_json(exclude_none=True, warnings=False)
        copy = Sample.model_validate_json(text)
        if repr(copy.metadata) == repr(sample.metadata) and copy.sandbox == sample.sandbox:
            return text.replace(_in_json(loaded.root), _ROOT)
    try:
        _Pickler(pickled := io.BytesIO(), loaded).dump(sample)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise Refusal(f"Sample {sample.id} cannot be stored ({error}). Keep plain data in its metadata.") from None
    return base64.b64encode(pickled.getvalue()).decode()


class _Pickler(pickle.Pickler):
    """A task's file is no module that could be imported, and lies in another folder on each worker."""

    def __init__(self, file: io.BytesIO, loaded: LoadedTask) -> None:
        super().__init__(file)
        self._loaded = loaded

    def persistent_id(self, one: object) -> tuple[str, str] | None:
        if isinstance(one, type) and self._loaded.names.get(one.__name__) is one:
            return "class", one.__name__
        if isinstance(one, str | Path) and (root := str(self._loaded.root)) in str(one):
            return "path" if isinstance(one, Path) else "text", str(one).replace(root, _ROOT)
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, loaded: LoadedTask) -> None:
        super().__init__(file)
        self._loaded = loaded

    def persistent_load(self, named: tuple[str, str]) -> object:
        kind, text = named[0], named[1].replace(_ROOT, str(self._loaded.root))
        return self._loaded.names[text] if kind == "class" else Path(text) if kind == "path" else text


def _held(contents: str, loaded: LoadedTask) -> str:
    """Inspect takes a path that it cannot find for the file's text, so a file that a worker may lack goes along."""
    if not os.path.isfile(path := contents.removeprefix("file://")):  # noqa: PTH113 (any text may stand here)
        return contents
    if (file := Path(path).resolve()).is_relative_to(loaded.root.resolve()):
        return str(Path(path).absolute())
    return f"data:application/octet-stream;base64,{base64.b64encode(file.read_bytes()).decode()}"


def _digest(sample: Any, loaded: LoadedTask) -> str:
    return hashlib.sha256(_body(sample, loaded).encode()).hexdigest()[:12]


def _messages(sample: Any) -> list[Any]:
    return [] if isinstance(sample.input, str) else sample.input


def _in_json(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)[1:-1]
