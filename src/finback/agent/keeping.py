"""What outlives a compaction, and how messages are cut to a budget. Sizes are estimated tokens.

Of the room that there is, the user's first message may take a third, their later ones a sixth, and
the last replies a sixth (a third if only the very last is kept). The summary takes a quarter.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from finback.core.history import since_last_reply
from finback.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
    estimate_tokens,
)
from finback.core.text import without_middle
from finback.core.tokens import size

KEPT_BY_HEADING = {"instructions", "skills"}
"""Topics with many notes, each replaced only by a later one that has the same first line."""
KEPT = KEPT_BY_HEADING | {"folder", "date", "memory", "mode", "role", "copy"}
"""Of the other topics here, only the latest note is kept."""
MOST_WORDS = 20_000
"""For the user's earlier messages, however large the window is."""
MOST_TAIL = 20_000
"""Likewise for the last replies."""
SHORTEST = 40
"""No message is cut to less."""
TOKENS_OF_A_GAP = 12
"""For the line that says how much was left out."""


def lasting_notes(messages: Sequence[Message]) -> dict[int, UserMessage]:
    """The program's notes that still hold, by their place in the history."""
    latest: dict[tuple[str, str], tuple[int, UserMessage]] = {}
    for index, message in enumerate(messages):
        if isinstance(message, UserMessage) and message.note in KEPT:
            latest[_subject(message)] = (index, message)
    return dict(sorted(latest.values()))


def _subject(note: UserMessage) -> tuple[str, str]:
    """A note replaces any earlier one on its subject. Its first line is only the opening tag."""
    heading = note.text.split("\n", 2)[1] if note.note in KEPT_BY_HEADING else ""
    return note.note, heading


def without_notes(messages: Sequence[Message], topics: Collection[str]) -> list[Message]:
    return [message for message in messages if _topic(message) not in topics]


