"""Sizes in tokens, estimated without a tokenizer."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import json

from finback.core.messages import AssistantMessage, Message, Prompt, estimate_tokens

AROUND_A_MESSAGE = 6
AROUND_A_CALL = 30
AROUND_TOOLS = 200
AN_IMAGE = 1000


def fixed_size(prompt: Prompt) -> int:
    """The system prompt and the tools."""
    tools = AROUND_TOOLS + estimate_tokens(json.encode(prompt.tools).decode())
    return estimate_tokens(prompt.system) + (tools if prompt.tools else 0)


def size(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += AROUND_A_MESSAGE + estimate_tokens(message.text)
        if isinstance(message, AssistantMessage):
            total += estimate_tokens(message.reasoning)
            total += sum(AROUND_A_CALL + estimate_tokens(c.arguments) for c in message.calls)
        else:
            total += AN_IMAGE * len(message.images)
    return total
