"""Working out what an undo or a redo would do, without touching the workspace."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from finback.host.snapshots import disk, hunks
from finback.host.snapshots.diffs import text_edits
from finback.host.snapshots.disposable import is_cache
from finback.host.snapshots.store import Row, Store, Turn
from finback.host.snapshots.versions import Change, Move, Undone, Version, is_folder, is_saved

T = TypeVar("T")
Direction = Literal["undo", "redo"]
Reason = Literal["conflict", "unsure", "unsaved", "not_empty"]


class Goal(NamedTuple):
    """A change, and how much of it is to be undone afterwards."""

    row: Row
    undone: Undone

    @property
    def is_met(self) -> bool:
        return self.undone == self.row.change.undone

    @property
    def sides(self) -> tuple[Version | None, Version | None]:
        """For a change that is taken whole: what is there now, and what should be."""
        change = self.row.change
        return (change.after, change.before) if self.undone else (change.before, change.after)


class Step(Struct):
    """What happens to one path."""

    path: str
    found: Version | None
    wanted: Version | None
    marks: dict[int, Change] = {}
    """The changes, by id, as they are to be stored once the path is as wanted."""
    merged: bool = False
    """The user's later edits are kept in it."""
    unsure: bool = False
    """It takes back a change that may be the user's."""
    source: str = ""
    """Where it is moved back from, for something that has no saved copy."""

    def meet(self, goal: Goal, wanted: Version | None, move: Move | None = None) -> None:
        self.wanted = wanted
        self.marks[goal.row.id] = replace(goal.row.change, undone=goal.undone, last=move)


class Plan(Struct):
    direction: Direction
    turns: list[Turn] = []
    whole: bool = True
    """No paths were picked."""
    steps: list[Step] = []
    left: dict[str, Reason] = {}
    sweeps: int = 0


class Conflict(Exception):
    """The turn and someone after it changed the same thing."""


def current(store: Store, path: str) -> Version | None:
    """What is at `path`. Nothing is, if a folder above it has become a link."""
    if os.path.realpath(folder := os.path.dirname(path)) != folder:
        return None
    try:
        entry = disk.capture(store, path)
    except PermissionError:
        return Version("locked")
    return entry.version if entry else None


class Planner:
    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan = store, plan
        self._steps: dict[str, Step] = {}
        self._spellings: Counter[str] = Counter()

    def reach(self, goals: Sequence[Goal]) -> Plan:
        """Fill in the plan's steps. Give each path's goals in the order to apply them."""
        plan = self._plan
        plan.sweeps = self._store.sweeps()
        self._spellings.update(path.casefold() for path in {goal.row.path for goal in goals})
        goals = [goal for goal in goals if not goal.is_met]
        for goal in goals:
            if goal.row.change.restorable and plan.left.get(goal.row.path) != "conflict":
                try:
                    self._restore(goal)
                except Conflict:
                    plan.left[goal.row.path] = "conflict"
        self._without_copies([goal for goal in goals if not goal.row.change.restorable])
        self._keep_folders_in_use()
        plan.steps = [step for _, step in sorted(self._steps.items()) if step.marks]
        return plan

    def _step(self, path: str) -> Step:
        if path not in self._steps:
            found = current(self._store, path)
            found = found if found and self._is_spelled_so(path) else None
            self._steps[path] = Step(path, found, found)
        return self._steps[path]

    def _is_spelled_so(self, path: str) -> bool:
        """After a rename from `a` to `A`, macOS and Windows still find the file under both."""
        while self._spellings[path.casefold()] > 1:
            path, name = os.path.split(path)
            if name not in os.listdir(path):
                return False
        return True

    # What has a copy in the store

    def _restore(self, goal: Goal) -> None:
        """Taking back the last undo or redo of a change replays just what that did to the disk."""
        step, change = self._step(goal.row.path), goal.row.change
        if change.last and change.last.undone == goal.undone:
            base, target = change.last.left, change.last.found
        else:
            base, target = self._version(change, change.undone), self._version(change, goal.undone)
        found = step.wanted
        merged = self._merge(base, target, found)
        step.meet(goal, merged, Move(change.undone, found, merged) if found != target else None)
        step.merged |= merged != target
        step.unsure |= change.unsure and bool(goal.undone)

    def _version(self, change: Change, undone: Undone) -> Version | None:
        if isinstance(undone, bool):
            return change.before if undone else change.after
        text = text_edits(self._store, change)
        assert text and change.before and change.after
        lines, edits = text
        kept = hunks.patched(lines, (edit for n, edit in enumerate(edits) if n not in undone))
        mode = change.before.mode if len(edits) in undone else change.after.mode
        return Version("file", mode, self._store.save_bytes(b"".join(kept)))

    def _merge(
        self, base: Version | None, target: Version | None, found: Version | None
    ) -> Version | None:
        """Do to `found` what turns `base` into `target`."""
        if found in (base, target):
            return target
        if is_folder(found) and {v.kind for v in (base, target) if v} == {"folder"}:
            return found if target else None  # someone has set its mode since
        if not (base and target and found and base.kind == target.kind == found.kind == "file"):
            raise Conflict
        digest = _either(base.digest, target.digest, found.digest)
        if digest is None:
            data = hunks.merge(*(self._store.read(v.digest) for v in (base, target, found)))
            if data is None:
                raise Conflict
            digest = self._store.save_bytes(data)
        mode = _either(base.mode, target.mode, found.mode)
        return Version("file", found.mode if mode is None else mode, digest)

    # What has none

    def _without_copies(self, goals: list[Goal]) -> None:
        """Such a thing is never deleted or overwritten, for nothing could bring it back."""
        to_remove = {goal.sides[0]: goal for goal in goals if goal.sides[1] is None}
        for goal in goals:
            step, (base, target) = self._step(goal.row.path), goal.sides
            renamed = to_remove.pop(target, None) if base is None else None
            if renamed and not step.wanted and (source := self._step(renamed.row.path)).wanted:
                step.meet(goal, target)
                source.meet(renamed, None)
                step.source, source.found = source.path, target
            elif not step.found and is_saved(target):  # the user has moved it out of the way
                step.meet(goal, target)
            elif step.found and base and base.kind == "locked" and target and is_saved(target):
                step.meet(goal, replace(step.found, mode=target.mode))  # readable again
        for row, _ in goals:
            if row.id not in self._steps[row.path].marks and not row.change.trivial:
                self._plan.left[row.path] = "unsaved"

    # Folders

    def _keep_folders_in_use(self) -> None:
        """A folder goes only if all that is in it goes, so the innermost are decided first."""
        for path, step in sorted(self._steps.items(), reverse=True):
            removes_folder = is_folder(step.found) and not is_folder(step.wanted)
            if step.marks and removes_folder and not self._will_be_empty(path):
                self._plan.left.setdefault(path, "not_empty")
                step.wanted, step.marks = step.found, {}

    def _will_be_empty(self, folder: str) -> bool:
        try:
            paths = [folder + os.sep + name for name in os.listdir(folder)]
        except OSError:
            return False
        return all(self._will_go(path) or is_cache(path) for path in paths)

    def _will_go(self, path: str) -> bool:
        step = self._steps.get(path)
        return step is not None and bool(step.marks) and step.wanted is None


def _either(base: T, one: T, other: T) -> T | None:
    """The value that differs from `base`, or None if they differ from it and from each other."""
    if one in (base, other):
        return other
    return one if other == base else None
