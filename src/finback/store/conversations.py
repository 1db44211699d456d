"""Finding, reading and forking stored conversations."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from finback.core.errors import ConfigError, StorageError
from finback.core.events import (
    CallFinished,
    CallStarted,
    Event,
    Replied,
    Rewritten,
    Said,
    TurnStarted,
)
from finback.core.history import interrupted, message_of
from finback.core.language import tr
from finback.core.messages import Message, ToolCall, UserMessage
from finback.store.database import Database
from finback.store.log import Header, Log, new_id

_END = 2**62
"""A `seq` past every event."""


class Summary(Struct, frozen=True):
    id: str
    folder: str
    title: str
    created: float
    updated: float


class Entry(Struct, frozen=True):
    seq: int
    at: float
    event: Event


class Store:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder)
        self.damaged = 0
        """How many records could not be read, and were passed over."""

    def open(self, id: str, folder: Path) -> Log:
        """Become the one writer of a conversation. A new one is stored once something happens."""
        return Log(self.database, id, _key(folder))

    def recent(self, folder: Path | None = None, limit: int = -1) -> list[Summary]:
        """Newest first, in one folder or in all. A `limit` of -1 is none."""
        if folder is None:
            return self._summaries("TRUE", (), limit)
        return self._summaries("folder = ?", (_key(folder),), limit)

    def find(self, id: str | None, folder: Path) -> Summary:
        """By the start of its id, or else the latest in `folder`."""
        if not id:
            if found := self.recent(folder, limit=1):
                return found[0]
            raise ConfigError(tr("There is no conversation in {folder} yet.", folder=folder))
        found = self._summaries("instr(id, ?) = 1", (_key(id.strip().lower()),), limit=2)
        if not found:
            raise ConfigError(tr("No conversation has the id {id}; see `finback history`.", id=id))
        if len(found) > 1:
            raise ConfigError(tr("More than one conversation's id starts with {id}.", id=id))
        return found[0]

    def header(self, id: str) -> Header:
        with self.database.failures():
            query = self.database.sql.execute(
                "SELECT header FROM conversations WHERE id = ?", (id,)
            )
            try:
                return msgspec.json.decode(query.fetchone()[0], type=Header)
            except msgspec.DecodeError:
                raise StorageError(tr("Conversation {id} is damaged.", id=id)) from None

    def entries(
        self,
        id: str,
        *kinds: type[Event],
        start: int = 0,
        end: int = _END,
        latest_first: bool = False,
    ) -> Iterator[Entry]:
        """Events with `start <= seq < end`; of all kinds, unless some are named."""
        names = [kind.__name__ for kind in kinds]
        query = (
            "SELECT seq, at, CAST(body AS BLOB) FROM events "
            "WHERE conversation = ? AND seq >= ? AND seq < ?"
        )
        if names:
            query += f" AND kind IN ({','.join('?' for _ in names)})"
        query += " ORDER BY seq DESC" if latest_first else " ORDER BY seq"
        decode = msgspec.json.Decoder(Event).decode
        with self.database.failures():
            for seq, at, body in self.database.sql.execute(query, (id, start, end, *names)):
                try:
                    yield Entry(seq, at, decode(body))
                except (msgspec.DecodeError, UnicodeError):
                    self.damaged += 1

    def latest(self, id: str, *kinds: type[Event], end: int = _END) -> Entry | None:
        return next(self.entries(id, *kinds, end=end, latest_first=True), None)

    def history(self, id: str, end: int = _END) -> tuple[list[Message], list[CallFinished]]:
        """What the model had been sent by `end`, and results for the calls that a crash left open.

        Nothing before the last rewrite is read, however long the conversation is.
        """
        rewrite = self.latest(id, Rewritten, end=end)
        messages: list[Message] = []
        waiting: dict[str, ToolCall] = {}
        started: set[str] = set()
        for entry in self.entries(id, start=rewrite.seq if rewrite else 0, end=end):
            match event := entry.event:
                case Rewritten():
                    messages = list(event.messages)
                case Replied():
                    waiting, started = {call.id: call for call in event.message.calls}, set()
                case CallStarted():
                    started.add(event.call.id)
                case CallFinished():
                    waiting.pop(event.call.id, None)
                case TurnStarted():
                    waiting = {}
            if message := message_of(event):
                messages.append(message)
        owed = [CallFinished(c, interrupted(c, c.id in started)) for c in waiting.values()]
        return messages, owed

    def unfinished_aside(self, id: str) -> int | None:
        """The start of the last turn, if it had a fresh context and a crash left that in place."""
        found = None
        if turn := self.latest(id, TurnStarted):
            for entry in self.entries(id, Said, Rewritten, start=turn.seq):
                match entry.event:
                    case Said(UserMessage(note="aside")):
                        found = turn.seq
                    case Rewritten(reason="aside"):
                        found = None
        return found

    def turns(self, id: str) -> list[tuple[int, TurnStarted]]:
        """Each turn that has not been rewound, with its `seq`."""
        turns: list[tuple[int, TurnStarted]] = []
        for entry in self.entries(id, TurnStarted, Rewritten):
            if isinstance(entry.event, TurnStarted):
                turns.append((entry.seq, entry.event))
            elif isinstance(entry.event, Rewritten):
                ids = [turn.turn_id for _, turn in turns]
                if entry.event.before_turn in ids:
                    del turns[ids.index(entry.event.before_turn) :]
        return turns

    def fork(self, id: str, folder: Path) -> str:
        copy, now = new_id(), time.time()
        with self.database.transaction() as sql:
            sql.execute(
                "INSERT INTO conversations SELECT ?, ?, title, ?, ?, header "
                "FROM conversations WHERE id = ?",
                (copy, _key(folder), now, now, id),
            )
            sql.execute(
                "INSERT INTO events (conversation, at, kind, body) "
                "SELECT ?, at, kind, body FROM events WHERE conversation = ? ORDER BY seq",
                (copy, id),
            )
        return copy

    def close(self) -> None:
        self.database.sql.close()

    def _summaries(self, condition: str, values: tuple[str, ...], limit: int) -> list[Summary]:
        query = (
            "SELECT id, folder, title, created, updated FROM conversations "
            f"WHERE {condition} ORDER BY updated DESC LIMIT ?"
        )
        with self.database.failures():
            return [Summary(*row) for row in self.database.sql.execute(query, (*values, limit))]


def _key(name: Path | str) -> str:
    """A folder's name need not be valid Unicode, and SQLite's text must be."""
    return str(name).encode(errors="backslashreplace").decode()
