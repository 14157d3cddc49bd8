"""The local provider, on a tiny random Llama that a loopback stand-in for the hub hands out."""

import hashlib
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import psutil
import pytest
from gguf.vocab import bytes_to_unicode
from huggingface_hub import constants

from machine_core.models.providers.local import DEFAULT_MODEL, SLOTS, prepare, slot, slots
from machine_core.models.providers.local.hub import choose_gguf
from machine_core.records.errors import MachineError, NotFound, Unavailable
from tests.support.waiting import until

WIDTH, HEADS, KEY_HEADS, HEAD = 64, 4, 2, 16
TOKENS = [*bytes_to_unicode().values(), "ab", "<|im_end|>"]
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": 80,  # No multiple of Q8_0's block, so one tensor must stay unquantised.
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "vocab_size": len(TOKENS),
    "eos_token_id": len(TOKENS) - 1,
}
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(TOKENS[:-1])}, "merges": ["a b"]},
    "pre_tokenizer": {"type": "ByteLevel"},
    "added_tokens": [{"id": len(TOKENS) - 1, "content": TOKENS[-1], "special": True}],
}
SHAPES = {
    "embed_tokens": (len(TOKENS), WIDTH),
    "norm": (WIDTH,),
    "layers.0.input_layernorm": (WIDTH,),
    "layers.0.post_attention_layernorm": (WIDTH,),
    "layers.0.self_attn.q_proj": (WIDTH, WIDTH),
    "layers.0.self_attn.k_proj": (KEY_HEADS * HEAD, WIDTH),
    "layers.0.self_attn.v_proj": (KEY_HEADS * HEAD, WIDTH),
    "layers.0.self_attn.o_proj": (WIDTH, WIDTH),
    "layers.0.mlp.gate_proj": (80, WIDTH),
    "layers.0.mlp.up_proj": (80, WIDTH),
    "layers.0.mlp.down_proj": (WIDTH, 80),
}
RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.normal(len(shape) == 1, 0.15, shape).astype(np.float32) for name, shape in SHAPES.items()}
LETTERS_ONLY = "root ::= [a-z]+"  # Random bytes would not be text.


def bfloat16_safetensors():
    header, data = {}, b""
    for name, values in WEIGHTS.items():
        raw = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(raw)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        data += raw
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def llama_files(config=None, tokenizer=None):
    return {
        "config.json": json.dumps(CONFIG | (config or {})).encode(),
        "tokenizer.json": json.dumps(TOKENIZER | (tokenizer or {})).encode(),
        "tokenizer_config.json": b'{"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}',
        "model.safetensors": bfloat16_safetensors(),
    }


