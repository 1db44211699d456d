"""The conversation as a file in the shape of Claude Code's, for hooks that read one."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from msgspec import json

from finback.agent.conversation import Conversation
from finback.core.messages import AssistantMessage, Message, Prompt, UserMessage
from finback.core.toolnames import claude_name


class Transcript:
    """A private temporary file, brought up to date just before a hook runs."""

    def __init__(self) -> None:
        self._chat: Conversation | None = None
        self._path = ""
        self._prompt: Prompt | None = None
        self._written = 0

    def follow(self, chat: Conversation) -> None:
        self._chat = chat

    def written(self) -> str:
        """The file's path, or "" if it cannot be written, which must not stop a guard."""
        prompt = self._chat.prompt if self._chat else Prompt()
        try:
            if not self._path:
                descriptor, self._path = tempfile.mkstemp(".jsonl", "finback-")
                os.close(descriptor)
            start = self._written if prompt is self._prompt else 0
            with open(self._path, "ab" if start else "wb") as file:
                file.write(json.Encoder().encode_lines(map(_entry, prompt.messages[start:])))
        except OSError:
            return ""
        self._prompt, self._written = prompt, len(prompt.messages)
        return self._path

    def remove(self) -> None:
        if self._path:
            Path(self._path).unlink(missing_ok=True)
        self._path, self._prompt = "", None


def _entry(message: Message) -> dict[str, Any]:
    content: str | list[dict[str, Any]]
    if isinstance(message, UserMessage):
        role, content = "user", message.text
    elif isinstance(message, AssistantMessage):
        role, content = "assistant", [{"type": "text", "text": message.text}]
        for call in message.calls:
            use = {"id": call.id, "name": claude_name(call.name), "input": call.shown_arguments}
            content.append({"type": "tool_use", **use})
    else:
        result = {"tool_use_id": message.call_id, "is_error": message.is_error}
        role, content = "user", [{"type": "tool_result", "content": message.text, **result}]
    is_note = isinstance(message, UserMessage) and bool(message.note)
    return {"type": role, "isMeta": is_note, "message": {"role": role, "content": content}}
