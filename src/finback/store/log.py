"""Writing one conversation."""

from __future__ import annotations

import os
import sqlite3
import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from finback.core.errors import ConfigError
from finback.core.events import (
    CallOutput,
    Event,
    Nested,
    ReasoningDelta,
    StateChanged,
    TextDelta,
    TurnEnded,
    TurnStarted,
)
from finback.core.language import tr
from finback.core.messages import ToolSpec
from finback.core.model import Effort, WireProtocol
from finback.store.database import Database

_PASSING = (TextDelta, ReasoningDelta, CallOutput, StateChanged)
"""For the screen only, and never stored."""
_encode = msgspec.json.Encoder().encode


class Header(Struct, frozen=True, kw_only=True):
    """The start of the prompt. It is stored, so that a resumed conversation finds its cache."""

    system: str
    tools: tuple[ToolSpec, ...]
    model: str
    effort: Effort
    protocol: WireProtocol
    server_model: str | None = None
    """What `LLM_MODEL_ID` was. Once that changes, `model` may no longer exist."""


class Log:
    """A `Journal`. While it is open, no other process can write the same conversation."""

    def __init__(self, database: Database, id: str, folder: str) -> None:
        self.id = id
        self.header: Header | None = None
        self._database, self._folder = database, folder
        self._pending: list[tuple[str, float, str, str]] = []
        self._title = ""
        """Set while the start of a turn is pending. The first one names the conversation."""
        self._saved_header: Header | None = None
        self._lock = _hold_lock(database, id)
        with database.failures():
            found = database.sql.execute("SELECT 1 FROM conversations WHERE id = ?", (id,))
            self._stored = bool(found.fetchall())

    def record(self, event: Event) -> None:
        inner = event
        while isinstance(inner, Nested):
            inner = inner.event
        if isinstance(inner, _PASSING):
            return
        if isinstance(event, TurnStarted):
            self._title = self._title or " ".join(event.text.split()) or "-"
        if isinstance(event, TurnEnded):
            event = replace(event, output=msgspec.UNSET)  # any Python value; its JSON is in `text`
        self._pending.append((self.id, time.time(), type(event).__name__, _encode(event).decode()))

    def commit(self) -> None:
        if not self._pending or not (self._title or self._stored):
            return
        now = time.time()
        with self._database.transaction() as sql:
            if self.header is not self._saved_header:
                sql.execute(
                    "INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET header = excluded.header",
                    (self.id, self._folder, self._title, now, now, _encode(self.header).decode()),
                )
            if self._title:  # a turn has started, which makes this the latest conversation
                sql.execute("UPDATE conversations SET updated = ? WHERE id = ?", (now, self.id))
            sql.executemany(
                "INSERT INTO events (conversation, at, kind, body) VALUES (?, ?, ?, ?)",
                self._pending,
            )
        self._pending, self._saved_header, self._title = [], self.header, ""
        self._stored = True

    def close(self) -> None:
        self._lock.close()


def _hold_lock(database: Database, id: str) -> sqlite3.Connection:
    """An open transaction on an empty file is a portable lock that ends with the process."""
    with database.failures():
        locks = database.path.with_name("locks")
        locks.mkdir(exist_ok=True)
        lock = sqlite3.connect(locks / id, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise ConfigError(
                tr(
                    "Conversation {id} is open in another finback; "
                    "close that one, or add --fork-session to go on from a copy.",
                    id=id,
                )
            ) from None
    return lock


def new_id() -> str:
    """In the shape of a random UUID, which scripts written for Claude Code expect.

    The `uuid` module is slow to import.
    """
    h = os.urandom(16).hex()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"
