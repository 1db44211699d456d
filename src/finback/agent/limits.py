"""Steps and money spent in a turn, checked in one place."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from finback.core.errors import ConfigError, ModelError, Stopped
from finback.core.language import tr
from finback.core.messages import Usage


class Limits(Struct, frozen=True):
    max_steps: int | None = None
    timeout: float | None = None
    max_budget_usd: float | None = None


class Meter:
    """What an agent spends also counts on the meter of whoever started it."""

    def __init__(self, limits: Limits | None = None, parent: Meter | None = None) -> None:
        self.limits = limits or Limits()
        self.parent = parent
        self.usage = Usage()
        self.steps = 0

    def spend(self, usage: Usage, steps: int = 0) -> None:
        self.usage += usage
        self.steps += steps
        if self.parent:
            self.parent.spend(usage, steps)

    @contextmanager
    def billing_failure(self) -> Iterator[None]:
        """Put it around a model's stream: a reply that fails or is cancelled is billed too."""
        try:
            yield
        except (ModelError, CancelledError) as error:
            self.spend(getattr(error, "usage", Usage()))
            raise

    def take_step(self) -> None:
        """Count a request before it is sent, so that agents running together cannot overshoot."""
        self.check()
        self.spend(Usage(), steps=1)

    def require_price(self, model: str, bill: Usage) -> None:
        """Only a reply shows that a budget cannot work, since some servers state the cost."""
        if self.limits.max_budget_usd is not None and bill.output and not bill.usd:
            raise ConfigError(
                tr(
                    "A budget needs the price of {model}; set usd = [hit, miss, output] under "
                    '[models."{model}"] in settings.toml, or limit steps or time instead.',
                    model=model,
                )
            )
        if self.parent:
            self.parent.require_price(model, bill)

    def check(self) -> None:
        """Raises `Stopped` once this meter, or one above it, is at a limit."""
        if (steps := self.limits.max_steps) is not None and self.steps >= steps:
            raise Stopped("max_steps", tr("Stopped at the step limit of {steps}.", steps=steps))
        self.check_budget()
        if self.parent:
            self.parent.check()

    def check_budget(self) -> None:
        if (budget := self.limits.max_budget_usd) is not None and self.usage.usd >= budget:
            raise Stopped("max_budget", tr("Stopped at the budget of ${budget:g}.", budget=budget))
        if self.parent:
            self.parent.check_budget()
