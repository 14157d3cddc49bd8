"""A light Tinker server on loopback, for the real SDK to talk to. It keeps its own bill, and has no chat route.

Its model's "weights" are the number of steps taken. The loss falls with them, and `script` decides what they say.
"""

import itertools
import json
import threading
from array import array
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tinker.proto import tinker_public_pb2 as proto
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = "<|im_end|>"

# In Qwen3's manner: only the last reply keeps its thinking.
TEMPLATE = r"""
{%- for message in messages %}
    {%- if message.role == "tool" %}
        {{- "<|im_start|>user\n<tool_response>\n" + message.content + "\n</tool_response>" }}
    {%- else %}
        {{- "<|im_start|>" + message.role + "\n" }}
        {%- if message.role == "assistant" and loop.last %}
            {{- "<think>\n" + (message.reasoning_content or "") + "\n</think>\n\n" }}
        {%- endif %}
        {{- message.content }}
        {%- if message.role == "system" and tools %}{{ "\n\nTools: " + tools | tojson }}{% endif %}
        {%- for call in message.tool_calls or [] %}
            {{- ("\n" if message.content or not loop.first else "") + "<tool_call>\n" }}
            {{- call.function | tojson + "\n</tool_call>" }}
        {%- endfor %}
    {%- endif %}
    {{- "<|im_end|>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|im_start|>assistant\n" }}{% endif %}
"""

# In Qwen3.6's manner: the prompt opens the thinking, so a reply only closes it.
OPENS_THINKING = TEMPLATE.replace(r'"<|im_start|>assistant\n" }}', r'"<|im_start|>assistant\n<think>\n" }}')


