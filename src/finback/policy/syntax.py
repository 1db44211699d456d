"""A shell line as the policy sees it, whichever shell it was written for."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import cached_property

from msgspec import Struct


class Word(Struct, frozen=True):
    text: str
    """Without quotes, and with the variables whose values are known filled in."""
    source: str = ""
    exact: bool = True
    """False when part of it is only known once the line runs."""
    pattern: str | None = None
    """The glob pattern, if the shell will expand one."""


PIPED = Word("{}", "{}", exact=False)
"""Stands for names that arrive from another command, as with xargs."""


class Move(Struct, frozen=True):
    """A change of folder."""

    to: Word
    certain: bool = True


class Step(Struct, frozen=True, kw_only=True, dict=True):
    """One simple command. A wrapper and what it runs are a step each."""

    words: tuple[Word, ...] = ()
    variables: tuple[Word, ...] = ()
    """`NAME=value` in front of it."""
    reads: tuple[Word, ...] = ()
    writes: tuple[Word, ...] = ()
    moves: tuple[Move, ...] = ()
    """The changes of folder that come before it."""
    wraps: bool = False
    """It does nothing but run the steps that follow it."""
    carried: bool = False
    """It is run by a command such as `sudo` or `uv run`, and an allow rule for that covers it."""

    @cached_property
    def program(self) -> str:
        """`/bin/rm` and `RM.EXE` are both `rm`."""
        name = re.split(r"[/\\]", self.words[0].text)[-1].lower() if self.words else ""
        return name.removesuffix(".exe").removesuffix(".cmd")

    @property
    def is_on_path(self) -> bool:
        """The program is the system's one of that name, not a file that the project supplies."""
        if not self.words or not self.words[0].exact:
            return False
        return bool(re.fullmatch(r"((/usr)?/bin/)?[^/\\]+", self.words[0].text))

    @property
    def arguments(self) -> list[str]:
        return [word.text for word in self.words[1:]]

    @property
    def text(self) -> str:
        return " ".join(word.source or word.text for word in self.words)

    def operands(self, valued: Container[str] = ()) -> list[Word]:
        """The arguments that are neither options nor the values of the `valued` ones."""
        found: list[Word] = []
        rest = iter(self.words[1:])
        for word in rest:
            if word.text == "--":
                found += rest
            elif word.text in valued:
                next(rest, None)
            elif not word.text.startswith("-"):
                found.append(word)
        return found


class Script(Struct):
    steps: list[Step]
    parsed: bool = True
    """False when the line may run commands that are not among the steps."""
    sets_state: bool = False
    """It assigns a variable, defines a function or leaves something running."""
    locals: list[str] = []
    """The variables that it sets and the next line would not see. An array is `name[]`."""
    joints: list[tuple[int, int]] = []
    """Byte ranges of the top-level `&&`, `||`, `;` and line ends at which it could be cut."""

    @property
    def understood(self) -> bool:
        """All its commands were found, and none has a name that is only known as it runs."""
        programs = (step.words[0] for step in self.steps if step.words)
        return self.parsed and all(word.exact and not word.pattern for word in programs)


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def has_option(arguments: list[str], letters: str = "", *long: str) -> bool:
    """Whether one is given, also in a cluster (`-rf`) or abbreviated (`--forc`)."""
    for argument in arguments:
        if argument == "--":
            break
        if argument.startswith("--"):
            if any(name.startswith(argument[2:].partition("=")[0]) for name in long):
                return True
        elif (cluster := re.match(r"-(\w+)", argument)) and set(cluster[1]) & set(letters):
            return True
    return False
