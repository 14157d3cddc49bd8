"""Spans follow OpenTelemetry's GenAI conventions. They hold names, counts and times, and nobody's text."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode

from machine_core.definition.machine import Machine
from machine_core.models.route import Route
from machine_core.records.faults import StopReason
from machine_core.records.messages import Message, ModelRequest, ToolResult
from machine_core.records.money import to_dollars
from machine_core.records.run import Run, Stopwatch
from machine_core.traces.telemetry import OnMessage


class Spans:
    """It has a provider of its own, so that an application which uses the SDK keeps the global one."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": "machine"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("machine")

    def flush(self) -> None:
        self._provider.force_flush()

    @contextmanager
    def task(self, name: str, job: str) -> Iterator[None]:
        with self._current(f"machine.{name}", {"machine.job": job}):
            yield

    def agent(
        self, route: Route, machine: Machine, run: Run, on_message: OnMessage, drive: Callable[[OnMessage], StopReason]
    ) -> StopReason:
        def hear(message: Message) -> None:
            if isinstance(message, ToolResult):
                self._tool(message, is_known=any(tool.name == message.name for tool in machine.tools))
            on_message(message)

        attributes = {
            **_operation("invoke_agent", route),
            "gen_ai.agent.name": machine.name,
            "gen_ai.agent.version": run.version,
            "machine.run": run.id,
            "machine.harness": run.harness,
            "machine.case": run.case_id,
        }
        with self._current(f"invoke_agent {machine.name}", attributes) as span:
            stop_reason = drive(hear)
            span.set_attribute("machine.stop_reason", stop_reason)
            return stop_reason

    def request(
        self, route: Route, clock: Stopwatch, on_request: Callable[[ModelRequest], None], request: ModelRequest
    ) -> None:
        attributes = _operation("chat", route)
        if route.price or request.cost:
            attributes |= {"machine.cost_usd": to_dollars(request.cost), "machine.cost_estimated": request.estimated}
        if usage := request.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.prompt,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            }
        error = "ProviderFault" if request.error else None
        self._past(f"chat {route.model}", SpanKind.CLIENT, attributes, request, clock(), error)
        on_request(request)

    def _tool(self, result: ToolResult, *, is_known: bool) -> None:
        name = result.name if is_known else "unknown"  # else it is whatever the model wrote
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": result.call_id,
        }
        error = "tool_error" if result.is_error else None
        self._past(f"execute_tool {name}", SpanKind.INTERNAL, attributes, result, result.ended, error)

    def _past(
        self,
        name: str,
        kind: SpanKind,
        attributes: Mapping[str, Any],
        timed: ModelRequest | ToolResult,
        now: float,
        error: str | None,
    ) -> None:
        zero = time.time_ns() - round(now * 1e9)
        started, ended = (zero + round(seconds * 1e9) for seconds in (timed.started, timed.ended))
        span = self._tracer.start_span(name, kind=kind, attributes=_known(attributes), start_time=started)
        if error:
            _fail(span, error)
        span.end(ended)

    @contextmanager
    def _current(self, name: str, attributes: Mapping[str, Any]) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name, attributes=_known(attributes), record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Exception as error:
                _fail(span, type(error).__name__)
                raise


def _operation(name: str, route: Route) -> dict[str, Any]:
    return {"gen_ai.operation.name": name, "gen_ai.provider.name": route.provider, "gen_ai.request.model": route.model}


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _fail(span: Span, error: str) -> None:
    span.set_attribute("error.type", error)
    span.set_status(StatusCode.ERROR)