def next_token_logprobs(tokens):
    """Llama's forward pass, in the layout that safetensors files use."""
    weight = {name.split(".")[-1]: values for name, values in WEIGHTS.items()}

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight[name]

    def heads(x, name):
        split = (x @ weight[name].T).reshape(len(tokens), -1, HEAD)
        return split.repeat(HEADS // split.shape[1], axis=1)

    def rotated(x):
        angle = np.arange(len(tokens))[:, None, None] / CONFIG["rope_theta"] ** (np.arange(0, HEAD, 2) / HEAD)
        a, b = np.split(x, 2, axis=-1)
        return np.concatenate([a * np.cos(angle) - b * np.sin(angle), b * np.cos(angle) + a * np.sin(angle)], -1)

    x = weight["embed_tokens"][tokens]
    h = norm(x, "input_layernorm")
    attention = np.exp(np.einsum("hd,thd->th", rotated(heads(h, "q_proj"))[-1], rotated(heads(h, "k_proj"))) / 4)
    x = x[-1] + np.einsum("th,thd->hd", attention / attention.sum(0), heads(h, "v_proj")).ravel() @ weight["o_proj"].T
    h = norm(x, "post_attention_layernorm")
    gate = h @ weight["gate_proj"].T
    x = x + (gate / (1 + np.exp(-gate)) * (h @ weight["up_proj"].T)) @ weight["down_proj"].T
    logits = norm(x, "norm") @ weight["embed_tokens"].T
    return logits - np.log(np.exp(logits).sum())


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        path = self.path.partition("?")[0].removeprefix("/api/models")
        repository, _, file = path[1:].partition("/resolve/main/")
        files = self.server.repositories.get(repository)
        if files is None:
            return self.reply(404, b"{}", {"X-Error-Code": "GatedRepo" if "gated" in path else "RepoNotFound"})
        if not file:
            listing = {"id": repository, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(listing).encode(), {})
        body = files[file]
        if body is None:
            return self.reply(403, b"{}", {})
        return self.reply(200, body, {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "a" * 40})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def move_hub(monkeypatch, port):
    """The hub's client reads its variables once, at import."""
    url = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("MACHINE_CACHE_DIR", str(folder))
    yield folder
    for process in servers(folder):
        end(process)


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests, server.repositories = [], {"test/tiny": llama_files()}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        move_hub(monkeypatch, server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def tiny(hub):
    prepare("test/tiny")
    return "test/tiny"


def servers(cache):
    """The live server processes that were started from this cache folder."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(word.startswith(str(cache / "servers")) for word in process.info["cmdline"] or [])
    ]


def end(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
        until(lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)


def chat(url, text="Hello", **settings):
    request = {"messages": [{"role": "user", "content": text}], "max_tokens": 12, **settings}
    return httpx.post(f"{url}/chat/completions", json=request, timeout=150)


class GaveUp(Exception):
    pass


def give_up(seconds):
    raise GaveUp


def test_the_converted_model_computes_what_the_original_does(tiny):
    tokens = [5, 80, 33, 41, 7, 60, 19, 72]
    with slot(tiny, time.sleep) as url:
        request = {"prompt": tokens, "n_predict": 1, "n_probs": 20, "grammar": LETTERS_ONLY}
        reply = httpx.post(url.replace("/v1", "/completion"), json=request).json()
    served = {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}
    assert len(served) == 20
    assert list(served.values()) == pytest.approx(next_token_logprobs(tokens)[list(served)], abs=0.1)


def test_callers_at_once_download_once_and_later_ones_need_no_network(hub, cache):
    with ThreadPoolExecutor(6) as pool:
        (path,) = set(pool.map(prepare, ["test/tiny"] * 6))
    assert hub.requests.count("GET /test/tiny/resolve/main/model.safetensors") == 1
    assert [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"] == [path]
    hub.requests.clear()
    assert prepare("test/tiny") == prepare(str(path)) == path
    assert hub.requests == []


def test_a_download_that_broke_off_is_finished_by_the_next_try(hub):
    first, second = "q/m-Q4_0-00001-of-00002.gguf", "q/m-Q4_0-00002-of-00002.gguf"
    files = hub.repositories["test/split"] = {first: b"GGUF 1", second: None, "m-Q8_0.gguf": b"GGUF 8"}
    with pytest.raises(Unavailable, match="try again"):
        prepare("test/split")
    files[second] = b"GGUF 2"
    path = prepare("test/split")
    assert path.read_bytes() == b"GGUF 1"
    assert sorted(part.read_bytes() for part in path.parent.iterdir()) == [b"GGUF 1", b"GGUF 2"]
    assert prepare("test/split:q8_0").read_bytes() == b"GGUF 8"


@pytest.mark.parametrize(
    ("names", "choice", "chosen"),
    [
        (["m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"], None, "m-Q4_K_M.gguf"),
        (["m.bf16.gguf", "m.f16.gguf"], None, "m.f16.gguf"),
        (["mmproj-Q8_0.gguf", "m.imatrix.gguf", "odd.gguf", "README.md"], None, "odd.gguf"),
        (["m-IQ4_0.gguf", "m-long-Q4_0.gguf"], "q4_0", "m-long-Q4_0.gguf"),
        (["m-Q6_K_L.gguf", "m-Q6_K.gguf"], "Q6_K", "m-Q6_K.gguf"),
        (["a.gguf", "b.gguf"], "b.gguf", "b.gguf"),
    ],
)
def test_choosing_a_file(names, choice, chosen):
    assert choose_gguf("test/m", names, choice) == [chosen]


@pytest.mark.parametrize("choice", [None, "Q2_K"])
def test_an_unclear_choice_lists_the_files(choice):
    with pytest.raises(NotFound, match=r"test/m:FILE: a\.gguf, b\.gguf"):
        choose_gguf("test/m", ["a.gguf", "b.gguf"], choice)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (llama_files({"model_type": "bert"}), "architecture is bert.*GGUF"),
        (llama_files({"rope_scaling": {"rope_type": "llama3"}}), "rotary"),
        (llama_files(tokenizer={"pre_tokenizer": None}), "tokenizer"),
        (llama_files() | {"config.json": b"[1"}, "malformed"),
        ({"model.safetensors": b""}, "no config.json"),
        ({"pytorch_model.bin": b""}, "neither GGUF nor safetensors"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_its_weights_are_downloaded(hub, files, message):
    hub.repositories["test/odd"] = files
    with pytest.raises(MachineError, match=message):
        prepare("test/odd")
    assert not any("safetensors" in request for request in hub.requests)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("test/unknown", "has no test/unknown"),
        ("test/gated", "Accept its terms"),
        ("test/tiny:Q4_0", "without the part after the colon"),
        ("models/missing.gguf", "neither a file nor"),
        ("../up", "neither a file nor"),
        ("", "neither a file nor"),
        ("nul\0", "neither a file nor"),
        (__file__, "not a GGUF file"),
    ],
    ids=range(8),
)
def test_a_wrong_name_is_explained(hub, model, message):
    with pytest.raises(MachineError, match=message):
        prepare(model)


def test_no_network_is_explained(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        move_hub(monkeypatch, closed.getsockname()[1])
        with pytest.raises(Unavailable, match="network"):
            prepare("test/tiny")


def test_a_cache_that_cannot_be_written_is_explained(hub, cache):
    cache.touch()
    with pytest.raises(MachineError, match="MACHINE_CACHE_DIR"):
        prepare("test/tiny")


def test_without_the_extra_it_imports_and_says_what_to_install():
    script = """
import sys
sys.modules.update(dict.fromkeys(["gguf", "huggingface_hub", "numpy", "xllamacpp"]))
from machine_core.models.providers.local import prepare
prepare("test/tiny")
"""
    last_line = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "MachineError" in last_line
    assert "pip install '.[local]'" in last_line


def test_hundreds_of_threads_share_one_server_and_its_slots(tiny, cache):
    inside, crowds = [], []

    def call(_):
        with slot(tiny, time.sleep) as url:
            inside.append(url)
            crowds.append(len(inside))
            until(lambda: len(crowds) >= SLOTS)
            time.sleep(0.002)
            return inside.pop()

    with ThreadPoolExecutor(200) as pool:
        (url,) = set(pool.map(call, range(200)))
    assert url.startswith("http://127.0.0.1:")
    assert max(crowds) == SLOTS
    assert len(servers(cache)) == 1


def test_slots_are_shared_between_processes_and_freed_by_a_kill(tiny):
    script = """
import time
from machine_core.models.providers.local import slot
with slot("test/tiny", time.sleep) as url:
    input(url + "\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as other, ExitStack() as held:
        url = other.stdout.readline().strip()
        assert {held.enter_context(slot(tiny, give_up)) for _ in range(SLOTS - 1)} == {url}
        for _ in range(SLOTS + 1):  # Those who gave up must not block the line.
            with pytest.raises(GaveUp):
                held.enter_context(slot(tiny, give_up))
        other.kill()
        other.wait()
        assert held.enter_context(slot(tiny, give_up)) == url
        assert chat(url, grammar=LETTERS_ONLY).status_code == 200


def test_a_dead_server_is_replaced_and_never_sees_a_key(tiny, cache, monkeypatch):
    monkeypatch.setenv("TINKER_API_KEY", "tml-secret")
    with slot(tiny, time.sleep):
        (first,) = servers(cache)
        assert "PATH" in first.environ()
        assert "tml-secret" not in first.environ().values()
    end(first)
    with slot(tiny, time.sleep) as url:
        assert chat(url, grammar=LETTERS_ONLY).status_code == 200


def test_the_server_leaves_when_unused_but_not_during_a_call(tiny, cache, monkeypatch):
    monkeypatch.setattr(slots, "IDLE_SECONDS", 0.1)
    for _ in range(2):
        with slot(tiny, time.sleep) as url:
            time.sleep(0.4)
            assert chat(url, grammar=LETTERS_ONLY).status_code == 200
        until(lambda: not servers(cache))


def test_deleting_the_cache_ends_the_server(tiny, cache, monkeypatch):
    monkeypatch.setattr(slots, "IDLE_SECONDS", 1)
    with slot(tiny, time.sleep):
        assert servers(cache)
        shutil.rmtree(cache)
    until(lambda: not servers(cache))


def test_a_failed_start_shows_every_caller_the_log(tiny, tmp_path):
    cut_short = tmp_path / "cut short.gguf"
    cut_short.write_bytes(prepare(tiny).read_bytes()[:-1000])

    def call(_):
        with (
            pytest.raises(MachineError, match=r"(?s)could not serve.*failed to load"),
            slot(str(cut_short), time.sleep),
        ):
            pass

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, range(3)))


def test_trials_differ_and_the_context_bounds_a_request(tiny):
    with slot(tiny, time.sleep) as url:
        replies = [chat(url, grammar="root ::= [a-z]{12}").json() for _ in range(4)]
        endless = chat(url, "x" * 450, max_tokens=8192, ignore_eos=True, grammar=LETTERS_ONLY).json()
        too_long = chat(url, "x" * 9000)
    assert len({reply["choices"][0]["message"]["content"] for reply in replies}) == 4
    assert endless["choices"][0]["finish_reason"] == "length"
    assert endless["usage"]["total_tokens"] == CONFIG["max_position_embeddings"]
    assert too_long.json()["error"]["type"] == "exceed_context_size_error"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_default_model_answers():
    with slot(DEFAULT_MODEL, time.sleep) as url:
        reply = chat(url, "What is the capital of France?", temperature=0, max_tokens=8192).json()
    assert "Paris" in reply["choices"][0]["message"]["content"]
