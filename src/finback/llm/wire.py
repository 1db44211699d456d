"""What a wire protocol must supply, and what all of them share."""

from __future__ import annotations

import binascii
import re
from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakKeyDictionary

from finback.core.credentials import Credentials
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import (
    LARGEST_IMAGE,
    TOOL_NAME,
    AssistantMessage,
    Image,
    Prompt,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from finback.core.tokens import fixed_size, size
from finback.llm.dialects import DEEPSEEK, dialect_for
from finback.llm.draft import Draft
from finback.llm.encoded import Encoded
from finback.llm.failures import too_large
from finback.llm.options import ModelOptions
from finback.llm.prices import ALIASES, spec_for

Json = dict[str, Any]
Answered = list[tuple[ToolCall, ToolResult]]

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
MOST_IMAGES = 600
LARGEST_BODY = 48 << 20


class Wire(ABC):
    """One wire protocol: how a Prompt is written, and how the reply's frames are read."""

    url: str
    headers: dict[str, str]

    def __init__(self, credentials: Credentials, options: ModelOptions) -> None:
        self.options = options
        self.dialect = dialect_for(credentials, options.model)
        self.deepseek = self.dialect is DEEPSEEK
        self.model = ALIASES.get(options.model, options.model) if self.deepseek else options.model
        self.spec = spec_for(options.model, options.models)
        self.thinking = options.effort != "none"
        self._encoded: WeakKeyDictionary[Prompt, Encoded] = WeakKeyDictionary()
        self._refused_images: set[Image] = set()

    @abstractmethod
    def fields(self, prompt: Prompt) -> Json:
        """What stays the same in every request of a conversation."""

    @abstractmethod
    def step_fields(self, prompt: Prompt, tool_choice: str | None, max_tokens: int | None) -> Json:
        """What may differ from one request to the next."""

    @abstractmethod
    def user(self, message: UserMessage) -> Json: ...

    @abstractmethod
    def assistant(self, message: AssistantMessage, prompt: Prompt) -> Json: ...

    @abstractmethod
    def results(self, answered: Answered) -> list[Json]: ...

    @abstractmethod
    def read(self, frame: bytes, draft: Draft) -> bool:
        """Add one `data:` frame to the draft. False if the frame is an error."""

    def new_draft(self, prompt: Prompt) -> Draft:
        return Draft()

    def body(self, prompt: Prompt, max_tokens: int | None, window: int) -> bytes:
        encoded = self._encode(prompt)
        if max_tokens and fixed_size(prompt) + size(prompt.messages) + max_tokens > window:
            max_tokens = None  # the server then allows what room is left, which is less
        step = self.step_fields(prompt, self._tool_choice(prompt), max_tokens) | {"stream": True}
        body = encoded.body(step)
        if len(body) > LARGEST_BODY or encoded.images > MOST_IMAGES:
            raise too_large()
        return body

    def adapt(self, complaint: str, prompt: Prompt) -> bool:
        """Leave out what the server complained of, if it can be done without. True if it was."""
        if not self.spec.images or not re.search(r"(?i)\bimage", complaint):
            return False
        for message in reversed(prompt.messages):
            images = () if isinstance(message, AssistantMessage) else message.images
            if not self._refused_images.issuperset(images):
                self._refused_images.update(images)
                self._encoded.clear()
                return True
        return False

    def can_show(self, image: Image) -> bool:
        fits = image.media_type in IMAGE_TYPES and 0 < len(image.data) <= LARGEST_IMAGE
        return self.spec.images and fits and image not in self._refused_images

    def _encode(self, prompt: Prompt) -> Encoded:
        encoded = self._encoded.get(prompt)
        if encoded is None:
            _check_names(prompt.tools)
            fields = {"model": self.model} | self.fields(prompt)
            if self.options.temperature is not None:
                fields["temperature"] = self.options.temperature
            encoded = self._encoded[prompt] = Encoded(fields)
        if not prompt.messages:
            raise ConfigError(tr("There is no message to send to the model."))
        encoded.catch_up(prompt, self)
        return encoded

    def _tool_choice(self, prompt: Prompt) -> str | None:
        """A call is forced only in a turn's first reply, or the turn could never end."""
        choice = self.options.tool_choice
        if choice in (None, "auto", "none"):
            return choice if prompt.tools else None
        if not any(choice in ("required", tool.name) for tool in prompt.tools):
            raise ConfigError(
                tr("tool_choice is {choice!r}, but there is no such tool.", choice=choice)
            )
        for message in reversed(prompt.messages):
            if not isinstance(message, UserMessage):
                return None
            if not message.note:
                break
        return choice


def object_schema(tool: ToolSpec) -> Json:
    """Servers refuse any other root."""
    return tool.parameters | {"type": "object"}


def base64(image: Image) -> str:
    return binascii.b2a_base64(image.data, newline=False).decode()


def _check_names(tools: tuple[ToolSpec, ...]) -> None:
    seen = set()
    for tool in tools:
        if tool.name in seen or not re.fullmatch(TOOL_NAME, tool.name):
            raise ConfigError(
                tr(
                    "The tool name {name!r} must be unique, and made of up to 128 letters, "
                    "digits, _ and -.",
                    name=tool.name,
                )
            )
        seen.add(tool.name)
