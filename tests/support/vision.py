"""A real vision model under llama.cpp's server, and pictures to show it."""

import json
import shutil
import struct
import zlib
from contextlib import closing

import gguf
import xllamacpp
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from machine_core.models.providers.local.hub import Llama, _as_float32, _interleaved
from machine_core.models.providers.local.shared import cache_folder

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def png(colour, size=64):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = zlib.compress((b"\0" + bytes(colour) * size) * size)
    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def serve():
    """It serves for as long as it is held."""
    folder = cache_folder() / "models" / "test-vision"
    if not (folder / "eyes.gguf").exists():
        _convert(folder)
    settings = xllamacpp.CommonParams()
    settings.model.path, settings.mmproj.path = str(folder / "text.gguf"), str(folder / "eyes.gguf")
    settings.hostnames, settings.port, settings.n_parallel, settings.n_ctx = ["127.0.0.1"], 0, 1, 2048
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = 1
    settings.warmup = False
    return xllamacpp.Server(settings)


def _convert(folder):
    shutil.rmtree(folder, ignore_errors=True)
    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"], local_dir=folder)
    config, weights = json.loads((folder / "config.json").read_text()), folder / "model.safetensors"
    (folder / "config.json").write_text(json.dumps(config["text_config"]))
    _TextModel(MODEL, folder).convert([weights], folder / "text.gguf")
    _write_encoder(config, weights, folder / "eyes.partial")
    (folder / "eyes.partial").replace(folder / "eyes.gguf")
    weights.unlink()


def _tensors(path, architecture):
    """Those that are part of this architecture, by llama.cpp's names."""
    names = gguf.get_tensor_name_map(architecture, 64)
    for source, tensor in SafetensorsLocal(path).tensors.items():
        if name := names.get_name(source.replace("text_model.", ""), try_suffixes=(".weight", ".bias")):
            yield name, _as_float32(tensor)


class _TextModel(Llama):
    def _add_tensors(self, writer, path):
        for name, values in _tensors(path, gguf.MODEL_ARCH.LLAMA):
            heads = self._heads if ".attn_q." in name else self._key_heads if ".attn_k." in name else None
            writer.add_tensor(name, _interleaved(values, heads) if heads else values)


def _write_encoder(config, weights, target):
    vision = config["vision_config"]
    with closing(gguf.GGUFWriter(target, "clip")) as writer:
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type("idefics3")
        writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
        writer.add_vision_projector_scale_factor(config["scale_factor"])
        writer.add_vision_image_size(vision["image_size"])
        writer.add_vision_preproc_image_size(vision["image_size"])  # one tile
        writer.add_vision_patch_size(vision["patch_size"])
        writer.add_vision_embedding_length(vision["hidden_size"])
        writer.add_vision_feed_forward_length(vision["intermediate_size"])
        writer.add_vision_block_count(vision["num_hidden_layers"])
        writer.add_vision_head_count(vision["num_attention_heads"])
        writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
        writer.add_vision_image_mean([0.5] * 3)
        writer.add_vision_image_std([0.5] * 3)
        writer.add_vision_use_gelu(True)
        for name, values in _tensors(weights, gguf.MODEL_ARCH.MMPROJ):
            writer.add_tensor(name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
