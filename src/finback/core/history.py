"""History is a function of events, and every call in it has exactly one result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from finback.core.events import CallFinished, Event, Replied, Said
from finback.core.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage

NOT_RUN = "Not run: the turn was interrupted first."
OUTCOME_UNKNOWN = (
    "Interrupted while running. It may have taken effect in whole or in part; "
    "check before repeating it."
)
WITHHELD = "[Withheld: the server's content filter refused this.]"


def message_of(event: Event) -> Message | None:
    """The message that an event appends to the history."""
    if isinstance(event, Said | Replied):
        return event.message
    return event.result if isinstance(event, CallFinished) else None


def since_last_reply(messages: Sequence[Message]) -> int:
    """The index of the first message that the model has not answered yet."""
    for index in range(len(messages), 0, -1):
        if isinstance(messages[index - 1], AssistantMessage):
            return index
    return 0


def answered_calls(messages: Sequence[Message]) -> Iterator[tuple[ToolCall, ToolResult]]:
    """Each call whose result the model has read."""
    calls: dict[str, ToolCall] = {}
    for message in messages[: since_last_reply(messages)]:
        if isinstance(message, AssistantMessage):
            calls = {call.id: call for call in message.calls}
        elif isinstance(message, ToolResult) and message.call_id in calls:
            yield calls[message.call_id], message


def without_unanswered(messages: Sequence[Message]) -> list[Message]:
    """A content filter accepted all up to the last reply, so what it refused came after that."""
    start = since_last_reply(messages)
    kept = list(messages[:start])
    for message in messages[start:]:
        is_note = isinstance(message, UserMessage) and message.note
        kept.append(message if is_note else replace(message, text=WITHHELD, images=()))
    return kept


def interrupted(call: ToolCall, started: bool) -> ToolResult:
    return ToolResult(call.id, OUTCOME_UNKNOWN if started else NOT_RUN, is_error=True)


def mended(messages: Sequence[Message]) -> list[Message]:
    """A history that any server accepts: stray results go, and missing ones are filled in."""
    return [part for message, results in with_results(messages) for part in (message, *results)]


def with_results(
    messages: Sequence[Message],
) -> Iterator[tuple[UserMessage | AssistantMessage, list[ToolResult]]]:
    """Each message that is no result, with one result for each of its calls, in call order."""
    for index, message in enumerate(messages):
        if isinstance(message, UserMessage):
            yield message, []
        elif isinstance(message, AssistantMessage):
            following = _results_from(messages, index + 1)
            yield message, [_take_result(call, following) for call in message.calls]


def _results_from(messages: Sequence[Message], start: int) -> list[ToolResult]:
    results = []
    while start < len(messages) and isinstance(result := messages[start], ToolResult):
        results.append(result)
        start += 1
    return results


def _take_result(call: ToolCall, results: list[ToolResult]) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == call.id:
            return results.pop(index)
    return interrupted(call, started=True)
