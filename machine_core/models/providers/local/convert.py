"""Converting Llama-architecture safetensors to an 8-bit GGUF file."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from machine_core.records.errors import MachineError, describe
from machine_core.records.text import excerpt

Q8_0 = gguf.GGMLQuantizationType.Q8_0
Q8_0_BLOCK, _ = gguf.GGML_QUANT_SIZES[Q8_0]

# llama.cpp knows each way of splitting text by a name, and a wrong one degrades the model in silence.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


class Llama:
    """A model that can be converted faithfully, as described by the JSON files in a folder."""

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
