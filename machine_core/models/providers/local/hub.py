"""Choosing and fetching a model's files from the Hugging Face hub."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, errors

from machine_core.models.providers.local.convert import Llama
from machine_core.records.errors import MachineError, NotFound, Unavailable, describe
from machine_core.records.text import excerpt

# Best first: the usual balance of size and quality, then its neighbours.
QUANTISATIONS = ("Q4_K_M", "Q5_K_M", "Q4_K_S", "Q4_0", "Q6_K", "Q8_0", "F16", "BF16")

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)", re.IGNORECASE)


def fetch_gguf(repository: str, choice: str | None, folder: Path) -> list[Path]:
    """Put the model into the folder as GGUF, and return its parts in order."""
    hub = HfApi()
    with _explained(repository):
        # Unlike list_repo_files, this does not retry for half a minute when there is no network.
        names = sorted(file.rfilename for file in hub.model_info(repository, timeout=30).siblings or [])

    def fetch(wanted: list[str]) -> list[Path]:
        with _explained(repository):
            return [Path(hub.hf_hub_download(repository, name, local_dir=folder)) for name in wanted]

    if parts := choose_gguf(repository, names, choice):
        print(f"Downloading {repository}, once.", file=sys.stderr)
        return fetch(parts)

    tensors = [name for name in names if fnmatch(name, "model*.safetensors") and "/" not in name]
    if not tensors:
        raise MachineError(f"{repository} holds neither GGUF nor safetensors weights. Name a repository of GGUF files.")
    fetch([name for name in _DESCRIPTIONS if name in names])
    llama = Llama(repository, folder)  # Refuses what it cannot convert, before the large download.
    print(f"Downloading {repository} and converting it to GGUF, once.", file=sys.stderr)
    converted = folder / f"{PurePosixPath(repository).name}-Q8_0.gguf"
    llama.convert(fetch(tensors), converted)
    return [converted]


def choose_gguf(repository: str, names: list[str], choice: str | None) -> list[str]:
    """The parts of one model among a repository's files; none if it has no GGUF and none was asked for."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        # Vision projectors and importance matrices are GGUF files too, but not models.
        if name.lower().endswith(".gguf") and not re.search("mmproj|imatrix[^/]{0,5}$", name, re.IGNORECASE):
            models.setdefault(_PART.sub("", name), []).append(name)
    if not choice and len(models) <= 1:
        return next(iter(models.values()), [])

    for wanted in [choice] if choice else QUANTISATIONS:
        ending = re.compile(rf"(^|[-_./]){re.escape(_PART.sub('', wanted))}(\.gguf)?$", re.IGNORECASE)
        if matches := list(filter(ending.search, models)):
            return models[min(matches, key=len)]
    if not models:
        raise NotFound(f"{repository} holds no GGUF files to choose from. Name it without the part after the colon.")
    raise NotFound(f"Choose one of the files in {repository}, as {repository}:FILE: {excerpt(', '.join(models), 2000)}")


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise MachineError(f"{repository} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NotFound(f"The hub has no {repository}. Check the name, or set HF_TOKEN if it is private.") from error
    except Exception as error:  # The hub's client lets through the errors of whichever transport it uses.
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            raise  # The disk's fault, not the network's.
        raise Unavailable(
            f"Cannot download {repository} ({excerpt(describe(error), 200)}). Check the name and the network and "
            "try again, or give the path of a GGUF file."
        ) from error
