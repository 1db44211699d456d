"""Money, times and counts, written the same way by every front end."""

from __future__ import annotations

import time
from typing import Literal

from finback.core.language import tr
from finback.core.messages import Usage

Currency = Literal["usd", "cny"]
SIGNS: dict[Currency, str] = {"usd": "$", "cny": "¥"}


def price(usage: Usage, currency: Currency) -> float:
    return usage.cny if currency == "cny" else usage.usd


def money(amount: float, currency: Currency) -> str:
    """A step costs a small fraction of a cent, so small amounts get more places."""
    places = 2 if amount >= 1 else 5 if 0 < amount < 0.001 else 4
    return f"{SIGNS[currency]}{amount:,.{places}f}"


def cost(usage: Usage, currency: Currency) -> str:
    return money(price(usage, currency), currency)


def cached(usage: Usage) -> str:
    """The share of the input that hit the cache."""
    return f"{usage.hit / usage.input:.0%}" if usage.input else "-"


def duration(seconds: float) -> str:
    """How long something took: 350 ms, 41.3 s or 2 min 5 s."""
    if seconds < 1:
        return tr("{ms} ms", ms=int(seconds * 1000))
    return tr("{s} s", s=f"{seconds:.1f}") if seconds < 60 else clock(seconds)


def clock(seconds: float) -> str:
    """A time that is still running, in whole seconds so that it holds still."""
    minutes, rest = divmod(int(seconds), 60)
    return tr("{m} min {s} s", m=minutes, s=rest) if minutes else tr("{s} s", s=rest)


def moment(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    """A time stamp, in the user's time zone."""
    return time.strftime(form, time.localtime(at))


def steps(count: int) -> str:
    return tr("1 step") if count == 1 else tr("{count:,} steps", count=count)
