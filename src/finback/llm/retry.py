"""Which failures are tried again, how often, and after how long."""

from __future__ import annotations

from collections import Counter

from finback.core.errors import BadReply, ModelError
from finback.core.events import Retrying
from finback.llm.failures import NetworkError, Refused, Transient, Unreachable

FIRST_DELAY, LONGEST_DELAY, LONGEST_RETRY_AFTER = 0.5, 10, 120
FEW = 2
"""Bad replies cost money, and a server that was never reached is most likely a wrong address."""


class Retries:
    """The retries of one request."""

    def __init__(self, allowed: int, *, server_known: bool) -> None:
        self._allowed, self._server_known = allowed, server_known
        self._used: Counter[str] = Counter()

    def after(self, error: ModelError, *, free: bool = False) -> Retrying:
        """The next try, which is not counted if `free`. Raises `error` if there is to be none."""
        bad_reply = isinstance(error, BadReply)
        if isinstance(error, Refused) or not isinstance(error, BadReply | Transient | NetworkError):
            raise error
        few = bad_reply or (isinstance(error, Unreachable) and not self._server_known)
        allowed = min(self._allowed, FEW) if few else self._allowed
        kind = "bad reply" if bad_reply else "failure"
        attempt = self._used[kind] + 1
        if not free:
            if attempt > allowed:
                raise error
            self._used[kind] = attempt
        delay = 0 if bad_reply or free else _delay(error, attempt)
        limit = error.concurrency if isinstance(error, Transient) else None
        return Retrying(_cause(error), attempt, max(attempt, allowed), delay, error.usage, limit)


def _delay(error: ModelError, attempt: int) -> float:
    """What the server asked for, or else twice as long each time."""
    import random

    if isinstance(error, Transient) and error.retry_after is not None:
        return min(error.retry_after, LONGEST_RETRY_AFTER)
    return min(LONGEST_DELAY, FIRST_DELAY * 2.0 ** (attempt - 1)) * random.uniform(0.9, 1.1)


def _cause(error: ModelError) -> str:
    """The sentence without its advice, which is for when the retries have run out."""
    sentence = str(error)
    for semicolon, full_stop in (("；", "。"), (";", ".")):
        if semicolon in sentence:
            return sentence.rpartition(semicolon)[0] + full_stop
    return sentence
