"""The one way to the editor for a session: in order, and with secrets masked."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import acp
from acp.schema import PermissionOption, ToolCallUpdate

from finback.core.printable import printable
from finback.frontends.replay import masked
from finback.store.log import new_id

Json = dict[str, Any]
LONGEST_SECRET = 4096
_WORD = "".join(map(chr, range(33, 127)))


class Editor:
    def __init__(self, client: acp.Client, id: str) -> None:
        self._client, self.id = client, id
        self.mask: Callable[[str], str] = str
        self._outbox: deque[Any] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._kind = self._message = self._held = ""

    def update(self, name: str, /, **fields: Any) -> None:
        self._post({"sessionUpdate": name, **masked(fields, self.mask)})

    def _post(self, update: Json) -> None:
        self._outbox.append(update)
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    def stream(self, kind: str, piece: str) -> None:
        """The last word waits for its end, since half a secret would pass the mask."""
        if kind != self._kind:
            self.end_message()
            self._kind, self._message = kind, new_id()
        whole = self._held + piece
        ready = whole if len(whole) > LONGEST_SECRET + len(piece) else whole.rstrip(_WORD)
        self._held = whole[len(ready) :]
        self._chunk(ready)

    def end_message(self) -> None:
        self._chunk(self._held)
        self._kind = self._held = ""

    def say(self, sentences: str) -> None:
        """The program's own words, set apart from the model's."""
        self.end_message()
        self.stream("agent_message_chunk", f"\n\n{fenced(sentences)}\n\n")
        self.end_message()

    async def choose(self, card: Json, choices: list[tuple[Any, str]]) -> int | None:
        """Choices are a kind and a label; the last must decline. None if the turn was cancelled."""
        options = [
            PermissionOption(option_id=str(n), kind=kind, name=printable(self.mask(label)))
            for n, (kind, label) in enumerate(choices)
        ]
        call = ToolCallUpdate.model_validate(masked(card, self.mask))
        await self.flush()
        try:
            outcome = (await self._client.request_permission(self.id, call, options)).outcome
            if outcome.outcome == "cancelled":
                return None
            return [option.option_id for option in options].index(outcome.option_id)
        except ConnectionError:
            return None
        except (acp.RequestError, ValueError):
            return len(choices) - 1

    async def flush(self) -> None:
        if self._sending:
            await asyncio.shield(self._sending)

    def _chunk(self, words: str) -> None:
        if words:
            content = text(self.mask(words))
            self._post(
                {"sessionUpdate": self._kind, "content": content, "messageId": self._message}
            )

    async def _send(self) -> None:
        while self._outbox:
            with suppress(ConnectionError):  # the editor has gone, and we are about to
                await self._client.session_update(self.id, self._outbox.popleft())


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def fenced(words: str) -> str:
    """Editors render Markdown, in which a command or a file could hide part of itself."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return f"{fence}\n{printable(words).rstrip()}\n{fence}"


def verbatim(words: str) -> Json:
    """As the content of a tool call."""
    return {"type": "content", "content": text(fenced(words))}
