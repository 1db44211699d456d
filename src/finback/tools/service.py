"""Asking a web service for JSON on a tool's behalf."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from finback.core.credentials import Credentials
from finback.core.errors import ModelError, ToolError
from finback.llm.failures import Response, failure, host_of
from finback.llm.retry import Retries

T = TypeVar("T")
RETRIES = 2


async def ask(send: Callable[[], Awaitable[Response]], shape: type[T], server: Credentials) -> T:
    """408, 429, 5xx and broken connections are tried again. What remains is a `ToolError`."""
    retries = Retries(RETRIES, server_known=True)
    while True:
        try:
            response = await send()
            if response.status != 200:
                raise failure(response, server)
            return msgspec.json.decode(response.body, type=shape)
        except msgspec.DecodeError as error:
            host = host_of(server.base_url)
            raise ToolError(f"{host} sent a reply that makes no sense: {error}") from None
        except ModelError as error:
            try:
                await asyncio.sleep(retries.after(error).delay)
            except ModelError:
                raise ToolError(str(error)) from None
