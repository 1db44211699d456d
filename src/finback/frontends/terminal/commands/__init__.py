"""Slash commands. Each is an async function, and `listing` gives it its name.

The functions are imported when the first `/` or `!` is typed.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.frontends.terminal.menus import Choice

if TYPE_CHECKING:
    from finback.app.session import Session
    from finback.frontends.terminal.controller import Controller
    from finback.frontends.terminal.draft import Entry

_NAME = re.compile(r"/([\w:-]+)(?:\s+|$)")
_OWN_COMMAND = re.compile(r"!(?!\[[^\]]*\]\()")
"""A `!` that does not begin a Markdown image."""


class Command(Struct, frozen=True):
    run: Callable[[Controller, str], Awaitable[None]]
    summary: str = ""
    usage: str = ""
    any_time: bool = False
    """It may run during a turn. Others wait for the turn to end."""


def find(entry: Entry, session: Session) -> Command | None:
    """None for a message to the model, such as one that starts with `/etc/hosts`."""
    typed = "/exit" if entry.typed.lower() in ("exit", "quit", "/quit") else entry.typed
    if _OWN_COMMAND.match(typed):
        from finback.frontends.terminal.commands.work import own_command

        return Command(own_command)
    if not (name := _NAME.match(typed)):
        return None
    from finback.frontends.terminal.commands.listing import available

    async def unknown(controller: Controller, arguments: str) -> None:
        if arguments:
            controller.screen.draft.give_back(entry.text)
        session.agent.extensions.tasks.named(name[1])  # raises if its file is malformed
        raise ConfigError(tr("There is no command /{name}; see /help.", name=name[1]))

    if found := available(session).get(name[1]):
        return found
    # Chinese puts no space after a path, so `/etc目录` begins a sentence.
    return Command(unknown, any_time=True) if name[1].isascii() else None


def arguments_of(entry: Entry) -> str:
    name = _NAME.match(entry.text)
    return entry.text[name.end() if name else 1 :].strip()


def suggest(typed: str, session: Session) -> list[Choice]:
    if not re.fullmatch(r"/[\w:-]*", typed):
        return []
    from finback.frontends.terminal.commands.listing import available

    start, known = typed[1:].lower(), available(session)
    names = [name for name in known if start in name.lower()]
    names.sort(key=lambda name: (name != start, not name.startswith(start)))
    return [Choice(f"/{name}", " ".join(known[name].summary.split()), typed) for name in names]
