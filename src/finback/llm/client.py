"""A model behind HTTP: send the prompt, stream the reply, and retry what is worth retrying."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import urlsplit

from msgspec.structs import replace

from finback.core.credentials import Credentials, is_loopback
from finback.core.errors import ConfigError, ContextOverflow, ModelError
from finback.core.events import Replied
from finback.core.history import since_last_reply
from finback.core.language import tr
from finback.core.messages import Prompt, Usage
from finback.core.model import Model, ModelEvent
from finback.core.tokens import fixed_size, size
from finback.llm.draft import Draft
from finback.llm.failures import Rejected, Transient
from finback.llm.options import ModelOptions
from finback.llm.prices import priced
from finback.llm.retry import Retries
from finback.llm.sse import receive
from finback.llm.throttle import throttle_for
from finback.llm.wire import Wire


def connect(credentials: Credentials, options: ModelOptions) -> Model:
    """A model to talk to. Nothing is sent yet. Raises `ConfigError` if no request could work."""
    if credentials.deepseek and not credentials.api_key and not is_loopback(credentials.base_url):
        raise ConfigError(
            tr("There is no API key; set DEEPSEEK_API_KEY, or LLM_BASE_URL for another server.")
        )
    if urlsplit(credentials.base_url).query:
        raise ConfigError(tr("The server address must not have a query; remove it from the ? on."))
    wire = _protocol(options)(credentials, options)
    forced = options.tool_choice not in (None, "auto", "none")
    if forced and wire.deepseek and wire.thinking and options.protocol != "json":
        raise ConfigError(
            tr("DeepSeek cannot force a tool call while it thinks; set effort to none.")
        )
    return Client(credentials, wire)


def _protocol(options: ModelOptions) -> type[Wire]:
    if options.protocol == "messages":
        from finback.llm.anthropic import Messages

        return Messages
    if options.protocol == "json":
        from finback.llm.actions import Actions

        return Actions
    from finback.llm.chat import Chat

    return Chat


class Client:
    def __init__(self, credentials: Credentials, wire: Wire) -> None:
        self.name = wire.model
        self.context_window = wire.spec.context_window
        self._credentials, self._wire = credentials, wire
        self._throttle = throttle_for(credentials.base_url, credentials.api_key, wire.model)
        self._has_answered = False

    async def stream(self, prompt: Prompt, /) -> AsyncGenerator[ModelEvent, None]:
        """Each round of the loop is one try. One that changes the request is made at once."""
        wire, started = self._wire, time.monotonic()
        retries = Retries(wire.options.retries, server_known=self._has_answered)
        max_tokens = wire.options.max_tokens
        while True:
            body = wire.body(prompt, max_tokens, self.context_window)
            draft = wire.new_draft(prompt)
            async with self._throttle.place() as limit:
                try:
                    async with aclosing(receive(wire, self._credentials, body, draft)) as events:
                        async for event in events:
                            yield event
                    message = draft.close()
                    break
                except asyncio.CancelledError as cancelled:
                    # Not a subclass: Python 3.11's `asyncio.timeout` would not know it.
                    vars(cancelled)["usage"] = self._bill(prompt, draft)
                    raise
                except ModelError as error:
                    error.usage = self._bill(prompt, draft)
                    if isinstance(error, ContextOverflow) and max_tokens:
                        max_tokens = None  # it counts toward the window, so it may be the cause
                        continue
                    if isinstance(error, Rejected) and wire.adapt(error.said, prompt):
                        continue
                    retrying = retries.after(error, free=self._slow_down(error, limit))
            yield retrying
            await asyncio.sleep(retrying.delay)
        self._has_answered = True
        for event in draft.take_events():
            yield event
        seconds, cut_off = time.monotonic() - started, draft.finish == "length"
        yield Replied(message, self._bill(prompt, draft), self.name, seconds, cut_off)

    def _slow_down(self, error: ModelError, limit: float) -> bool:
        """Heed a complaint of too many requests at once. True if the next try has better odds."""
        if isinstance(error, Transient) and error.concurrency is not None:
            return self._throttle.lower(error.concurrency, limit)
        return False

    def _bill(self, prompt: Prompt, draft: Draft) -> Usage:
        """The server's counts, or else an estimate. A request with no output is taken as free."""
        usage = draft.usage
        if usage is None:
            if not draft.received:
                return Usage()
            seen = since_last_reply(prompt.messages)  # by the server, so probably in its cache
            usage = Usage(hit=size(prompt.messages[:seen]), miss=size(prompt.messages[seen:]))
            usage += Usage(hit=fixed_size(prompt)) if seen else Usage(miss=fixed_size(prompt))
        if not (draft.finish and usage.output):
            usage = replace(usage, output=max(usage.output, draft.estimated_output()))
        bill = priced(replace(usage, requests=1), self._wire.spec)
        return replace(bill, usd=usage.usd) if usage.usd else bill
