"""This is the server's own process, which serves one GGUF file until nobody has used it for a while."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
import xllamacpp

from machine_core.models.providers.local.shared import SLOTS, ServerFiles, try_lock

CONTEXT_TOKENS = 8192
START_SECONDS = 600


def serve(weights: Path, files: ServerFiles, alive_descriptor: int, idle_seconds: float) -> None:
    signal.alarm(START_SECONDS)  # A start that hangs must end, so that those waiting learn of it.
    server = xllamacpp.Server(_settings(weights))
    signal.alarm(0)

    files.used.touch()
    draft = files.url.with_suffix(".draft")
    draft.write_text(f"{server.listening_address}/v1")
    draft.replace(files.url)
    print(f"Process {os.getpid()} serves {weights}", flush=True)

    try:
        while True:
            time.sleep(idle_seconds / 10)
            if time.time() - files.used.stat().st_mtime > idle_seconds:
                _exit_unless_busy(files, alive_descriptor)
    except FileNotFoundError:  # The cache was deleted, so nobody can find this server again.
        os._exit(0)


def _exit_unless_busy(files: ServerFiles, alive_descriptor: int) -> None:
    with ExitStack() as held:
        for path in files.slots:
            if not (lock := try_lock(path)):
                return
            held.enter_context(lock)
        # Callers take a slot before they look for the server, so the next one is sure to find it gone.
        os.close(alive_descriptor)
        os._exit(0)


def _settings(weights: Path) -> Any:
    settings = xllamacpp.CommonParams()
    settings.model.path = str(weights)
    settings.hostnames = ["127.0.0.1"]
    settings.port = 0
    settings.n_parallel = SLOTS
    settings.n_ctx = SLOTS * CONTEXT_TOKENS  # Split evenly, so that one runaway reply cannot starve the others.
    settings.cache_ram_mib = 0  # By default, old prompts pile up to 8 GiB.
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _cores()
    settings.ui = settings.endpoint_slots = False
    settings.cors_origins = "localhost"  # By default, any web page may read the replies.
    return settings


def _cores() -> int:
    """llama.cpp's threads wait for each other at every step, so more threads than cores slow it badly."""
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if sys.platform == "linux" else physical


if __name__ == "__main__" and os.fork() == 0:  # The parent leaves at once, so the server is no caller's child.
    weights, folder, descriptor, idle = sys.argv[1:]
    serve(Path(weights), ServerFiles(Path(folder)), int(descriptor), float(idle))