def write_tokenizer(folder, template=TEMPLATE, special=()):
    """One token for each byte. The folder's path is the model's name."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", END, *special])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer


@dataclass
class Learned:
    """One datum, as text: what was only read, and what the loss fell on."""

    given: str
    reply: str


@dataclass
class Reinforced:
    """One datum as it arrived: each list has an entry for each target."""

    loss: str
    first: int
    targets: list
    logprobs: list
    advantages: list


def logprob_of(token):
    """Exact in 32 bits."""
    return -(token + 1) / 512


class TinkerServer(ThreadingHTTPServer):
    """`fault` is called with each route's name, and may block, or give a status to answer with.

    Work is billed once it is accepted. When a result is asked for, `delay` is called with the route that accepted the
    work. It may give a status too: Tinker answers 408 while the work is pending.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model = str(folder)
        self.tokenizer = write_tokenizer(folder)
        self.context = 10_000
        self.script = lambda prompt, steps: "Hello."
        self.fault = lambda route: None
        self.delay = lambda route: None
        self.config = {}  # the flags by which Tinker steers its SDK
        self.routes, self.batches, self.rates, self.sampled, self.loaded, self.temperatures = [], [], [], [], [], []
        self.trained_tokens = self.prompt_tokens = self.sampled_tokens = 0
        self.weights = {}  # steps taken, by model id, path or sampler id
        self.lasting = set()  # the paths that were saved with no expiry
        self.released = threading.Event()  # for a fault to hang on
        self._results, self._accepted_by, self._unannounced = {}, {}, {}
        self._ids = itertools.count()
        self._billing = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    @property
    def bill(self):
        """In billionths of a dollar, at the prices that the `tinker` fixture states."""
        return 1_000 * self.prompt_tokens + 2_000 * self.sampled_tokens + 3_000 * self.trained_tokens

    def answer(self, path, content):
        route = path.removeprefix("/api/v1/").partition("/")[0]
        self.routes.append(route)
        if status := self.fault(route):
            return status, {"detail": "As the test wished."}
        if route == "retrieve_future":
            promise = json.loads(content)["request_id"]
            if status := self.delay(self._accepted_by[promise]):
                return status, {"type": "try_again", "request_id": promise, "queue_state": "active"}
            return 200, self._results[promise]
        status, body = self._work(route, path, content)
        if "request_id" in body:
            self._accepted_by[body["request_id"]] = route
        return status, body

    def _work(self, route, path, content):
        if route == "forward_backward":
            request = proto.ForwardBackwardRequest.FromString(content)
            wanted = {"weights"} if request.loss_fn == "cross_entropy" else {"logprobs", "advantages"}
            if any(set(datum.loss_fn_inputs) != {"target_tokens", *wanted} for datum in request.data):
                return 400, {"detail": f"{request.loss_fn} takes target_tokens and {wanted}"}
            return 200, self._forward_backward(request)
        if route == "training_runs":
            run, _, name = unquote(path).removeprefix("/api/v1/training_runs/").partition("/checkpoints/")
            return (404, {}) if self.weights.pop(f"tinker://{run}/{name}", None) is None else (200, {})
        if not (method := getattr(self, f"on_{route}", None)):
            return 404, {"detail": "Not Found"}
        return 200, method(json.loads(content or "{}"))

    def _promise(self, result):
        self._results[promise := str(next(self._ids))] = result
        return {"request_id": promise}

    def _keep(self, name, steps):
        self.weights[name] = steps
        return name

    def _text(self, tokens):
        return self.tokenizer.decode(list(tokens), skip_special_tokens=False)

    def on_client(self, body):
        return self.config

    def on_sessions(self, body):
        return {}

    def on_session_heartbeat(self, body):
        return {"type": "session_heartbeat"}

    def on_create_session(self, body):
        return {"type": "create_session", "session_id": f"session{next(self._ids)}"}

    def on_get_server_capabilities(self, body):
        return {"supported_models": [{"model_name": self.model, "max_context_length": self.context}]}

    def on_retrieve_futures(self, body):
        """Under `sample_use_retrieve_futures`, the SDK asks after all of a sampler's work at once."""
        waiting = self._unannounced[body["target"]["sampling_session_id"]]
        done = [] if not waiting or self.delay("asample") else [waiting.pop()]
        completions = [{"state": "finished", "request_id": promise} for promise in done]
        return {"completions": completions, "cursor": body["prev_cursor"] + len(done)}

    def on_create_model(self, body):
        self.rank = body["lora_config"]["rank"]
        return self._promise({"model_id": self._keep(f"{body['session_id']}:train:{body['model_seq_id']}", 0)})

    def on_load_weights(self, body):
        assert "/weights/" in body["path"], "sampler weights cannot be trained on"
        self.loaded.append((body["path"], body["optimizer"]))
        self._keep(f"{body['session_id']}:train:{body['model_seq_id']}", self.weights[body["path"]])
        return self._promise({"path": body["path"]})

    def on_get_info(self, body):
        return {"model_id": body["model_id"], "model_data": {"model_name": self.model}}

    def _forward_backward(self, request):
        batch, offsets = [], array("q", [0])
        for datum in request.data:
            tokens = array("i", b"".join(chunk.encoded_text.tokens for chunk in datum.model_input))
            targets = array("q", datum.loss_fn_inputs["target_tokens"].dense)
            assert list(targets[:-1]) == list(tokens[1:])
            inputs = {name: array("f", one.dense).tolist() for name, one in datum.loss_fn_inputs.items()}
            if weights := inputs.get("weights"):
                given = [tokens[0], *(target for target, weight in zip(targets, weights, strict=True) if not weight)]
                batch.append(Learned(self._text(given), self._text(itertools.compress(targets, weights))))
            else:
                assert len(targets) == len(inputs["logprobs"]) == len(inputs["advantages"])
                by_target = list(targets), inputs["logprobs"], inputs["advantages"]
                batch.append(Reinforced(request.loss_fn, tokens[0], *by_target))
            offsets.append(offsets[-1] + 4 * len(tokens))
        self.batches.append(batch)
        self.trained_tokens += (count := offsets[-1] // 4)
        logprobs = array("f", [-1 / (1 + self.weights[request.model_id])] * count)
        tensor = proto.BatchedTensor(data=logprobs.tobytes(), offsets=offsets.tobytes(), dtype=proto.DTYPE_FLOAT32)
        outputs = [proto.ArrayRecord(fields={"logprobs": tensor}, num_datums=len(batch))]
        return self._promise(proto.ForwardBackwardOutput(loss_fn_outputs=outputs).SerializeToString())

    def on_optim_step(self, body):
        self.rates.append(body["adam_params"]["learning_rate"])
        self.weights[body["model_id"]] += 1
        return self._promise({})

    def on_save_weights(self, body):
        kind = "weights" if body["type"] == "save_weights" else "sampler_weights"
        path = f"tinker://{body['model_id']}/{kind}/{body['path']}"
        if not body.get("ttl_seconds"):
            self.lasting.add(path)
        return self._promise({"path": self._keep(path, self.weights[body["model_id"]])})

    on_save_weights_for_sampler = on_save_weights

    def on_create_sampling_session(self, body):
        steps = self.weights[body["model_path"]] if body.get("model_path") else 0
        return {"type": "create_sampling_session", "sampling_session_id": self._keep(f"s{next(self._ids)}", steps)}

    def on_samplers(self, body):
        return {"sampler_id": "s", "base_model": self.model}

    def on_asample(self, body):
        prompt = self._text(token for chunk in body["prompt"]["chunks"] for token in chunk["tokens"])
        self.sampled.append(prompt)
        tokens = self.tokenizer.encode(self.script(prompt, self.weights[body["sampling_session_id"]]) + END).ids
        most = body["sampling_params"]["max_tokens"]
        reason = proto.STOP_REASON_LENGTH if len(tokens) > most else proto.STOP_REASON_STOP
        self.temperatures.append(body["sampling_params"]["temperature"])
        sent, logprobs = array("i", tokens[:most]), array("f", map(logprob_of, tokens[:most]))
        sequence = proto.SampledSequence(stop_reason=reason, tokens=sent.tobytes(), logprobs=logprobs.tobytes())
        promise = self._promise(proto.SampleResponse(sequences=[sequence]).SerializeToString())
        with self._billing:
            self.prompt_tokens += sum(len(chunk["tokens"]) for chunk in body["prompt"]["chunks"])
            self.sampled_tokens += len(sent)
        self._unannounced.setdefault(body["sampling_session_id"], []).append(promise["request_id"])
        return promise | {"sample_sequence_ids": ["0"]}


class _Handler(BaseHTTPRequestHandler):
    """It keeps no connection open, since the SDK never closes its first, and Python warns of that."""

    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        status, body = self.server.answer(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        kind, content = ("x-protobuf", body) if isinstance(body, bytes) else ("json", json.dumps(body).encode())
        self.send_response(status)
        self.send_header("Content-Type", f"application/{kind}")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass
