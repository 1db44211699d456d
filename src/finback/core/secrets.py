"""Values that must reach neither the model, nor the screen, nor a trace."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from itertools import count
from typing import Protocol

from finback.core.spotting import is_strong, secrets_in

_LOOSE_ASSIGNMENT = r"""\b(\w+)\s*=\s*["']?([^\s"']+)"""


class Source(Protocol):
    """Where secrets can appear while the program runs."""

    def glance(self, secrets: Secrets, text: str, /) -> None:
        """Add what is quick to find. It is called before every text is masked."""

    async def search(self, secrets: Secrets, /) -> None:
        """Add all that there are."""


class Secrets:
    def __init__(self, *sources: Source) -> None:
        self.sources = list(sources)
        self._masks: dict[str, str] = {}
        """Each value's mask, such as `[secret:API_KEY]`."""
        self._strong: list[str] = []
        """Masked wherever they stand. The longest come first."""
        self._weak: dict[tuple[str, str], str] = {}
        """A value, and the text that must precede it, to the pattern that finds the two."""

    def add(self, name: str, value: str) -> None:
        """Treat `value` as secret whatever it is called.

        A plain word, such as the key `ollama` of a local server, is masked only beside its name.
        """
        plain = len(value) < 12 and (value.isalpha() or value.isdigit())
        if len(value) >= 6 and not plain:
            self._add_strong(name, value)
        elif value:
            self._add_weak(name, value, name)

    def learn(self, variables: Mapping[str, str | None]) -> None:
        """Add the values of secret-named variables, and the passwords inside addresses."""
        for name, whole in variables.items():
            for value, lead in secrets_in(name, (whole or "").strip()):
                if is_strong(value):
                    self._add_strong(name, value)
                else:
                    self._add_weak(name, value, lead)

    def learn_dotenv(self, text: str) -> None:
        """Add the secrets in the text of a `.env` file."""
        from dotenv.parser import parse_stream

        for entry in parse_stream(io.StringIO(text)):
            if entry.key:
                self.learn({entry.key: entry.value})
                continue
            # An old key in a comment, or one with an unclosed quote, is no less secret.
            for name, value in re.findall(_LOOSE_ASSIGNMENT, entry.original.string):
                self.learn({name: value})

    async def catch_up(self) -> None:
        """Find the secrets that have appeared, as they may have whenever a tool has run."""
        for source in tuple(self.sources):
            await source.search(self)

    def mask(self, text: str) -> str:
        for source in tuple(self.sources):
            source.glance(self, text)
        if present := [re.escape(value) for value in self._strong if value in text]:
            # A value may be part of a mask that is already there, which must stay whole.
            earlier = [re.escape(mask) for mask in tuple(self._masks.values()) if mask in text]
            text = re.sub("|".join(earlier + present), lambda m: self._masks.get(m[0], m[0]), text)
        for (value, lead), pattern in tuple(self._weak.items()):
            if lead in text:
                text = re.sub(pattern, r"\g<1>" + self._masks[value], text)
        return text

    def unmask(self, text: str) -> str:
        """Put real values back in place of the masks that `mask` made."""
        if "[secret:" not in text:
            return text
        for source in tuple(self.sources):
            source.glance(self, text)
        values = {mask: value for value, mask in tuple(self._masks.items())}
        return re.sub(r"\[secret:[\w#]+\]", lambda mask: values.get(mask[0], mask[0]), text)

    def _add_strong(self, name: str, value: str) -> None:
        """Also as quoted in a file or in JSON, and line by line for a key that has several."""
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        lines = [line for line in value.split() if "\n" in value and len(line) >= 16]
        for spelling in (value, escaped, *lines):
            self._label(name, spelling)
        self._strong = sorted({*self._strong, value, escaped, *lines}, key=len, reverse=True)

    def _add_weak(self, name: str, value: str, lead: str) -> None:
        """Masked only after `lead`, as in `PASSWORD="postgres"` or `://user:postgres`."""
        self._label(name, value)
        between = "" if lead.endswith(":") else r"""["']?[ \t]*[:=][ \t]*["']?"""
        goes_on = r"[\w(\[-]|\.\w"  # then it is a longer word, or code such as `postgres.get()`
        self._weak[value, lead] = rf"({re.escape(lead)}{between}){re.escape(value)}(?!{goes_on})"

    def _label(self, name: str, value: str) -> None:
        """Each value has a mask of its own, so that `unmask` cannot mix two up."""
        name, taken = re.sub(r"\W", "_", name), set(self._masks.values())
        mask, numbers = f"[secret:{name}]", count(2)
        while mask in taken:
            mask = f"[secret:{name}#{next(numbers)}]"
        self._masks.setdefault(value, mask)
