"""How to ask a model."""

from __future__ import annotations

from typing import Any, get_args

from msgspec import Struct

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.model import Effort, WireProtocol
from finback.llm.prices import spec_for

DEFAULT_MODEL = "deepseek-flash"


class ModelOptions(Struct, frozen=True, kw_only=True):
    model: str = DEFAULT_MODEL
    effort: Effort = "high"
    protocol: WireProtocol = "chat"
    temperature: float | None = None
    max_tokens: int | None = None
    tool_choice: str | None = None
    """One of auto, none, required, or a tool's name. The last two bind a turn's first reply."""
    first_token_timeout: float = 300
    stall_timeout: float = 90
    retries: int = 5
    models: dict[str, dict[str, Any]] = {}
    """For each model id, fields of `prices.ModelSpec` to override."""

    def __post_init__(self) -> None:
        most = spec_for(self.model, self.models).max_output
        for model in self.models:  # raises if its settings are wrong
            spec_for(model, self.models)
        efforts, protocols = get_args(Effort), get_args(WireProtocol)
        self._check("model", bool(self.model), tr("a model's name"))
        self._check("effort", self.effort in efforts, ", ".join(efforts))
        self._check("protocol", self.protocol in protocols, ", ".join(protocols))
        if self.temperature is not None:
            self._check("temperature", _within(self.temperature, 0, 2), "0-2")
        if self.max_tokens is not None:
            self._check("max_tokens", _whole(self.max_tokens, 1, most), f"1-{most}")
        if self.tool_choice is not None:
            choices = tr("auto, none, required or a tool's name")
            self._check("tool_choice", isinstance(self.tool_choice, str), choices)
        for name in ("first_token_timeout", "stall_timeout"):
            self._check(name, _within(getattr(self, name), 0.001, 86400), "0.001-86400")
        self._check("retries", _whole(self.retries, 0, 100), "0-100")

    def _check(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise ConfigError(
                tr(
                    "{name} cannot be {value!r}; it takes {expected}.",
                    name=name,
                    value=getattr(self, name),
                    expected=expected,
                )
            )


def _within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high


def _whole(value: object, low: int, high: int) -> bool:
    return isinstance(value, int) and _within(value, low, high)
