"""What a key can use, and what is left on it. Neither question costs anything."""

from __future__ import annotations

from typing import TypeVar

import msgspec
from msgspec import Struct

from finback.core.credentials import Credentials
from finback.core.errors import ModelError
from finback.core.language import tr
from finback.llm import http
from finback.llm.failures import failure, host_of

T = TypeVar("T")


class ListedModel(Struct, frozen=True):
    id: str
    context_window: int | None = None


class Amount(Struct, frozen=True):
    currency: str
    total: str = msgspec.field(name="total_balance")


class Balance(Struct, frozen=True):
    available: bool = msgspec.field(name="is_available")
    amounts: tuple[Amount, ...] = msgspec.field(name="balance_infos", default=())


class _Listing(Struct):
    data: list[ListedModel]


async def list_models(credentials: Credentials, timeout: float = 10) -> list[ListedModel]:
    """Raises `AuthenticationError` for a wrong key, and another `ModelError` for the rest."""
    return (await _get(credentials, "/models", _Listing, timeout)).data


async def balance(credentials: Credentials, timeout: float = 10) -> Balance:
    """Only DeepSeek's own API has this."""
    return await _get(credentials, "/user/balance", Balance, timeout)


async def _get(credentials: Credentials, path: str, shape: type[T], timeout: float) -> T:
    url = credentials.base_url.rstrip("/") + path
    response = await http.request("GET", url, headers=credentials.bearer, timeout=timeout)
    if response.status != 200:
        raise failure(response, credentials)
    try:
        return msgspec.json.decode(response.body, type=shape)
    except ValueError:
        raise ModelError(
            tr(
                "{host} did not answer {path} as a model's server does; check the base address.",
                host=host_of(url),
                path=path,
            )
        ) from None
