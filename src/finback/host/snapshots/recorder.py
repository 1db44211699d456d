"""One process's use of a workspace's store. Every method blocks, and all run on one thread."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from finback.core.errors import StorageError
from finback.core.language import tr
from finback.core.secrets import Secrets
from finback.host import gitfiles
from finback.host.files import count_files
from finback.host.patches import Difference
from finback.host.snapshots import prune, restore
from finback.host.snapshots.diffs import FileDiff, by_file, describe, learn_secrets
from finback.host.snapshots.history import History, Pick
from finback.host.snapshots.notes import leave_note
from finback.host.snapshots.plan import Plan
from finback.host.snapshots.store import Store, Turn, store_folder
from finback.host.snapshots.tracker import Tracker, finish_killed_calls
from finback.host.workspace import Workspace, is_home_or_root

FAILURES = (OSError, sqlite3.Error, msgspec.DecodeError, StorageError)


def cause_of(error: Exception, root: Path) -> str:
    if isinstance(error, msgspec.DecodeError) or type(error) is sqlite3.DatabaseError:
        return tr("the store is damaged; delete {path} to start afresh", path=store_folder(root))
    return str(error).rstrip(".。")


class Recorder:
    def __init__(self, workspace: Workspace, conversation: str, stop: threading.Event) -> None:
        self.problem: str | None = None
        """Why changes cannot be recorded. It is tried again at the start of each turn."""
        self.missed: str | None = None
        """Why some change in this turn was not recorded."""
        self.oversized: tuple[Path, ...] = ()
        self.repositories: tuple[Path, ...] = ()
        self._workspace, self._conversation, self._stop = workspace, conversation, stop
        self._store: Store | None = None
        self._tracker: Tracker | None = None
        self._turn, self._number = ("", ""), 0
        self._call: Sequence[str] | None = None
        """While a call runs: all that it writes, or nothing if that is not known."""

    @property
    def changes(self) -> int:
        return self._tracker.changes if self._tracker else 0

    def _open(self) -> Store:
        if self._store is None:
            self._store = Store(self._workspace.root)
            with contextlib.suppress(*FAILURES):  # it stays open, and is tried again
                finish_killed_calls(self._store, self._stop, own_too=True)
        return self._store

    def _tracking(self, files: Sequence[str] = ()) -> Tracker:
        folders = self._workspace.folders
        for folder in folders:
            if is_home_or_root(folder):
                raise StorageError(tr("{path} is a home or root folder", path=folder))
        store = self._open()
        self._tracker = self._tracker or Tracker(store, store.slot, self._stop)
        self._tracker.cover([str(folder) for folder in folders], files)
        return self._tracker

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
            if self._tracker:
                self.oversized = tuple(map(Path, self._tracker.oversized()))
                self.repositories = tuple(map(Path, self._tracker.repositories()))
        except FAILURES as error:
            cause = cause_of(error, self._workspace.root)
            self.problem = tr("The workspace has no snapshot: {cause}.", cause=cause)

    def warm_up(self, turn_id: str, prompt: str, busy: bool) -> None:
        """A turn starts. Here and below, `busy` says whether background jobs are running."""
        self._turn, self._number = (turn_id, prompt), 0
        self.problem = self.missed = None
        with self._noting_failure():
            first = self._tracker is None
            tracker = self._tracking()
            tracker.look(thorough=True)
            if not busy:
                tracker.job_turn = None
            if first:
                prune.prune_other_stores()
            prune.prune(self._open())

    def begin(self, writes: Sequence[str], busy: bool) -> Path | None:
        """A call starts, which writes only `writes` if any are given. Returns its heartbeat."""
        self.end(busy)
        self._call = () if busy else writes
        if not self.problem:
            with self._noting_failure():
                tracker = self._tracking(writes)
                self._number = self._number or self._add_turn()
                if tracker.job_turn:
                    tracker.job_turn = self._number
                tracker.look(begin=self._number, only=self._call)
                return tracker.index.heartbeat
        return None

    def _add_turn(self) -> int:
        turn_id, prompt = self._turn
        branch = gitfiles.branch(self._workspace.root)
        return self._open().add_turn(turn_id, self._conversation, prompt, branch)

    def end(self, busy: bool) -> None:
        call, self._call = self._call, None
        if call is None:
            return
        if self._tracker and not self.problem:
            with self._noting_failure():
                self._tracker.look(only=call)
                self._tracker.job_turn = self._number if busy else None
                prune.prune(self._open())
        self.missed = self.missed or self.problem

    def catch_up(self, busy: bool) -> None:
        """End the open call, and take in what background jobs have done since the last."""
        self.end(busy)
        if self._tracker and self._tracker.job_turn and not self.problem:
            with self._noting_failure():
                self._tracker.look()
                if not busy:
                    self._tracker.job_turn = None

    def uncovered(self, path: Path) -> int:
        if self._tracker and not self.problem:
            with self._noting_failure():
                self._tracker.look(begin=self._tracker.index.open_turn, only=[str(path)])
                return self._tracker.uncovered(str(path))
        return count_files(path)

    def turn_files(self) -> list[FileDiff]:
        """What the current turn has changed so far, without the hunks."""
        if self._store and self._number:
            with self._noting_failure():
                files = by_file(self._store.changes(self._number))
                return [describe(self._store, *file, None) for file in files.items()]
            self.missed = self.problem
        return []

    def history(self, busy: bool) -> History:
        self.catch_up(busy)
        store = self._open()
        if self._tracker and self._tracker.index.open_turn:
            self._tracker.look()
        finish_killed_calls(store, self._stop, own_too=not self._tracker)
        restore.finish_killed_undo(store)
        return History(store, self._conversation)

    def diff(
        self, picks: Sequence[Pick], name: str, secrets: Secrets, busy: bool
    ) -> tuple[Turn | None, list[FileDiff]]:
        history = self.history(busy)
        turn = history.choose("undo", picks, name) or history.choose("redo", picks, name)
        if turn is None:
            return None, []
        learn_secrets(history.store, history.rows(turn, ()), secrets)
        files = by_file(history.rows(turn, picks))
        return turn, [describe(history.store, *file, secrets) for file in files.items()]

    def apply(self, plan: Plan, busy: bool) -> dict[str, str]:
        failed = restore.apply(self.history(busy).store, plan)
        if (tracker := self._tracker) and (job_turn := tracker.job_turn) and not self.problem:
            tracker.job_turn = None  # or the undo would seem to be the work of the job
            with self._noting_failure():
                tracker.look()
            tracker.job_turn = job_turn
        if done := [step.path for step in plan.steps if step.path not in failed]:
            names = ", ".join(self._workspace.show(Path(path)) for path in done[:10])
            more = f" and {len(done) - 10} more" if len(done) > 10 else ""
            verb = "undid" if plan.direction == "undo" else "redid"
            for conversation in {turn.conversation for turn in plan.turns}:
                leave_note(conversation, f"The user {verb} your changes to {names}{more}.")
        return failed

    def merge_in(self, differences: Sequence[Difference]) -> list[Difference]:
        return restore.merge_in(self._open(), self._workspace.root, differences)

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()
        if self._store:
            self._store.close()
        self._tracker = self._store = None
