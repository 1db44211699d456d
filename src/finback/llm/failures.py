"""The ways that a request fails, and what a server's refusal means, in one sentence."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from finback.core.credentials import Credentials
from finback.core.errors import (
    AuthenticationError,
    BalanceError,
    ContentFiltered,
    ContextOverflow,
    ModelError,
)
from finback.core.language import tr

OVERFLOW = (
    r"(?i)maximum (context|model) length|context (size|window|length).{0,30}exceed|"
    r"exceeds? .{0,30}context|input token exceed|prompt is too long"
)
"""How servers say that a prompt is too long."""
WINDOW = (
    r"(?i)(?:maximum (?:context|model) length (?:is|of)|n_ctx\"\s*:|context size \(|tokens >)"
    r"\s*(\d+)"
)
"""Where in that complaint they give the size of the window."""


class Response(msgspec.Struct, frozen=True):
    status: int
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes


class NetworkError(ModelError):
    """The connection broke or timed out."""


class Unreachable(NetworkError):
    """No connection could be made."""


class Refused(NetworkError):
    """A certificate, a proxy or a size limit is in the way, so trying again will not help."""


class Transient(ModelError):
    """A failure that may well be gone at the next try."""

    retry_after: float | None = None
    concurrency: int | None = None
    """How many requests at once the account may have, if the server said."""


class Rejected(ModelError):
    """The server found fault with the request."""

    said = ""


def failure(response: Response, credentials: Credentials) -> ModelError:
    """The error for a response that is not a success, or for an error sent inside a 200."""
    body = response.body[:65536].decode(errors="replace")
    said, code = _message(body)
    status = code if response.status == 200 and code else response.status
    if credentials.api_key:
        said = re.sub(rf"(?<!\w){re.escape(credentials.api_key)}(?!\w)", "***", said)
    said = _one_line(said)
    error = _classify(status, said or f"HTTP {status}", credentials)
    error.status = status
    if isinstance(error, ContextOverflow) and (window := re.search(WINDOW, f"{said} {body}")):
        error.window = int(window[1]) or None
    if isinstance(error, Transient):
        if re.fullmatch(r"\d+(\.\d+)?", wait := response.headers.get("retry-after", "")):
            error.retry_after = float(wait)
        if limit := re.search(r"concurrency limit of (\d+)", said):
            error.concurrency = int(limit[1])
    return error


def host_of(url: str) -> str:
    """The host and port, without any password."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _one_line(said: str) -> str:
    """The server's words, fit to be quoted in a sentence of ours."""
    visible = "".join(character if character.isprintable() else " " for character in said)
    return " ".join(visible.split())[:300].rstrip(".")


def _message(body: str) -> tuple[str, int]:
    """The words, and the status that they stand for, from any of the usual envelopes."""
    try:
        found: Any = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        title = re.search(r"(?is)<title>(.*?)</title>", body[:4096])
        return title[1] if title else body, 0
    code = 0
    while isinstance(found, dict):
        code = found["code"] if found.get("code") in range(400, 600) else code
        found = found.get("error") or found.get("message") or found.get("detail") or body
    return str(found), code


def _classify(status: int, said: str, credentials: Credentials) -> ModelError:
    host = host_of(credentials.base_url)
    if status == 401:
        return AuthenticationError(_wrong_key(credentials, host))
    if status == 402 or "insufficient balance" in said.lower():
        return BalanceError(
            tr("The account at {host} has no balance left; top it up and try again.", host=host)
        )
    if "Content Exists Risk" in said:
        return filtered()
    if status == 413 or (status != 429 and re.search(OVERFLOW, said)):
        return too_large()
    if status in (200, 408, 429) or status >= 500:
        return Transient(
            tr("{host} could not answer ({said}); try again later.", host=host, said=said)
        )
    if status < 400:
        return ModelError(
            tr(
                "{host} redirects elsewhere, and the key is not sent there; "
                "set the base address to the final one.",
                host=host,
            )
        )
    if status in (404, 405):
        return ModelError(
            tr(
                "{host} has no such model or path ({said}); check the model's name and "
                "the base address, which often ends in /v1.",
                host=host,
                said=said,
            )
        )
    error = Rejected(tr("{host} refused the request: {said}.", host=host, said=said))
    error.said = said
    return error


def _wrong_key(credentials: Credentials, host: str) -> str:
    if not credentials.api_key:
        name = "DEEPSEEK_API_KEY" if credentials.deepseek else "LLM_API_KEY"
        return tr("{host} needs an API key; set {name}.", host=host, name=name)
    source = credentials.source or "api_key"
    if credentials.overridden:
        return tr(
            "{host} rejected the API key from {source}, which overrides a different key in "
            "{other}; correct the first, or remove it to use the second.",
            host=host,
            source=source,
            other=credentials.overridden,
        )
    return tr(
        "{host} rejected the API key from {source}; replace it with a valid one.",
        host=host,
        source=source,
    )


def filtered() -> ContentFiltered:
    return ContentFiltered(
        tr("The server's content filter refused this conversation; go on without the latest text.")
    )


def too_large() -> ContextOverflow:
    return ContextOverflow(
        tr("The conversation is too large for the model; shorten it or start a new one.")
    )
