"""One evaluation runs for as long as the process lives, and is fed the samples that the worker orders."""

import ast
import asyncio
import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from inspect_ai import SampleSource, enqueue_sample, eval, task_with
from inspect_ai.hooks import Hooks, hooks
from inspect_ai.log._samples import sample_active
from inspect_ai.model._model import active_model_context_var
from inspect_ai.solver._task_state import sample_state
from inspect_ai.util import LimitExceededError
from inspect_ai.util._sandbox.docker.prereqs import validate_prereqs

from ..host import HostLink, described
from . import Refusal
from .loading import LoadedTask
from .models import CallingSample, caller
from .samples import read_sample
from .scores import metrics_of, outcome_of, spec_of

_UNLIMITED = 100_000  # The worker decides how many samples and calls are in flight.
_SECONDS_TO_CLEAN_UP = 60


@dataclass
class _Trial(CallingSample):
    epoch: int = 1
    active: Any = None
    has_solved: bool = False


def serve(host: HostLink, loaded: LoadedTask) -> None:
    feed, task, ended = _Feed(host, loaded), loaded.task, threading.Event()
    _Tracker.feed = feed
    hooks("machine", "Ties each sample to its run.")(_Tracker)

    def clean_up() -> None:
        """Inspect removes its containers as an evaluation ends."""
        for stream in (1, 2):  # Nobody reads them any more.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        ended.wait(_SECONDS_TO_CLEAN_UP)

    if "docker" in loaded.sandboxes:  # Without an engine, no sample would fare better than the first.
        asyncio.run(validate_prereqs())
    if loaded.sandboxes:
        host.clean_up = clean_up
    # The worker chooses the model, orders each epoch, and keeps the time.
    task.model = task.epochs = task.epochs_reducer = task.time_limit = task.working_limit = None
    try:
        (log,) = eval(
            task_with(task, dataset=feed),
            model=loaded.models.own,
            model_roles=loaded.models.roles,
            max_samples=task.max_samples or _UNLIMITED,
            max_connections=_UNLIMITED,
            fail_on_error=False,
            checkpoint=False,
            ctl_server=False,
            score_display=False,
            log_samples=False,
            log_realtime=False,
            log_dir=str(Path(host.setup["folder"], ".logs")),
        )
    finally:
        ended.set()
    raise Refusal(f"Inspect ended the evaluation. {log.error.message if log.error else ''}")


class _Feed(SampleSource):  # type: ignore[misc]
    """Inspect takes each id and epoch only once, and a trial may be tried again. So each try is given a new epoch."""

    def __init__(self, host: HostLink, loaded: LoadedTask) -> None:
        self.host, self.loaded = host, loaded
        self.description, self._spec = loaded.description(), spec_of(loaded)
        self.trials: dict[int, _Trial] = {}  # by that epoch
        self.epochs: dict[str, int] = {}  # by the sample's uuid
        self._numbers = count(1)
        self._news: asyncio.Event | None = None
        self._is_closed = False

    async def next_samples(self) -> list[Any] | None:
        if self._news is None:
            self._news, orders = asyncio.Event(), asyncio.Queue[Any]()
            self._obeying = asyncio.create_task(self._obey(orders, self._news))  # Only here can a task add samples.
            threading.Thread(target=self._listen, args=[asyncio.get_running_loop(), orders], daemon=True).start()
        if not self._is_closed:
            await self._news.wait()
            self._news.clear()
        return None if self._is_closed else []

    def _listen(self, loop: asyncio.AbstractEventLoop, orders: "asyncio.Queue[Any]") -> None:
        with suppress(OSError, ValueError):
            for line in self.host.post(**self.description):
                loop.call_soon_threadsafe(orders.put_nowait, json.loads(line))
        loop.call_soon_threadsafe(orders.put_nowait, None)

    async def _obey(self, orders: "asyncio.Queue[Any]", news: asyncio.Event) -> None:
        while order := await orders.get():
            try:
                self._carry_out(**order)
            except Exception as error:
                self.tell(order["gateway"], refusal=described(error))
            news.set()
        self._is_closed = True
        for trial in self.trials.values():
            _stop(trial)
        news.set()

    def _carry_out(self, order: str, gateway: str, **details: Any) -> None:
        if order == "run":
            sample = read_sample(details["sample"], self.loaded)
            self.trials[number := next(self._numbers)] = _Trial(gateway, epoch=details["epoch"])
            enqueue_sample(sample, epoch=number)
        elif order == "add up":
            self.tell(gateway, scores=metrics_of(self.loaded, details["samples"]))
        elif trial := next((one for one in self.trials.values() if one.gateway == gateway), None):
            if order == "stop":
                _stop(trial)
            elif not trial.is_scoring:
                trial.active.limit_exceeded(LimitExceededError(value=details["limit"], **details))

    def tell(self, gateway: str, **report: Any) -> None:
        """A run that has been stopped has closed its gateway."""
        with suppress(OSError):
            self.host.post(gateway, **report).close()

    async def sample_complete(self, sample: Any) -> None:
        trial = self.trials.pop(self.epochs.pop(sample.uuid))
        if trial.is_stopped:
            return
        try:
            report = outcome_of(sample) | {"spec": self._spec}
        except Exception as error:
            report = {"refusal": f"Sample {sample.id} cannot be stored. {described(error)}"}
        if sample.error:
            part = "scorer" if trial.has_solved else "solver"
            report |= {"failed": part, "error": _in_words(sample.error.message), "traceback": sample.error.traceback}
            report["tool"] = next((one.function for one in sample.events if one.event == "tool" and one.failed), None)
        await asyncio.to_thread(self.tell, trial.gateway, client_fault=trial.client_fault, **report)


def _in_words(error: str) -> str:
    """Inspect keeps only an exception's repr."""
    name, _, rest = error.partition("(")
    with suppress(ValueError, SyntaxError):
        return f"{name}: {ast.literal_eval(f'({rest}')}"
    return error


def _stop(trial: _Trial) -> None:
    """Inspect removes a sample's containers at once after an error, but after a cancellation only at its own end."""
    trial.is_stopped = True
    if trial.active:
        trial.active.interrupt("error")


class _Tracker(Hooks):  # type: ignore[misc]
    """Inspect calls these in the sample's own context, so what they set there holds for the rest of the sample."""

    feed: _Feed

    async def on_sample_init(self, data: Any) -> None:
        active = sample_active()
        self.feed.epochs[data.sample_id] = active.epoch
        caller.set(trial := self.feed.trials[active.epoch])
        trial.active, sample_state()._epoch = active, trial.epoch
        if trial.is_stopped:
            _stop(trial)

    async def on_sample_start(self, data: Any) -> None:
        await asyncio.to_thread(self.feed.tell, self._trial(data).gateway, has_started=True)

    async def on_sample_scoring(self, data: Any) -> None:
        trial = self._trial(data)
        trial.is_scoring = True
        trial.has_solved = not any(event.event == "error" for event in trial.active.transcript.events)
        active_model_context_var.set(self.feed.loaded.models.judge)

    def _trial(self, data: Any) -> _Trial:
        return self.feed.trials[self.feed.epochs[data.sample_id]]
