"""This fetches a model's files from the Hugging Face hub, and converts Llama safetensors to an 8-bit GGUF file."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub import HfApi, errors
from numpy.typing import NDArray

from machine_core.records.errors import MachineError, NotFound, Unavailable, describe
from machine_core.records.text import excerpt

Q8_0 = gguf.GGMLQuantizationType.Q8_0
Q8_0_BLOCK, _ = gguf.GGML_QUANT_SIZES[Q8_0]

# llama.cpp knows each way of splitting text by a name, and a wrong one degrades the model in silence.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}

# Best first: the usual balance of size and quality, then its neighbours.
QUANTISATIONS = ("Q4_K_M", "Q5_K_M", "Q4_K_S", "Q4_0", "Q6_K", "Q8_0", "F16", "BF16")

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)", re.IGNORECASE)


class Llama:
    """This model can be converted faithfully, as the JSON files in its folder describe it."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._folder = folder
        with self._explained():
            self._config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
            if (architecture := self._config.get("model_type")) != "llama":
                raise self._refusal(f"its architecture is {architecture}, not llama")

            self._rope = self._config.get("rope_scaling") or self._config.get("rope_parameters") or {}
            if self._rope.get("rope_type", self._rope.get("type", "default")) != "default":
                raise self._refusal("it scales its rotary embeddings")

            self._tokenizer: dict[str, Any] = json.loads((folder / "tokenizer.json").read_bytes())
            splitter = self._tokenizer.get("pre_tokenizer") or {}
            self._splitting = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
            if self._tokenizer["model"]["type"] != "BPE" or self._splitting not in _PRE_TOKENIZERS:
                raise self._refusal("its tokenizer is not of the GPT-2 or SmolLM kind")

            self._heads: int = self._config["num_attention_heads"]
            self._key_heads: int = self._config.get("num_key_value_heads", self._heads)

    def convert(self, tensor_files: list[Path], target: Path) -> None:
        with self._explained(), closing(gguf.GGUFWriter(target, "llama")) as writer:
            self._add_shape(writer)
            self._add_vocabulary(writer)
            for path in tensor_files:
                self._add_tensors(writer, path)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()

    def _add_shape(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        writer.add_name(self._name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._key_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base(self._rope.get("rope_theta") or config.get("rope_theta", 10_000))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        size = self._config["vocab_size"]
        tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(size)]
        for text, number in self._tokenizer["model"]["vocab"].items():
            tokens[number] = (text, gguf.TokenType.NORMAL)
        for added in self._tokenizer.get("added_tokens", []):
            kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            tokens[added["id"]] = (added["content"], kind)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_PRE_TOKENIZERS[self._splitting])
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        gguf.SpecialVocab(self._folder, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)

    def _add_tensors(self, writer: gguf.GGUFWriter, path: Path) -> None:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        for source, tensor in SafetensorsLocal(path).tensors.items():
            if source.endswith(".inv_freq"):  # Old checkpoints store this, and llama.cpp computes it.
                continue
            name = names.get_name(source, try_suffixes=(".weight", ".bias"))
            if name is None or tensor.dtype not in ("BF16", "F16", "F32"):
                raise self._refusal(f"it has an unexpected tensor, {source} ({tensor.dtype})")
            values = _as_float32(tensor)
            if ".attn_q." in name:
                values = _interleaved(values, self._heads)
            elif ".attn_k." in name:
                values = _interleaved(values, self._key_heads)
            if values.ndim == 2 and values.shape[1] % Q8_0_BLOCK == 0:
                writer.add_tensor(name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
            else:
                writer.add_tensor(name, values)

    def _refusal(self, reason: str) -> MachineError:
        return MachineError(
            f"Cannot convert {self._name}: {excerpt(reason, 200)}. Name a repository that holds it as GGUF files; "
            "such names usually end in -GGUF."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self._refusal(f"it has no {Path(error.filename).name}") from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._refusal(f"its files are malformed ({describe(error)})") from error


def _as_float32(tensor: LocalTensor) -> NDArray[np.float32]:
    raw = np.asarray(tensor.mmap_bytes())
    if tensor.dtype == "BF16":  # numpy has no bfloat16, which is the top half of a float32.
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    return raw.view("<f2" if tensor.dtype == "F16" else "<f4").astype(np.float32).reshape(tensor.shape)


def _interleaved(projection: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates each head's first half against its second, and llama.cpp rotates neighbouring pairs."""
    return projection.reshape(heads, 2, -1, *projection.shape[1:]).swapaxes(1, 2).reshape(projection.shape)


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
    """Give the parts of one model among a repository's files; none if it has no GGUF and none was asked for."""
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
