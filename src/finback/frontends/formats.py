"""The three output formats of a headless run. The JSON ones have Claude Code's shapes."""

from __future__ import annotations

import json
import re
import string
import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from typing import Any

from finback.agent.shapes import to_json
from finback.app.receipt import receipt_lines
from finback.app.session import Session
from finback.core import events as ev
from finback.core.errors import FinbackError
from finback.core.language import tr
from finback.core.messages import Usage
from finback.core.printable import printable
from finback.core.receipt import Receipt
from finback.frontends.start import say
from finback.llm.prices import spec_for
from finback.store.log import new_id

Json = dict[str, Any]
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_WORD = string.ascii_letters + string.digits + string.punctuation
_SUBTYPES = {
    "done": "success",
    "max_steps": "error_max_turns",
    "max_budget": "error_max_budget_usd",
    "invalid_output": "error_max_structured_output_retries",
}


def output_for(options: Namespace) -> Output:
    kinds = {"text": Output, "json": JsonOutput, "stream-json": StreamOutput}
    return kinds[options.output_format](options)


class Output:
    """The text format, and what the other two share with it."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.session: Session | None = None
        self.ending: ev.TurnEnded | None = None

    def begin(self, session: Session) -> None:
        self.session = session
        session.subscribe(self._listen)

    def masked(self, text: str) -> str:
        """The model sees no secret, but it may have made one up, or worked one out."""
        return self.session.chat.clean(text) if self.session else text

    def masked_json(self, value: object) -> str:
        """Masking looks for new `.env` files each time, so all strings are first tried as one."""
        line = to_json(value)
        strings = "\n".join(map(json.loads, _JSON_STRING.findall(line)))
        if self.masked(strings) == strings:
            return line
        return _JSON_STRING.sub(lambda found: to_json(self.masked(json.loads(found[0]))), line)

    def _listen(self, event: ev.Event, parent: str | None = None) -> None:
        if isinstance(event, ev.Nested):
            return self._listen(event.event, event.call_id)
        if isinstance(event, ev.TurnEnded) and parent is None:
            self.ending = event
        with suppress(OSError):  # a reader that has left must not break off the work
            self.see(event, parent)
        return None

    def see(self, event: ev.Event, parent: str | None) -> None:
        match event:
            case ev.Retrying(reason, attempt, attempts, delay):
                say(
                    tr(
                        "{reason} Retry {attempt} of {attempts} in {delay:.1f} s.",
                        reason=reason,
                        attempt=attempt,
                        attempts=attempts,
                        delay=delay,
                    )
                )
            case ev.Notice(text):
                say(text)
            case ev.CallStarted(call) if self.options.verbose:
                say(f"{call.name} {self.masked(call.arguments)[:200]}")

    def finish(self, error: FinbackError | None) -> None:
        if self.ending and self.session:
            if answer := self._answer(self.ending):
                print(printable(answer) if sys.stdout.isatty() else answer, flush=True)
            if self.ending.receipt and (self.ending.usage.requests or self.ending.receipt.files):
                say("\n".join(receipt_lines(self.ending.receipt, self.session.setup.currency)))
        if error:
            say(f"finback: {error}")

    def _answer(self, ending: ev.TurnEnded) -> str:
        if self.options.json_schema:
            return self.masked_json(ending.output) if ending.stop == "done" else ""
        return self.masked(ending.text) if ending.stop not in ("error", "cancelled") else ""


class JsonOutput(Output):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self._denials: list[Json] = []
        self._model_seconds = 0.0
        self._by_model: defaultdict[str, Usage] = defaultdict(Usage)

    def see(self, event: ev.Event, parent: str | None) -> None:
        super().see(event, parent)
        if isinstance(event, ev.Replied):
            self._model_seconds += event.seconds
            self._by_model[event.model] += event.usage
        elif isinstance(event, ev.CallFinished) and event.denied:
            call = event.call
            self._denials.append(
                {"tool_name": call.name, "tool_use_id": call.id, "tool_input": call.shown_arguments}
            )

    def finish(self, error: FinbackError | None) -> None:
        ending = self.ending or ev.TurnEnded(ev.State.FAILED, "error")
        stop, usage = error.stop if error else "done", ending.usage
        result: Json = {
            "subtype": _SUBTYPES.get(stop, "error_during_execution"),
            "is_error": bool(error),
            **({"errors": [str(error)]} if error else {"result": ending.text}),
            "num_turns": ending.steps,
            "duration_ms": round(ending.seconds * 1000),
            "duration_api_ms": round(self._model_seconds * 1000),
            "stop_reason": "end_turn" if stop == "done" else stop,
            "total_cost_usd": usage.usd,
            "usage": _usage(usage),
            "modelUsage": self._model_usage(usage),
            "permission_denials": self._denials,
            "receipt": ending.receipt or Receipt(),
        }
        if self.options.json_schema and not error:
            result["structured_output"] = ending.output
        self.write("result", result)
        if error:
            say(f"finback: {error}")

    def write(self, kind: str, fields: Json) -> None:
        ids = {"session_id": self.session.id if self.session else "", "uuid": new_id()}
        print(self.masked_json({"type": kind, **fields, **ids}), flush=True)

    def _model_usage(self, total: Usage) -> Json:
        """What no reply accounts for, such as summaries and web fees, goes to the main model."""
        if not self.session:
            return {}
        main, prices = self.session.agent.model, self.session.agent.options.models
        bills = {name: usage for name, usage in self._by_model.items() if name != main.name}
        rest = total - sum(bills.values(), Usage())
        if rest.requests or rest.web_calls or not bills:
            bills[main.name] = rest
        windows = {name: spec_for(name, prices).context_window for name in bills}
        windows[main.name] = main.context_window
        return {
            name: {
                "inputTokens": usage.miss,
                "outputTokens": usage.output,
                "cacheReadInputTokens": usage.hit,
                "cacheCreationInputTokens": 0,
                "webSearchRequests": usage.web_calls,
                "costUSD": usage.usd,
                "contextWindow": windows[name],
            }
            for name, usage in bills.items()
        }


class StreamOutput(JsonOutput):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self._held: dict[str | None, tuple[str, str]] = {}
        """For each agent, the kind and text of its last word: half a secret would pass the mask."""

    def begin(self, session: Session) -> None:
        super().begin(session)
        agent = session.agent
        servers = agent.extensions.mcp.status() if agent.extensions.has_servers else []
        init = {
            "subtype": "init",
            "cwd": str(session.setup.folder),
            "model": agent.model.name,
            "tools": list(agent.tools),
            "mcp_servers": [{"name": server.name, "status": server.state} for server in servers],
            "permissionMode": agent.permissions.mode,
        }
        self.write("system", init)

    def see(self, event: ev.Event, parent: str | None) -> None:
        super().see(event, parent)
        where = {"parent_tool_use_id": parent}
        match event:
            case ev.Replied():
                self._write_delta(*self._held.pop(parent, ("", "")), parent)
                self.write("assistant", {"message": _assistant(event), **where})
            case ev.CallFinished(call, result):
                block = {
                    "tool_use_id": call.id,
                    "content": result.text,
                    "is_error": result.is_error,
                }
                content = [{"type": "tool_result", **block}]
                self.write("user", {"message": {"role": "user", "content": content}, **where})
            case ev.Retrying(reason, attempt, attempts, delay):
                self._held.pop(parent, None)
                retry = {"attempt": attempt, "max_retries": attempts, "error": reason}
                self.write(
                    "system",
                    {"subtype": "api_retry", "retry_delay_ms": round(delay * 1000), **retry},
                )
            case ev.Rewritten(reason="compaction"):
                self.write("system", {"subtype": "compact_boundary"})
            case ev.TextDelta(text) if self.options.include_partial_messages:
                self._stream("text", text, parent)
            case ev.ReasoningDelta(text) if self.options.include_partial_messages:
                self._stream("thinking", text, parent)

    def _stream(self, kind: str, text: str, parent: str | None) -> None:
        held_kind, held = self._held.get(parent, (kind, ""))
        if held_kind == kind:
            text = held + text
        else:
            self._write_delta(held_kind, held, parent)
        ready = text.rstrip(_WORD)
        self._held[parent] = kind, text[len(ready) :]
        self._write_delta(kind, ready, parent)

    def _write_delta(self, kind: str, text: str, parent: str | None) -> None:
        if text:
            delta = {"type": f"{kind}_delta", kind: text}
            index = 0 if kind == "thinking" else 1
            event = {"type": "content_block_delta", "index": index, "delta": delta}
            self.write("stream_event", {"event": event, "parent_tool_use_id": parent})


def _assistant(reply: ev.Replied) -> Json:
    message = reply.message
    content: list[Json] = []
    if message.reasoning:
        content.append({"type": "thinking", "thinking": message.reasoning})
    if message.text:
        content.append({"type": "text", "text": message.text})
    for call in message.calls:
        content.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.shown_arguments}
        )
    stop = "tool_use" if message.calls else "end_turn"
    return {
        "id": new_id(),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": "max_tokens" if reply.cut_off else stop,
        "usage": _usage(reply.usage),
    }


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.miss,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.hit,
        "cache_creation_input_tokens": 0,
    }
