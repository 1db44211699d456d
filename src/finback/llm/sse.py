"""One try: send a request and read its server-sent events, timing real output only."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

from finback.core.credentials import Credentials
from finback.core.errors import ModelError
from finback.core.language import tr
from finback.core.model import ModelEvent
from finback.llm import http
from finback.llm.draft import Draft
from finback.llm.failures import NetworkError, Response, Transient, failure, host_of
from finback.llm.options import ModelOptions
from finback.llm.wire import Wire

T = TypeVar("T")
AFTER_FINISH_SECONDS = 2
"""How long a finished reply waits for its usage, and for the end that frees the connection."""


async def receive(
    wire: Wire, credentials: Credentials, body: bytes, draft: Draft
) -> AsyncGenerator[ModelEvent, None]:
    """Fill `draft` from the server, yielding its events as they come."""
    frames, patience = Frames(wire, credentials, draft), Patience(wire.options, draft)
    try:
        with http.Exchange("POST", wire.url, wire.headers, body) as exchange:
            await patience.wait(_accepted(exchange, credentials))
            while chunk := await patience.wait(exchange.read()):
                frames.feed(chunk)
                for event in draft.take_events():
                    yield event
        frames.close()
    except TimeoutError:
        if not draft.finish:
            raise patience.lost() from None
    except NetworkError:
        if not draft.finish:
            raise


async def _accepted(exchange: http.Exchange, credentials: Credentials) -> None:
    if await exchange.status() != 200:
        raise failure(await exchange.response(), credentials)


class Patience:
    """The deadline for the next real output, which keep-alives do not put off."""

    def __init__(self, options: ModelOptions, draft: Draft) -> None:
        self._options, self._draft = options, draft
        self._now = asyncio.get_running_loop().time
        self._seconds = options.first_token_timeout
        self._deadline = self._now() + self._seconds
        self._progress = (0, "")

    async def wait(self, news: Awaitable[T]) -> T:
        """No timer spans a yield, where it would cancel the consumer's own work."""
        draft = self._draft
        if self._progress != (draft.received, draft.finish):
            self._progress = (draft.received, draft.finish)
            self._seconds = AFTER_FINISH_SECONDS if draft.finish else self._options.stall_timeout
            self._deadline = self._now() + self._seconds
        async with asyncio.timeout_at(self._deadline):
            return await news

    def lost(self) -> Transient:
        return Transient(
            tr(
                "The model sent nothing for {seconds:g} seconds; try again, or raise {option}.",
                seconds=self._seconds,
                option="stall_timeout" if self._draft.received else "first_token_timeout",
            )
        )


class Frames:
    """Splits a byte stream into `data:` frames for the wire to read."""

    def __init__(self, wire: Wire, credentials: Credentials, draft: Draft) -> None:
        self._wire, self._credentials, self._draft = wire, credentials, draft
        self._unfinished = bytearray()
        self._other = b""
        """What is not an event: a JSON error, or some web page."""

    def feed(self, chunk: bytes) -> None:
        ended, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = (bytes(self._unfinished) + ended).splitlines()
            self._unfinished.clear()
            for line in lines:
                self._line(line)
        self._unfinished += rest
        if len(self._unfinished) > http.LARGEST_REPLY:
            raise self._not_a_model()

    def close(self) -> None:
        self._line(bytes(self._unfinished))
        if self._other and not self._draft.finish:
            if b'"error"' in self._other or self._other.startswith(b"error:"):
                raise self._error(self._other.removeprefix(b"error:"))
            if not self._draft.received:
                raise self._not_a_model()

    def _line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            frame = line[5:].strip()
            try:
                if frame not in (b"", b"[DONE]") and not self._wire.read(frame, self._draft):
                    raise self._error(frame)
            except (ValueError, RecursionError):
                raise Transient(tr("The server's reply was garbled; try again later.")) from None
        elif line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._other = (self._other + line)[:8192]

    def _error(self, body: bytes) -> ModelError:
        return failure(Response(200, {}, body), self._credentials)

    def _not_a_model(self) -> ModelError:
        return ModelError(
            tr(
                "{host} answered, but not with a model's stream; check the base address, "
                "which often ends in /v1.",
                host=host_of(self._wire.url),
            )
        )
