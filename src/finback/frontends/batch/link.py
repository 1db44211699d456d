"""How a running job keeps in touch with the batch, which holds the budget and the pace."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable

from msgspec import Struct

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.limits import Limits, Meter
from finback.core.errors import ModelError, Stopped
from finback.core.events import Event, Nested, Retrying
from finback.core.language import tr
from finback.core.messages import Usage, UserMessage
from finback.core.threads import in_thread
from finback.llm.failures import Transient

SECONDS_BETWEEN_REPORTS = 0.5


class Report(Struct, frozen=True):
    job: int
    usd: float = 0
    """Spent since the last report."""
    concurrency: int | None = None
    """The account's limit, when a request was refused for it."""


class Order(Struct, frozen=True):
    wait: bool = False
    out_of_money: bool = False
    cancel: bool = False


Send = Callable[[Report], Order]
"""Blocks for the answer. Each job has a thread of its own, so no other job waits."""


class Link(Meter, TurnHooks):
    """The parent of the job's meter, so that subagents and web fees count as well."""

    def __init__(self, job: int, send: Send, budget: float | None) -> None:
        super().__init__(Limits(max_budget_usd=budget))  # so that a model with no price is refused
        self.stopped = False
        """The batch ended the job, rather than a limit of the task's own."""
        self.chat: Conversation | None = None
        self._job, self._send, self._sending = job, send, threading.Lock()

    def report(self, usd: float = 0, concurrency: int | None = None) -> Order:
        with self._sending:
            return self._send(Report(self._job, usd, concurrency))

    def spend(self, usage: Usage, steps: int = 0) -> None:
        if usage.usd:
            self.report(usage.usd)

    def check(self) -> None:
        self._obey(self.report())

    def _obey(self, order: Order) -> None:
        if order.cancel or order.out_of_money:
            self.stopped = True
            if order.cancel:
                raise Stopped("cancelled", tr("Interrupted."))
            raise Stopped("max_budget", tr("The batch's budget is spent."))

    async def until_cancelled(self) -> None:
        while not (await in_thread(self.report)).cancel:
            await asyncio.sleep(SECONDS_BETWEEN_REPORTS)
        self.stopped = True

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self.chat, chat.meter.parent = chat, self
        chat.listeners.append(self._observe)

    async def before_request(self, chat: Conversation) -> None:
        while (order := self.report()).wait:
            await asyncio.sleep(SECONDS_BETWEEN_REPORTS)
        self._obey(order)

    async def recover(self, chat: Conversation, error: ModelError) -> bool:
        """A job that other workers kept out of the account has not failed; it waits its turn."""
        if isinstance(error, Transient) and error.concurrency is not None:
            return self.report(concurrency=error.concurrency).wait
        return False

    def _observe(self, event: Event) -> None:
        if isinstance(event, Nested):
            self._observe(event.event)
        elif isinstance(event, Retrying) and event.concurrency is not None:
            self.report(concurrency=event.concurrency)
