"""One SQLite file for each workspace: file contents, stat indexes, and the changes of each turn."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from finback.core.errors import StorageError
from finback.core.language import tr
from finback.host.leases import try_lock
from finback.host.snapshots.notes import snapshots_dir
from finback.host.snapshots.versions import Change

CHUNK = 256 << 10
_KEY = 20
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE chunks (key BLOB PRIMARY KEY, data BLOB);
CREATE TABLE indexes (
    id INTEGER PRIMARY KEY, roots BLOB, open_turn INTEGER, count INTEGER, size INTEGER);
INSERT INTO indexes VALUES (0, x'', NULL, 0, 0);
CREATE TABLE entries (
    id INTEGER, folder BLOB, name BLOB, entry BLOB, large INTEGER,
    PRIMARY KEY (id, folder, name)) WITHOUT ROWID;
CREATE INDEX large ON entries (id) WHERE large;
CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, conversation TEXT, prompt TEXT, time REAL,
    branch TEXT, undone INTEGER DEFAULT 0, redo_order INTEGER DEFAULT 0);
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER, path BLOB, change BLOB);
CREATE INDEX changes_by_turn ON changes (turn, path);
CREATE TABLE journal (path BLOB, result BLOB);
CREATE TABLE sweeps (count INTEGER, size INTEGER);
INSERT INTO sweeps VALUES (0, 0);
COMMIT;
"""
pack = msgspec.msgpack.encode
unpack_change = msgspec.msgpack.Decoder(Change).decode


class Turn(NamedTuple):
    number: int
    id: str
    conversation: str
    prompt: str
    time: float
    branch: str
    """What git had checked out when it began."""
    undone: bool
    redo_order: int
    """Rises with each undo. 0 when there is nothing to redo."""


class Row(NamedTuple):
    id: int
    path: str
    change: Change


def store_folder(root: Path) -> Path:
    return snapshots_dir() / hashlib.sha256(os.fsencode(root)).hexdigest()[:24]


def keys(digest: bytes) -> list[bytes]:
    """A file's digest is the keys of its chunks, one after another."""
    return [digest[start : start + _KEY] for start in range(0, len(digest), _KEY)]


def size_at_most(digest: bytes) -> int:
    return len(digest) // _KEY * CHUNK


def all_stores_lock() -> FileLock:
    """Held while a store is opened or deleted."""
    snapshots_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(snapshots_dir() / "lock", timeout=60)


class Store:
    def __init__(self, root: Path) -> None:
        self.folder = store_folder(root)
        self._waiting: dict[bytes, bytes] = {}
        """Chunks not yet written: a transaction for each small file would be slow."""
        self._waiting_bytes = 0
        with all_stores_lock():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            os.utime(self.folder)
            self.slot = 0
            """Each process that has the store open holds one slot, and the index of that number."""
            while not (lease := try_lock(self.lease_file(self.slot))):
                self.slot += 1
            self._lease = lease
            self.db = sqlite3.connect(
                self.folder / "store.db", timeout=60, isolation_level=None, check_same_thread=False
            )
            self.db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;"
                "PRAGMA journal_size_limit = 8000000;"
            )
            if not self.db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.db.executescript(_SCHEMA)

    def lease_file(self, slot: int) -> Path:
        return self.folder / f"{slot}.lease"

    def close(self) -> None:
        self.db.close()
        self._lease.release()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which also saves the contents that are waiting."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            self.db.executemany("INSERT OR IGNORE INTO chunks VALUES (?, ?)", waiting.items())
            yield self.db

    def sweeps(self) -> int:
        """When this rises, contents that nothing referred to yet may be gone."""
        return int(self.db.execute("SELECT count FROM sweeps").fetchone()[0])

    def save(self, chunks: Iterable[bytes]) -> bytes:
        digest = b""
        for chunk in chunks:
            key = hashlib.sha256(chunk).digest()[:_KEY]
            digest += key
            self._waiting[key] = chunk
            self._waiting_bytes += len(chunk)
            if self._waiting_bytes > 1 << 20:
                with self.writing():
                    pass  # entering it saves them
        return digest

    def save_bytes(self, data: bytes) -> bytes:
        return self.save(data[start : start + CHUNK] for start in range(0, len(data), CHUNK))

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        for key in keys(digest):
            row = self.db.execute("SELECT data FROM chunks WHERE key = ?", (key,)).fetchone()
            data = row[0] if row else self._waiting.get(key, b"")
            if hashlib.sha256(data).digest()[:_KEY] != key:
                raise StorageError(tr("its saved copy is missing or damaged"))
            yield data

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.chunks(digest))

    def add_turn(self, turn_id: str, conversation: str, prompt: str, branch: str) -> int:
        insert = "INSERT INTO turns (id, conversation, prompt, time, branch) VALUES (?, ?, ?, ?, ?)"
        with self.writing() as db:
            row = (turn_id, conversation, prompt, time.time(), branch)
            return db.execute(insert, row).lastrowid or 0

    def turns(self) -> list[Turn]:
        """Those that changed something, newest first."""
        query = """SELECT * FROM turns WHERE EXISTS (SELECT 1 FROM changes WHERE turn = number)
            ORDER BY number DESC"""
        return [Turn(*row) for row in self.db.execute(query)]

    def changes(self, turn: int) -> list[Row]:
        """In the order in which they were made."""
        query = "SELECT id, path, change FROM changes WHERE turn = ? ORDER BY id"
        return [
            Row(number, os.fsdecode(path), unpack_change(change))
            for number, path, change in self.db.execute(query, (turn,))
        ]

    def newest_change(self) -> int:
        return int(self.db.execute("SELECT max(id) FROM changes").fetchone()[0] or 0)

    def paths_changed_since(self, change: int) -> set[str]:
        rows = self.db.execute("SELECT path FROM changes WHERE id > ?", (change,))
        return {os.fsdecode(path) for (path,) in rows}

    def add_change(self, turn: int, path: str, change: Change) -> None:
        """Call while `writing`. A change that carries on from the path's last one extends it."""
        name = os.fsencode(path)
        query = "SELECT id, change FROM changes WHERE turn = ? AND path = ? ORDER BY id DESC"
        if row := self.db.execute(query, (turn, name)).fetchone():
            last = unpack_change(row[1])
            if (last.after, last.unsure, last.undone) == (change.before, change.unsure, False):
                self.db.execute("DELETE FROM changes WHERE id = ?", (row[0],))
                change = Change(last.before, change.after, change.unsure)
        if change.before != change.after:
            insert = "INSERT INTO changes (turn, path, change) VALUES (?, ?, ?)"
            self.db.execute(insert, (turn, name, pack(change)))