def restated(notes: Sequence[UserMessage], room: int) -> list[UserMessage]:
    """The notes about this turn. What a task attached may be long, so that alone is cut."""
    attached = sum(note.note == "task" for note in notes)
    share = max(SHORTEST, room // 6 // max(1, attached))
    return [replace(n, text=clip(n.text, share)) if n.note == "task" else n for n in notes]


def just_said(messages: Sequence[Message]) -> list[Message]:
    """The user's last message, if the model has not seen it yet. That one is never cut."""
    return [m for m in messages[since_last_reply(messages) :] if _is_words(m)][-1:]


def split(messages: Sequence[Message], room: int) -> tuple[list[Message], list[Message]]:
    """What is kept before the summary, and what after it."""
    room = min(room, size(messages))
    pending, newest = since_last_reply(messages), just_said(messages)
    messages = list(messages)
    for index, message in enumerate(messages[pending:], pending):
        # Such as an attached file, or a paste that the server refused.
        if isinstance(message, UserMessage) and message.note not in KEPT and message not in newest:
            messages[index] = _cut(message, room // 6)
    start, tail = _tail(messages, budget=min(room // 6, MOST_TAIL), most=room // 3)
    kept = {i: note for i, note in lasting_notes(messages).items() if i < start}
    kept |= _words(messages[:start], room)
    return [kept[index] for index in sorted(kept)], tail


def _tail(messages: Sequence[Message], budget: int, most: int) -> tuple[int, list[Message]]:
    """The last replies with their results, and where they start. The very last may take `most`."""
    pending = since_last_reply(messages)
    fitting = _last_that_fit(messages, budget)
    start = next((i for i in fitting if isinstance(messages[i], AssistantMessage)), pending)
    if start < pending or not pending:
        return start, list(messages[start:])
    reply, rest = messages[pending - 1], messages[pending:]
    whole = [m for m in rest if _is_words(m) or _topic(m) in KEPT]
    others = cut_to_fit([m for m in rest if m not in whole], most - size([reply]))
    if size([reply, *others]) > most:
        return pending, whole  # the summary must stand for the last reply too
    return pending - 1, [reply, *others, *whole]


def _last_that_fit(messages: Sequence[Message], budget: int) -> range:
    """The places of as many messages, up to the last one, as the budget holds."""
    for index in reversed(range(len(messages))):
        budget -= size([messages[index]])
        if budget < 0:
            return range(index + 1, len(messages))
    return range(len(messages))


def _words(messages: Sequence[Message], room: int) -> dict[int, UserMessage]:
    """The first instruction, then the newest of the user's messages."""
    said = [(i, m) for i, m in enumerate(messages) if isinstance(m, UserMessage) and not m.note]
    kept = {i: replace(m, text=clip(m.text, room // 3), images=()) for i, m in said[:1]}
    left = min(room // 6, MOST_WORDS)
    for index, message in reversed(said[1:]):
        if left < SHORTEST:
            break
        kept[index] = UserMessage(clip(message.text, max(SHORTEST, left * 3 // 4)))
        left -= size([kept[index]])
    return kept


def fit_for_summary(messages: Sequence[Message], budget: int, tail: int = 0) -> list[Message]:
    """Leave out the last `tail` messages, which are kept anyway: the rest is still in the cache.

    If that is not enough, cut the largest messages, and then leave the oldest out.
    """
    if tail and size(messages) > budget and isinstance(messages[-tail], AssistantMessage):
        messages = messages[:-tail]
    cut = cut_to_fit(messages, budget)
    if size(cut) <= budget:
        return cut
    first_words = [m for m in messages if _is_words(m)][:1]
    summaries = [m for m in messages if _topic(m) == "summary"]
    opening = cut_to_fit(first_words + summaries, budget // 3)
    fitting = _last_that_fit(cut, budget - size(opening))
    start = next((i for i in fitting if not isinstance(cut[i], ToolResult)), len(cut))
    return opening + cut[start:]


def cut_to_fit(messages: Sequence[Message], budget: int) -> list[Message]:
    """Cut messages to one length: the longest that fits the budget, or else `SHORTEST`."""
    cut, limit = list(messages), max(budget, SHORTEST)
    while size(cut) > budget:
        cut = [_cut(message, limit) for message in messages]
        if limit == SHORTEST:
            break
        limit = max(SHORTEST, limit * 2 // 3)
    return cut


def without_images(messages: Sequence[Message]) -> list[Message]:
    lighter = list(messages)
    for index, message in enumerate(messages):
        if not isinstance(message, AssistantMessage) and message.images:
            text = f"{message.text}\n[An image was left out: too large to send.]"
            lighter[index] = replace(message, text=text, images=())
    return lighter


def clip(text: str, tokens: int) -> str:
    """The start and the end of a text that is longer than `tokens`."""
    if (whole := estimate_tokens(text)) <= tokens:
        return text
    characters = len(text) * max(0, tokens - TOKENS_OF_A_GAP) // whole
    return without_middle(text, each_end=characters // 2)


def _cut(message: Message, tokens: int) -> Message:
    if size([message]) <= tokens:
        return message
    if not isinstance(message, AssistantMessage):
        return replace(message, text=clip(message.text, tokens) or "[an image]", images=())
    share = tokens // (1 + len(message.calls))
    calls = tuple(_cut_call(call, share) for call in message.calls)
    return AssistantMessage(clip(message.text, share), calls=calls)


def _cut_call(call: ToolCall, tokens: int) -> ToolCall:
    """The arguments stay valid JSON, which some servers insist on."""
    if estimate_tokens(call.arguments) <= tokens:
        return call
    short = {name: clip(str(value), tokens) for name, value in call.shown_arguments.items()}
    return replace(call, arguments=json.dumps(short, ensure_ascii=False))


def _topic(message: Message) -> str:
    return message.note if isinstance(message, UserMessage) else ""


def _is_words(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.note
