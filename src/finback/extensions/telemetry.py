"""OpenTelemetry spans by the GenAI conventions, made from a conversation's events."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

from finback import __version__
from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.shapes import to_json
from finback.core import events as ev
from finback.core.errors import ConfigError
from finback.core.history import message_of
from finback.core.language import tr
from finback.core.messages import Message, ToolResult, Usage, UserMessage

try:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
except ImportError:
    raise ConfigError(
        tr("Telemetry needs its extra: `uv tool install '.[telemetry]'` in finback's clone.")
    ) from None

SECONDS_TO_EXPORT = 2
"""A collector that is down may delay the end of the program by this much."""
_TIMEOUTS = ("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")


@functools.cache
def exporting_provider() -> TracerProvider:
    """Sends OTLP over HTTP to where the standard `OTEL_*` variables say, and flushes at exit."""
    # What the exporter logs would land in the middle of the terminal's screen.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    resource = Resource({"service.name": "finback"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=Resource.create(resource.attributes))
    has_timeout = any(name in os.environ for name in _TIMEOUTS)
    exporter = OTLPSpanExporter(timeout=None if has_timeout else SECONDS_TO_EXPORT)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


class Telemetry(TurnHooks):
    """`Agent(hooks=[Telemetry()])` reports to the application's own tracer provider."""

    def __init__(
        self,
        provider: trace.TracerProvider | None = None,
        *,
        content: bool = False,
        conversation_id: str = "",
    ) -> None:
        self._tracer = trace.get_tracer("finback", __version__, provider)
        self._content, self._id = content, conversation_id

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        if chat.meter.parent:  # it works for another agent, whose spans cover it
            return
        model = chat.agent.model.name
        facts = {"gen_ai.request.model": model}
        facts["gen_ai.provider.name"] = "deepseek" if "deepseek" in model.lower() else "openai"
        if self._id:
            facts["gen_ai.conversation.id"] = self._id
        spans = Spans(self._tracer, facts, chat.clean if self._content else None)
        others = [listener for listener in chat.listeners if not isinstance(listener, Spans)]
        chat.listeners[:] = [*others, spans]  # in place of the last turn's


class Spans:
    """The span of one turn, which starts now, and under it those of its requests and calls."""

    def __init__(
        self,
        tracer: trace.Tracer,
        facts: dict[str, str],
        mask: Callable[[str], str] | None,
        parent: trace.Span | None = None,
    ) -> None:
        """With a `mask` for secrets, spans hold what was said."""
        self._tracer, self._facts, self._mask = tracer, facts, mask
        self._turn = self._start("invoke_agent", "finback", parent)
        self._turn.set_attribute("gen_ai.agent.name", "finback")
        self._request: trace.Span = trace.INVALID_SPAN
        self._calls: dict[str, trace.Span] = {}
        self._children: dict[str, Spans] = {}
        self._unsent: list[Message] = []

    def __call__(self, event: ev.Event) -> None:
        if self._mask and not isinstance(event, ev.Replied) and (message := message_of(event)):
            self._unsent.append(message)
        match event:
            case ev.StateChanged(ev.State.ASKING_MODEL):
                model = self._facts["gen_ai.request.model"]
                self._request = self._start("chat", model, self._turn, trace.SpanKind.CLIENT)
            case ev.Retrying():
                self._request.add_event("retry", {"attempt": event.attempt})
            case ev.Replied():
                self._end_request(event)
            case ev.Rewritten(reason="compaction", usage=usage) if usage.requests:
                model = self._facts["gen_ai.request.model"]
                summary = self._start("chat", model, self._turn, trace.SpanKind.CLIENT)
                _end(summary, _usage(usage) | {"finback.compaction": True}, "")
            case ev.CallStarted(call):
                self._calls[call.id] = self._start("execute_tool", call.name, self._turn)
            case ev.CallFinished():
                self._end_call(event)
            case ev.Nested(call_id, ev.TurnStarted()):
                parent = self._calls.get(call_id, self._turn)
                self._children[call_id] = Spans(self._tracer, self._facts, self._mask, parent)
            case ev.Nested(call_id, inner) if call_id in self._children:
                self._children[call_id](inner)
            case ev.TurnEnded(stop=stop, usage=usage):
                _end(self._request, {}, stop)
                _end(self._turn, _usage(usage), "" if stop == "done" else stop)

    def _start(
        self,
        operation: str,
        subject: str,
        parent: trace.Span | None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> trace.Span:
        context = trace.set_span_in_context(parent) if parent else None
        attributes = {"gen_ai.operation.name": operation, **self._facts}
        return self._tracer.start_span(f"{operation} {subject}", context, kind, attributes)

    def _end_request(self, reply: ev.Replied) -> None:
        finish = "length" if reply.cut_off else "tool_call" if reply.message.calls else "stop"
        self._request.update_name(f"chat {reply.model}")  # a subagent may have another
        attributes = _usage(reply.usage) | {
            "gen_ai.request.model": reply.model,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": [finish],
        }
        if self._mask:
            answer = _message(reply.message) | {"finish_reason": finish}
            asked = [*map(_message, self._unsent)]
            attributes["gen_ai.input.messages"] = self._mask(to_json(asked))
            attributes["gen_ai.output.messages"] = self._mask(to_json([answer]))
            self._unsent.clear()
        _end(self._request, attributes, "")

    def _end_call(self, finished: ev.CallFinished) -> None:
        call = finished.call
        span = self._calls.pop(call.id, None) or self._start("execute_tool", call.name, self._turn)
        attributes = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id}
        attributes["gen_ai.tool.type"] = "function"
        if self._mask:
            attributes["gen_ai.tool.call.arguments"] = self._mask(call.arguments)
            attributes["gen_ai.tool.call.result"] = finished.result.text
        error = "tool_error" if finished.result.is_error else ""
        _end(span, attributes, "denied" if finished.denied else error)


def _end(span: trace.Span, attributes: dict[str, Any], error: str) -> None:
    if span.is_recording():
        span.set_attributes(attributes)
        if error:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end()


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.cache_read.input_tokens": usage.hit,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "finback.cost.usd": usage.usd,
    }


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResult):
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result]}
    parts: list[object] = [{"type": "text", "content": message.text}] if message.text else []
    if isinstance(message, UserMessage):
        return {"role": "user", "parts": parts}
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.shown_arguments}
        for call in message.calls
    ]
    return {"role": "assistant", "parts": parts}
