"""What a conversation is made of, in no wire protocol's shape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, json

TOOL_NAME = r"[A-Za-z0-9_-]{1,128}"
"""What servers accept."""
LARGEST_IMAGE = 32 << 20
"""In bytes."""


class Image(Struct, frozen=True):
    media_type: str
    data: bytes


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """JSON exactly as the model sent it, so possibly broken."""

    @property
    def shown_arguments(self) -> dict[str, Any]:
        """For display only: empty when the JSON is broken."""
        return json_object(self.arguments) or {}


class UserMessage(Struct, frozen=True, omit_defaults=True, tag="user"):
    text: str
    images: tuple[Image, ...] = ()
    note: str = ""
    """Empty for the user's own words. Otherwise the program wrote it, and this is its topic."""


class AssistantMessage(Struct, frozen=True, omit_defaults=True, tag="assistant"):
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    echo: tuple[tuple[str, str], ...] = ()
    """What a wire protocol must send back with this message, such as a thinking signature."""


class ToolResult(Struct, frozen=True, omit_defaults=True, tag="tool"):
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Prompt:
    """Everything that is sent to the model.

    `messages` is only ever appended to, which keeps the server's cache warm and lets a client
    encode each message once. To rewrite history, make a new Prompt.
    """

    def __init__(
        self, system: str = "", tools: Iterable[ToolSpec] = (), messages: Iterable[Message] = ()
    ) -> None:
        self.system = system
        self.tools = tuple(tools)
        self.messages = list(messages)


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens and money. `output` includes `reasoning`; `usd` and `cny` are the same bill."""

    hit: int = 0
    miss: int = 0
    output: int = 0
    reasoning: int = 0
    requests: int = 0
    web_calls: int = 0
    usd: float = 0
    cny: float = 0

    @property
    def input(self) -> int:
        return self.hit + self.miss

    def __add__(self, other: Usage) -> Usage:
        return Usage(*(getattr(self, f) + getattr(other, f) for f in self.__struct_fields__))

    def __sub__(self, other: Usage) -> Usage:
        return Usage(*(getattr(self, f) - getattr(other, f) for f in self.__struct_fields__))


def note(topic: str, text: str) -> UserMessage:
    """Something the program tells the model. It has the user's role, so the cache holds."""
    return UserMessage(f"<system-reminder>\n{text}\n</system-reminder>", note=topic)


def estimate_tokens(text: str) -> int:
    """DeepSeek's rule of thumb: 0.3 for an English character, 0.6 for a Chinese one."""
    # A Chinese character has two more bytes in UTF-8 than an English one.
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return round(0.3 * (len(text) + wide))


def json_object(text: str) -> dict[str, Any] | None:
    """None unless `text` is one whole JSON object."""
    try:
        return json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None
