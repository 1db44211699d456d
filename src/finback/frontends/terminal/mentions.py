"""`@path`: finding a file by a few of its letters, and attaching it to a message."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.tool import ToolContext, ToolOutput
from finback.app.session import Session
from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.core.language import tr
from finback.core.messages import Image, UserMessage, note
from finback.core.threads import in_thread
from finback.frontends.terminal.draft import Entry
from finback.frontends.terminal.lines import DIM, GOOD, WARNING, clip
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.screen import Screen
from finback.host.search import list_files
from finback.llm.prices import spec_for

FRESH_SECONDS, SUGGESTIONS = 5, 30
_AT = r"(?<![A-Za-z0-9_.@-])@"
_MENTION = re.compile(_AT + r'(?:"([^"\n]+)"|([^\s"]+))')
_BEING_TYPED = re.compile(_AT + r"""("[^"\n]*|[^\s"]*)$""")


class FileFinder:
    def __init__(self, folder: Path, on_listed: Callable[[], None]) -> None:
        self._folder, self._on_listed = folder, on_listed
        self._files: list[str] = []
        self._listing: asyncio.Task[None] | None = None
        self._listed = float("-inf")

    def suggest(self, before_caret: str) -> list[Choice]:
        if not (typed := _BEING_TYPED.search(before_caret[-500:])):
            return []
        if not self._listing and time.monotonic() - self._listed > FRESH_SECONDS:
            self._listing = asyncio.create_task(self._list())
        found = best_matches(typed[1].lstrip('"'), self._files)
        labels = (f'@"{path}"' if " " in path else f"@{path}" for path in found)
        return [Choice(label, replaces=typed[0]) for label in labels]

    async def _list(self) -> None:
        self._files = await in_thread(lambda: list_files(self._folder))
        self._listing, self._listed = None, time.monotonic()
        self._on_listed()


def best_matches(query: str, paths: list[str]) -> list[str]:
    """Paths that hold the query's letters in order: best in the name, then in one piece."""
    query = query.lower().replace("\\", "/")
    letters = (re.escape(letter) for letter in query)
    fits = re.compile("".join(f"[^{letter}]*+{letter}" for letter in letters), re.I).match

    found = sorted(filter(fits, paths), key=len)
    tests: list[Callable[[str], object]] = [
        lambda path: path.rpartition("/")[2].startswith(query),
        lambda path: query in path.rpartition("/")[2],
        lambda path: query in path,
        lambda path: fits(path.rpartition("/")[2]),
    ]
    better = (path for test in tests for path in found if test(path.lower()))
    best = [*islice(better, len(tests) * SUGGESTIONS), *found[:SUGGESTIONS]]
    return list(dict.fromkeys(best))[:SUGGESTIONS]


class Attachments(TurnHooks):
    """Text reaches the model as a note, but only once its message has passed the user's hooks."""

    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._held: dict[str, list[UserMessage]] = {}

    async def collect(self, entry: Entry) -> list[Image]:
        """Read the files that a message mentions. Its images are returned."""
        session, screen = self._session, self._screen
        notes, images = self._held.setdefault(entry.text, []), list[Image]()
        notes.clear()
        names = (quoted or bare for quoted, bare in _MENTION.findall(entry.typed))
        for path in dict.fromkeys(filter(None, (_existing(name, session) for name in names))):
            name = session.agent.workspace.show(path)
            try:
                output = await self._read(path)
            except (ToolError, OSError) as error:
                screen.say(tr("{path} is not attached: {cause}", path=name, cause=error), WARNING)
                continue
            if not output.images:
                notes.append(note("file", f"The user attached {name}:\n{output.text}"))
            images += output.images
            line = [(GOOD, "● "), (DIM, tr("attached {path}", path=name))]
            screen.print([clip(line, screen.width)])
        return images

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        for attached in self._held.pop(message.text, ()):
            chat.add(attached)

    async def screen(self, chat: Conversation, message: UserMessage) -> UserMessage:
        chat.queued += self._held.pop(message.text, ())
        return message

    async def _read(self, path: Path) -> ToolOutput:
        agent = self._session.agent
        read = agent.tools.get("read")  # one that forwards only holds the place of a tool that went
        if not read or read.forward or agent.permissions.paths.is_hidden(path):
            raise ToolError(tr("Reading it is not allowed."))
        await agent.secrets.catch_up()
        context = ToolContext(grants=Grants(read=(path,)), secrets=agent.secrets)
        output = await read.run(read.validate({"file_path": str(path)}), context)
        if output.images and not spec_for(agent.options.model, agent.options.models).images:
            raise ToolError(tr("This model cannot see images."))
        return output


def _existing(name: str, session: Session) -> Path | None:
    """Punctuation may follow a name, and in Chinese so may the next word, with no space."""
    if "\0" in name:
        return None
    stops = [stop.start() for stop in re.finditer(r"[,.;:!?)]+$|[^\0-~]", name[:300])]
    ends = [len(name), *reversed(stops)]
    paths = (session.agent.workspace.resolve(name[:end]) for end in ends if end)
    return next((path for path in paths if os.path.exists(path)), None)
