"""A prompt as JSON. Each message is encoded once, and mended where a server would refuse it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from finback.core.arguments import parse_arguments
from finback.core.errors import ToolError
from finback.core.history import with_results
from finback.core.messages import Prompt, ToolCall, ToolResult, UserMessage, json_object
from finback.llm.http import encode

if TYPE_CHECKING:
    from finback.llm.wire import Json, Wire

Input = TypeVar("Input", UserMessage, ToolResult)


class Encoded:
    """It keeps no hold on its prompt, so it is freed along with that."""

    def __init__(self, fields: Json) -> None:
        self._messages = bytearray(b",".join(map(encode, fields.pop("messages", ()))))
        self._fields = encode(fields).removesuffix(b"}")
        self._count = 0
        self.images = 0

    def body(self, step_fields: Json) -> bytes:
        """One JSON object: the fixed fields, the messages, and this request's own fields."""
        rest = encode(step_fields).removeprefix(b"{")
        return b"".join((self._fields, b',"messages":[', self._messages, b"],", rest))

    def catch_up(self, prompt: Prompt, wire: Wire) -> None:
        """Add the messages that have come since the last request."""
        for message, results in with_results(prompt.messages[self._count :]):
            if isinstance(message, UserMessage):
                self._append(wire.user(self._shown(message, wire)))
            elif message.calls:
                calls = _replayable(message.calls)
                self._append(wire.assistant(replace(message, calls=calls), prompt))
                shown = (self._shown(result, wire) for result in results)
                for sent in wire.results(list(zip(calls, shown, strict=True))):
                    self._append(sent)
            elif message.text.strip():
                self._append(wire.assistant(message, prompt))
        self._count = len(prompt.messages)

    def _shown(self, message: Input, wire: Wire) -> Input:
        images = tuple(filter(wire.can_show, message.images))
        self.images += len(images)
        if len(images) == len(message.images):
            return message
        text = f"{message.text}\n[An image is left out: this model cannot be shown it.]"
        return replace(message, text=text, images=images)

    def _append(self, message: Json) -> None:
        data = encode(message)
        self._messages += b"," + data if self._messages else data


def _replayable(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """Servers refuse a blank or repeated id, a blank name, and broken arguments."""
    ids = [call.id for call in calls]
    if not all(ids) or len(set(ids)) < len(ids):
        ids = [f"c{n}" for n in range(len(ids))]
    return tuple(
        ToolCall(call_id, call.name or "unnamed", _valid_json(call.arguments))
        for call, call_id in zip(calls, ids, strict=True)
    )


def _valid_json(arguments: str) -> str:
    """What was run, or else `{}`, since models copy the mistakes that they are shown."""
    if json_object(arguments):
        return arguments
    try:
        mended = encode(parse_arguments(arguments)).decode()
    except (ToolError, RecursionError):
        return "{}"
    return mended if json_object(mended) else "{}"
