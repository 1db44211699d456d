"""What the workspace held at the last look. It stays in the store, so it costs no memory."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from finback.host.snapshots.store import Store, pack
from finback.host.snapshots.versions import Entry

unpack_entry = msgspec.msgpack.Decoder(Entry).decode


class Found(NamedTuple):
    """A path that differs between the index and the disk."""

    old: Entry | None
    new: Entry | None


class Index:
    """Only the process that holds a slot's lease changes that slot's index."""

    roots: list[str]
    """The workspace's folders, and single files elsewhere that a tool wrote."""
    open_turn: int | None
    """The turn whose call began after the last look."""
    count: int
    size: int
    """The bytes of the paths that have a copy."""

    def __init__(self, store: Store, slot: int) -> None:
        self._store, self._db, self._slot = store, store.db, slot
        self.heartbeat = store.folder / f"{slot}.beat"
        """Touched while a call runs, so that after a kill its time says when the call ended."""
        with store.writing() as db:
            if not db.execute("SELECT 1 FROM indexes WHERE id = ?", (slot,)).fetchone():
                self._start_from_first()
        self._load()

    def _start_from_first(self) -> None:
        """A second process in the same workspace need not read every file again."""
        for statement in (
            "INSERT INTO indexes SELECT ?, roots, NULL, count, size FROM indexes WHERE id = 0",
            "INSERT INTO entries SELECT ?, folder, name, entry, large FROM entries WHERE id = 0",
        ):
            self._db.execute(statement, (self._slot,))

    def _load(self) -> None:
        query = "SELECT roots, open_turn, count, size FROM indexes WHERE id = ?"
        [(roots, self.open_turn, self.count, self.size)] = self._db.execute(query, (self._slot,))
        self.roots = [os.fsdecode(name) for name in roots.split(b"\0") if name]

    def last_beat_ns(self) -> int:
        return self.heartbeat.stat().st_mtime_ns if self.heartbeat.exists() else time.time_ns()

    def get(self, path: str) -> Entry | None:
        query = "SELECT entry FROM entries WHERE id = ? AND folder = ? AND name = ?"
        row = self._db.execute(query, self._key(path)).fetchone()
        return unpack_entry(row[0]) if row else None

    def children(self, folder: str) -> dict[str, Entry]:
        query = "SELECT name, entry FROM entries WHERE id = ? AND folder = ?"
        rows = self._db.execute(query, (self._slot, os.fsencode(folder)))
        return {os.fsdecode(name): unpack_entry(entry) for name, entry in rows}

    def below(self, folder: str) -> Iterator[tuple[str, Entry]]:
        folders = [folder]
        while folders:
            folder = folders.pop()
            for name, entry in self.children(folder).items():
                yield (path := folder + os.sep + name), entry
                if entry.kind == "folder":
                    folders.append(path)

    def large(self) -> dict[str, Entry]:
        """The files that are too large to copy."""
        query = "SELECT folder, name, entry FROM entries INDEXED BY large WHERE id = ? AND large"
        return {
            os.fsdecode(os.path.join(folder, name)): unpack_entry(entry)
            for folder, name, entry in self._db.execute(query, (self._slot,))
        }

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction of the store. The attributes follow only if it succeeds."""
        with self._store.writing():
            yield
        self._load()

    def write(self, found: Mapping[str, Found], open_turn: int | None) -> None:
        """Call while `writing`."""
        insert = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)"
        delete = "DELETE FROM entries WHERE id = ? AND folder = ? AND name = ?"
        count = size = 0
        for path, (old, new) in found.items():
            if old:
                count, size = count - 1, size - old.size
            if new:
                count, size = count + 1, size + new.size
                self._db.execute(insert, (*self._key(path), pack(new), new.kind == "large"))
            else:
                self._db.execute(delete, self._key(path))
        update = "UPDATE indexes SET open_turn = ?, count = count + ?, size = size + ? WHERE id = ?"
        self._db.execute(update, (open_turn, count, size, self._slot))

    def set_roots(self, roots: list[str]) -> None:
        """What was under a former root is forgotten."""
        with self.writing():
            for root in set(self.roots) - set(roots):
                entries = [(root, self.get(root)), *self.below(root)]
                self.write({path: Found(entry, None) for path, entry in entries}, None)
            names = b"\0".join(map(os.fsencode, roots))
            self._db.execute("UPDATE indexes SET roots = ? WHERE id = ?", (names, self._slot))

    def _key(self, path: str) -> tuple[int, bytes, bytes]:
        return (self._slot, *os.path.split(os.fsencode(path)))
