"""The real OpenTelemetry exporter, against a collector on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from machine_core.models.route import Route
from machine_core.records.run import Stopwatch
from machine_core.traces.telemetry import of_requests
from tests.support.model_server import CACHED, refuse, say, verdict
from tests.support.project import JUDGED


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def attributes(holder):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in holder.attributes}


def test_a_trial_is_one_trace_with_the_measured_times_and_none_of_its_text(project, model, collector):
    tool = '@tool\ndef look() -> str:\n    "Look."\n    return "private"'
    project.machine(evaluator=JUDGED, code=tool, settings="tools=[look]", cases=[{"id": "c", "input": "private"}])
    replies = iter([refuse(500, "private"), say(calls=[("look", {})], usage=CACHED), say("private"), verdict(1)])
    model.script = lambda request: next(replies)
    assert project.spawn("suite", "m", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_SERVICE_NAME="ours").wait() == 0

    assert all(path == "/v1/traces" and b"private" not in body for path, body in collector.received)
    batches = [
        one for _, body in collector.received for one in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    assert attributes(batches[0].resource)["service.name"] == "ours"
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    (trial,) = (span for span in spans if span.name == "machine.trial")

    def children(parent):
        found = [span for span in spans if span.parent_span_id == parent.span_id]
        return sorted(found, key=lambda span: span.start_time_unix_nano)

    agent, judge = children(trial)
    steps = failed, first, _, _ = children(agent)
    assert [span.name for span in (agent, *steps, judge)] == (
        ["invoke_agent m", "chat m", "chat m", "execute_tool look", "chat m", "chat m"]
    )
    assert attributes(failed)["error.type"] == "ProviderFault" and "error.type" not in attributes(first)
    usage = [attributes(first)[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "cache_read.input", "output")]
    assert usage == [100, 90, 50]

    request = project.json("show", attributes(agent)["machine.run"])["run"]["trajectory"][2]["request"]
    seconds = (first.end_time_unix_nano - first.start_time_unix_nano) / 1e9
    assert seconds == pytest.approx(request["ended"] - request["started"], abs=1e-6)


@pytest.mark.parametrize(
    "switch", [{"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_nothing_is_wrapped_unless_spans_are_asked_for(monkeypatch, collector, switch):
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **switch}.items():
        monkeypatch.setenv(name, value)
    assert of_requests(Route(provider="echo", model="echo"), Stopwatch(), print) is print


def test_a_protocol_that_we_lack_is_named_and_the_job_goes_on(project, collector, caplog):
    project.machine(cases=1)
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    assert project.json("suite", "m", **variables)["passed"] == 1
    assert caplog.text.count("http/protobuf") == 1 and not collector.received
