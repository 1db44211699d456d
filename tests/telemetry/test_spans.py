import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.program import bash, call

from finback.extensions.telemetry import exporting_provider
from finback.host import places


@pytest.fixture
def collected(finback):
    """The spans that reach a real OTLP endpoint."""
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        finback.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
        yield spans
        collector.shutdown()


def turn_on(setting='telemetry = "on"'):
    places.config_dir().mkdir(parents=True)
    (places.config_dir() / "settings.toml").write_text(setting)


def run_with(finback, setting):
    turn_on(setting)
    script = [bash("echo lantern"), call("subagent", prompt="Find the lantern."), "Lantern found."]
    assert finback("-p", "The word is lantern.", script=script).returncode == 0


def test_it_is_off_by_default(finback, collected):
    run_with(finback, "")
    assert collected == []


def test_spans_nest_and_count_tokens_but_hold_no_text(finback, collected):
    run_with(finback, 'telemetry = "on"')
    names = {span.span_id: span.name for span in collected}
    assert {(names.get(span.parent_span_id), span.name) for span in collected} == {
        (None, "invoke_agent finback"),
        ("invoke_agent finback", "chat deepseek-flash"),
        ("invoke_agent finback", "execute_tool bash"),
        ("invoke_agent finback", "execute_tool subagent"),
        ("execute_tool subagent", "invoke_agent finback"),
    }
    requests = [span for span in collected if span.name.startswith("chat")]
    counted = [
        a.value.int_value
        for s in requests
        for a in s.attributes
        if a.key == "gen_ai.usage.input_tokens"
    ]
    assert sorted(counted) == sorted(exchange.tokens for exchange in finback.server.exchanges)
    assert "lantern" not in str(collected).lower()


def test_text_is_sent_when_asked_for(finback, collected):
    run_with(finback, 'telemetry = "content"')
    assert "The word is lantern." in str(collected) and "echo lantern" in str(collected)
    assert "tool_call_response" in str(collected)


def test_attempts_are_counted_once(finback, collected):
    turn_on()
    assert finback("-p", "Go.", "--attempts", 2, "--until", "true").returncode == 0
    assert len({span.trace_id for span in collected}) == 1
    assert [span.name for span in collected].count("invoke_agent finback") == 3


def test_a_collector_that_is_down_costs_only_its_spans(finback):
    turn_on()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        finback.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        done = finback("-p", "Go.", script=["Done."])
    assert (done.returncode, done.stdout) == (0, "Done.\n") and "retry" not in done.stderr.lower()


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "finback"),
        ({"OTEL_SERVICE_NAME": "bot"}, "bot"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=bot"}, "bot"),
    ],
)
def test_the_standard_variables_name_the_service(monkeypatch, variables, name):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")  # nothing is sent
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    provider = exporting_provider.__wrapped__()
    provider.shutdown()
    assert provider.resource.attributes["service.name"] == name


def test_a_secret_that_the_model_writes_is_masked(finback, collected):
    turn_on('telemetry = "content"')
    token = "ghp_0a1b2c3d4e5f6a7b8c9d"
    (finback.folder / ".env").write_text(f"MY_TOKEN={token}\n")
    finback("-p", "Go.", script=[bash(f"echo {token}"), f"It is {token}."])
    assert "[secret:MY_TOKEN]" in str(collected) and token not in str(collected)
