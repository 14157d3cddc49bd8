"""SkyRL, a real Tinker-compatible server, training on the CPU. scripts/install-skyrl installs it."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from tests.support.waiting import accepts, free_port, until

BACKEND = {"max_lora_adapters": 4, "max_lora_rank": 8, "train_micro_batch_size": 8, "sample_max_num_sequences": 8}


def lay_out(model, folder):
    """Under its own name, so that the server calls it by that, and set to float32, which a CPU is quicker at."""
    downloaded = Path(snapshot_download(model, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    (folder / model).mkdir(parents=True)
    for file in downloaded.iterdir():
        if file.name != "config.json":
            (folder / model / file.name).symlink_to(file)
    config = json.loads((downloaded / "config.json").read_text()) | {"torch_dtype": "float32"}
    (folder / model / "config.json").write_text(json.dumps(config))


class SkyRL(ThreadingHTTPServer):
    """A proxy stands in front of it, to add to each sample's promise a field that the SDK has come to need."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, installed, model, folder):
        super().__init__(("127.0.0.1", 0), _Proxy)
        self.url = f"http://127.0.0.1:{self.server_port}"
        port = free_port()
        self.behind = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)
        command = f"nice uv run --no-project -m skyrl.tinker.api --backend jax --host 127.0.0.1 --port {port}".split()
        command += ["--base-model", model, "--backend-config", json.dumps(BACKEND)]
        command += ["--checkpoints-base", folder / "checkpoints", "--database-url", f"sqlite:///{folder}/skyrl.db"]
        env = {
            "JAX_PLATFORMS": "cpu",
            "PATH": f"{installed}/bin:{os.environ['PATH']}",
            "UV_PYTHON": f"{installed}/bin/python",
        }
        with (folder / "skyrl.log").open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=os.environ | env, stdout=log, stderr=log, start_new_session=True
            )
        threading.Thread(target=self.serve_forever, daemon=True).start()
        until(lambda: accepts(port) or self.process.poll() is not None, seconds=1800)
        assert self.process.poll() is None, (folder / "skyrl.log").read_text()

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.shutdown()
        self.server_close()
        self.behind.close()


class _Proxy(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError, httpx.TransportError):
            super().handle()

    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.behind.request(self.command, self.path, content=sent, headers=dict(self.headers))
        content = reply.content
        if self.path.endswith("/asample") and reply.is_success:
            promise = reply.json()
            ids = [f"{promise['request_id']}:{n}" for n in range(json.loads(sent)["num_samples"])]
            content = json.dumps(promise | {"sample_sequence_ids": ids}).encode()
        self.send_response(reply.status_code)
        self.send_header("Content-Type", reply.headers.get("content-type", "application/json"))
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass
