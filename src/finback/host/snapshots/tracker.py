"""Whose change was it? What changes while a call runs is the turn's, and the rest is the user's."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from finback.host import places
from finback.host.files import count_files
from finback.host.leases import try_lock
from finback.host.snapshots import disk
from finback.host.snapshots.disposable import is_disposable
from finback.host.snapshots.index import Index
from finback.host.snapshots.notes import snapshots_dir
from finback.host.snapshots.scan import Scan
from finback.host.snapshots.store import Store
from finback.host.snapshots.versions import Change, Entry, is_saved
from finback.host.snapshots.watch import Watcher
from finback.host.workspace import within

_BEAT_SLACK_NS = 500_000_000
_FILES_AT_ONCE = 1000


class Tracker:
    def __init__(self, store: Store, slot: int, stop: threading.Event) -> None:
        self.index = Index(store, slot)
        self.job_turn: int | None = None
        """The turn whose background job may be writing between calls."""
        self.changes = 0
        """Rises whenever a change is put down to a turn."""
        self.folders: list[str] = []
        self.oversized: list[Path] = []
        """Files too large to copy, other than those that a call made."""
        self.repositories: list[Path] = []
        """Each `.git`, whether a folder or a file."""
        self._store, self._stop = store, stop
        self._ours = {str(p) for p in (places.data_dir(), places.cache_dir(), snapshots_dir())}
        self._watcher = Watcher()
        self._restless: set[str] = set()
        """Paths that every look visits, since the watcher does not hear of their changes."""
        self._made: set[str] = set()
        """Large files that are a call's own output."""
        self._complete = False
        """The index covers all of the roots, so a path that it lacks is new."""
        self._in_step = False
        """The watcher has seen all that happened since the index was right."""
        self._late = self.index.open_turn is not None
        """The open call ended some time ago, with a kill or a failed look."""
        self._newest_change = store.newest_change()
        """Later ones in the store are another finback's."""

    def cover(self, folders: list[str], files: Iterable[str] = ()) -> None:
        """Say what to keep track of."""
        if self.index.open_turn:
            self.look()
        if folders != self.folders:
            self._set_roots(folders)
            self._watcher.close()
            self._watcher, self.folders, self._in_step = Watcher(folders), folders, False
        for file in files:
            if file not in self.index.roots and not self._reaches(file) and not os.path.isdir(file):
                self._set_roots([*self.index.roots, file])

    def _reaches(self, path: str) -> bool:
        return within(path, self.folders) and is_saved(self._holder(path)[1])

    def _holder(self, path: str) -> tuple[str, Entry | None]:
        """The nearest thing above `path` that the index knows."""
        for parent in map(str, Path(path).parents):
            if entry := self.index.get(parent):
                return parent, entry
        return "", None

    def _set_roots(self, roots: list[str]) -> None:
        if self.job_turn and self._complete:
            self.look()
        self.index.set_roots(roots)
        self._complete = False

    def look(
        self, *, begin: int | None = None, only: Sequence[str] = (), thorough: bool = False
    ) -> None:
        """Bring the index up to date, and end the call that is open.

        `begin` is the turn whose call starts now. `only` is all that the call writes, if that is
        known. A `thorough` look does not rely on the watcher.
        """
        try:
            while not self._try_to_look(begin, () if self.job_turn else only, thorough):
                self._in_step = False
        except BaseException:
            self._in_step, self._late = False, self.index.open_turn is not None
            raise
        self._complete, self._in_step, self._late = True, True, False
        self._newest_change = self._store.newest_change()
        self.oversized = [Path(path) for path in sorted(self.index.large().keys() - self._made)]
        self.repositories = [Path(p) for p in sorted(self._restless) if p.endswith(os.sep + ".git")]
        if begin:
            self.index.heartbeat.touch()

    def _try_to_look(self, begin: int | None, only: Sequence[str], thorough: bool) -> bool:
        """False if it must be done again, from the top."""
        sweeps, roots = self._store.sweeps(), self.index.roots
        scan = Scan(self.index, self._watcher, self._ours, self._stop, thorough)
        paths = self._paths_to_visit(only, thorough)
        for path in sorted(paths):
            scan.visit(path)
        if paths.issuperset(roots):
            self._restless = set()
        elif any(map(os.path.isfile, scan.restless - self._restless)):
            return False  # a new hard link, whose other names could be anywhere
        self._restless |= scan.restless
        scan.check_room(self._store)
        turn = self.index.open_turn or (self.job_turn if self._complete else None)
        # A turn's changes are saved whole or not at all. Mere copying is saved as it goes.
        while not turn and len(scan.unread) > _FILES_AT_ONCE:
            scan.read(self._store, _FILES_AT_ONCE)
            if not self._commit(scan, sweeps, None, None):
                return False
        scan.read(self._store, len(scan.unread))
        return self._commit(scan, sweeps, turn, begin)

    def _paths_to_visit(self, only: Sequence[str], thorough: bool) -> set[str]:
        """As few as will do: those that the watcher or the call names, or else all the roots."""
        touched, roots = self._watcher.changed(), set(self.index.roots)
        if thorough or not self._in_step:
            return roots
        unwatched = roots - set(self.folders)
        if touched is not None:
            paths = touched | self._restless
            listed = set(filter(self._is_listed, {os.path.dirname(path) for path in paths}))
            return unwatched | {path for path in paths if os.path.dirname(path) in listed}
        if only and not self._watcher.active:
            return unwatched | {self._first_unknown(path) for path in (*only, *self._restless)}
        return roots

    def _is_listed(self, folder: str) -> bool:
        entry = self.index.get(folder)
        return entry is not None and entry.kind == "folder"

    def _first_unknown(self, path: str) -> str:
        """Writing a file may make the folders above it too."""
        roots = self.index.roots
        while path not in roots and not self._is_listed(os.path.dirname(path)):
            if path == os.path.dirname(path):
                return roots[0]
            path = os.path.dirname(path)
        return path

    def _commit(self, scan: Scan, sweeps: int, turn: int | None, begin: int | None) -> bool:
        """False if another process has pruned the store, and with it the new copies."""
        if not scan.found and begin == self.index.open_turn:
            return True
        with self.index.writing():
            if self._store.sweeps() != sweeps:
                return False
            if turn:
                self._attribute(scan, turn)
            self.index.write(scan.found, begin)
        scan.found.clear()
        return True

    def _attribute(self, scan: Scan, turn: int) -> None:
        """Put what the scan found down to `turn`."""
        by_others = self._store.paths_changed_since(self._newest_change)
        not_made = {_inode(e) for path, e in self.index.large().items() if path not in self._made}
        for path, (old, new) in scan.found.items():
            before, after = old.version if old else None, new.version if new else None
            if before == after or path in scan.unknown or _is_routine(old, new):
                continue
            sure = path not in by_others and self._changed_during_call(path)
            if sure and new and new.kind == "large" and _inode(new) not in not_made:
                self._made.add(path)
            change = Change(before, after, unsure=not sure)
            self._store.add_change(turn, path, change)
            if not change.kinds <= {"disposable", "repository", "special"}:
                self.changes += 1

    def _changed_during_call(self, path: str) -> bool:
        if self._late and (info := disk.lstat(path)):
            return disk.changed_at(info) <= self.index.last_beat_ns() + _BEAT_SLACK_NS
        return self.index.open_turn is not None

    def has_copy(self, path: str) -> bool:
        """Whether the watcher vouches that a file is still as it was saved."""
        if not (self._in_step and self._watcher.is_quiet()):
            return False
        if path in self._restless or path in self.index.roots:  # it does not see these
            return False
        entry = self.index.get(path)
        return entry is not None and entry.kind == "file"

    def uncovered(self, path: str) -> int:
        """How many files at or under `path` have no copy in the store."""
        if entry := self.index.get(path):
            entries = [(path, entry), *self.index.below(path)]
            return sum(count_files(p) for p, e in entries if not _is_expendable(p, e))
        holder, entry = self._holder(path)
        if entry and entry.kind == "disposable" and _is_expendable(holder, entry):
            return 0
        return count_files(path)

    def close(self) -> None:
        self._watcher.close()


def _inode(large_file: Entry) -> bytes:
    """It is kept through a rename or an append."""
    return large_file.digest.split()[0]


def _is_expendable(path: str, entry: Entry) -> bool:
    if entry.kind == "disposable":
        return is_disposable(path)
    return is_saved(entry) or entry.kind == "special"


def _is_routine(old: Entry | None, new: Entry | None) -> bool:
    """Work inside a repository's own folder or a disposable one is not a change to the project."""
    return bool(old and new and old.kind == new.kind and new.kind in ("repository", "disposable"))


def finish_killed_calls(store: Store, stop: threading.Event, *, own_too: bool) -> None:
    """Put down to their turns the changes of calls whose processes died."""
    for (slot,) in store.db.execute("SELECT id FROM indexes WHERE open_turn").fetchall():
        if slot == store.slot:
            if own_too:
                Tracker(store, slot, stop).look()
        elif lease := try_lock(store.lease_file(slot)):
            try:
                Tracker(store, slot, stop).look()
            finally:
                lease.release()
