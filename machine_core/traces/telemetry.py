"""OpenTelemetry spans are sent if the usual variables ask for them. Otherwise nothing is imported or wrapped."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING

from machine_core.definition.machine import Machine
from machine_core.models.route import Route
from machine_core.records.errors import install_extra
from machine_core.records.faults import StopReason
from machine_core.records.messages import Message, ModelRequest
from machine_core.records.run import Run, Stopwatch

if TYPE_CHECKING:
    from machine_core.traces.spans import Spans

OnRequest = Callable[[ModelRequest], None]
OnMessage = Callable[[Message], None]

log = logging.getLogger(__name__)
_starting = threading.Lock()


def of_task(name: str, job: str) -> AbstractContextManager[object]:
    return spans.task(name, job) if (spans := _spans()) else nullcontext()


def of_agent(
    route: Route, machine: Machine, run: Run, on_message: OnMessage, drive: Callable[[OnMessage], StopReason]
) -> StopReason:
    return spans.agent(route, machine, run, on_message, drive) if (spans := _spans()) else drive(on_message)


def of_requests(route: Route, clock: Stopwatch, on_request: OnRequest) -> OnRequest:
    return partial(spans.request, route, clock, on_request) if (spans := _spans()) else on_request


def flush() -> None:
    if spans := _spans():
        spans.flush()


def _spans() -> "Spans | None":
    endpoint = _otlp("ENDPOINT")
    if not endpoint or _setting("SDK_DISABLED") == "true" or "otlp" not in (_setting("TRACES_EXPORTER") or "otlp"):
        return None
    with _starting:
        return _exporting_to(endpoint)


@cache
def _exporting_to(endpoint: str) -> "Spans | None":
    """A trace is never worth a job, so what stands in its way is said once and the work goes on."""
    if _otlp("PROTOCOL") not in ("", "http/protobuf"):
        log.warning("No spans are sent: set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and the collector's HTTP port.")
        return None
    try:
        from machine_core.traces.spans import Spans

        return Spans()
    except ImportError:
        log.warning("No spans are sent, since OpenTelemetry is not installed. %s", install_extra("otel"))
    except ValueError as error:
        log.warning("No spans are sent: check the OTEL_ variables (%s).", error)
    return None


def _otlp(name: str) -> str:
    return _setting(f"EXPORTER_OTLP_TRACES_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
