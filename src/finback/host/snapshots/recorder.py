"""One process's use of a workspace's store. Every method blocks, and only one runs at a time."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from finback.core.errors import StorageError
from finback.core.language import tr
from finback.host import gitfiles
from finback.host.files import count_files
from finback.host.patches import Difference
from finback.host.snapshots import prune, restore
from finback.host.snapshots.diffs import FileDiff, describe
from finback.host.snapshots.history import History
from finback.host.snapshots.plan import Plan
from finback.host.snapshots.store import Store, store_folder
from finback.host.snapshots.tracker import Tracker, finish_killed_calls
from finback.host.workspace import Workspace, is_home_or_root

T = TypeVar("T")
_FAILURES = (OSError, sqlite3.Error, msgspec.DecodeError, StorageError)


class Recorder:
    def __init__(
        self,
        workspace: Workspace,
        conversation: str,
        busy: Callable[[], bool],
        stop: threading.Event,
    ) -> None:
        """`busy` says whether background jobs are running. `stop` ends a snapshot early."""
        self.problem: str | None = None
        """Why changes cannot be recorded. It is tried again at the start of each turn."""
        self.missed: str | None = None
        """Why some change in this turn was not recorded."""
        self.tracker: Tracker | None = None
        self._workspace, self._conversation = workspace, conversation
        self._busy, self._stop = busy, stop
        self._store: Store | None = None
        self._turn, self._number = ("", ""), 0
        self._call: Sequence[str] | None = None
        """While a call runs: all that it writes, or nothing if that is not known."""

    def warm_up(self, turn_id: str, prompt: str) -> None:
        """A turn starts."""
        self._turn, self._number = (turn_id, prompt), 0
        self.problem = self.missed = None
        busy, first = self._busy(), self.tracker is None
        with self._noting_failure():
            tracker = self._tracking()
            tracker.look(thorough=True)
            if not busy:
                tracker.job_turn = None
            if first:
                prune.prune_other_stores()
            prune.prune(self._open())

    def begin(self, writes: Sequence[str]) -> Path | None:
        """A call starts, which writes only `writes` if any are given. Returns its heartbeat."""
        self.end()
        self._call = () if self._busy() else writes
        if not self.problem:
            with self._noting_failure():
                tracker = self._tracking(writes)
                self._number = self._number or self._add_turn()
                if tracker.job_turn:
                    tracker.job_turn = self._number
                tracker.look(begin=self._number, only=self._call)
                return tracker.index.heartbeat
        return None

    def end(self) -> None:
        call, self._call = self._call, None
        if call is None:
            return
        if tracker := self._working():
            busy = self._busy()
            with self._noting_failure():
                tracker.look(only=call)
                tracker.job_turn = self._number if busy else None
                prune.prune(self._open())
        self.missed = self.missed or self.problem

    def catch_up(self) -> None:
        """End the open call, and take in what background jobs have done since the last."""
        self.end()
        if (tracker := self._working()) and tracker.job_turn:
            busy = self._busy()
            with self._noting_failure():
                tracker.look()
                if not busy:
                    tracker.job_turn = None

    def has_copy(self, path: Path) -> bool:
        """Whether a file is known to be saved as it is now. It is quick, and waits for no lock."""
        with contextlib.suppress(*_FAILURES):
            return (tracker := self._working()) is not None and tracker.has_copy(str(path))
        return False

    def uncovered(self, path: Path) -> int:
        if tracker := self._working():
            with self._noting_failure():
                tracker.look(begin=tracker.index.open_turn, only=[str(path)])
                return tracker.uncovered(str(path))
        return count_files(path)

    def turn_files(self) -> list[FileDiff]:
        """What the current turn has changed so far, without the hunks."""
        if self._store and self._number:
            with self._noting_failure():
                return describe(self._store, self._store.changes(self._number), None)
            self.missed = self.problem
        return []

    def with_history(self, work: Callable[[History], T]) -> T:
        """`work` sees all that has happened up to now, also in processes that were killed."""
        with self._reporting_failure():
            self.catch_up()
            store = self._open()
            if self.tracker and self.tracker.index.open_turn:
                self.tracker.look()
            finish_killed_calls(store, self._stop, own_too=not self.tracker)
            restore.finish_killed_undo(store)
            return work(History(store, self._workspace, self._conversation))

    def apply(self, plan: Plan) -> dict[str, str]:
        failed = self.with_history(lambda history: history.apply(plan))
        if (tracker := self._working()) and (job_turn := tracker.job_turn):
            tracker.job_turn = None  # or the undo would seem to be the work of the job
            with self._noting_failure():
                tracker.look()
            tracker.job_turn = job_turn
        return failed

    def merge_in(self, differences: Sequence[Difference]) -> list[Difference]:
        with self._reporting_failure():
            return restore.merge_in(self._open(), self._workspace.root, differences)

    def close(self) -> None:
        if self.tracker:
            self.tracker.close()
        if self._store:
            self._store.close()

    def _open(self) -> Store:
        if self._store is None:
            self._store = Store(self._workspace.root)
            with contextlib.suppress(*_FAILURES):  # it stays open, and is tried again
                finish_killed_calls(self._store, self._stop, own_too=True)
        return self._store

    def _working(self) -> Tracker | None:
        return None if self.problem else self.tracker

    def _tracking(self, files: Sequence[str] = ()) -> Tracker:
        """The tracker, told of the workspace's folders and of `files`, which may lie elsewhere."""
        folders = [str(folder) for folder in self._workspace.folders]
        if not (self.tracker and self.tracker.folders == folders):
            for folder in self._workspace.folders:
                if is_home_or_root(folder):
                    raise StorageError(tr("{path} is a home or root folder", path=folder))
        store = self._open()
        self.tracker = self.tracker or Tracker(store, store.slot, self._stop)
        self.tracker.cover(folders, files)
        return self.tracker

    def _add_turn(self) -> int:
        turn_id, prompt = self._turn
        branch = gitfiles.branch(self._workspace.root)
        return self._open().add_turn(turn_id, self._conversation, prompt, branch)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self.problem = tr("The workspace has no snapshot: {cause}.", cause=self._cause(error))

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            message = tr("The undo history cannot be used: {cause}.", cause=self._cause(error))
            raise StorageError(message) from None

    def _cause(self, error: Exception) -> str:
        if isinstance(error, msgspec.DecodeError) or type(error) is sqlite3.DatabaseError:
            folder = store_folder(self._workspace.root)
            return tr("the store is damaged; delete {path} to start afresh", path=folder)
        return str(error).rstrip(".。")
