"""The recorded turns: which turn, paths and hunks a command means, and what it then does."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.secrets import Secrets
from finback.host.snapshots import diffs, restore
from finback.host.snapshots.notes import leave_note
from finback.host.snapshots.plan import Direction, Goal, Plan, Planner
from finback.host.snapshots.store import Row, Store, Turn
from finback.host.workspace import Workspace, within

_NAMED_IN_A_NOTE = 10


class Pick(NamedTuple):
    path: str
    hunks: frozenset[int] = frozenset()
    """Counted from 1 through all of the turn's changes to the file. With none, it is all meant."""

    def covers(self, path: str) -> bool:
        if self.hunks:
            return os.path.normcase(path) == os.path.normcase(self.path)
        return within(path, [self.path])


def _pick(text: str, base: Path) -> Pick:
    """PATH, PATH:2 or PATH:2,3. A link is itself the thing meant, so it is not followed."""
    hunks: frozenset[int] = frozenset()
    match = re.fullmatch(r"(.+):([0-9]+(?:,[0-9]+)*)", text, re.DOTALL)
    if match and not os.path.lexists(base / text):
        text, hunks = match[1], frozenset(map(int, match[2].split(",")))
    folder, name = os.path.split(os.path.normpath(base / os.path.expanduser(text)))
    return Pick(os.path.join(os.path.realpath(folder), name), hunks)


class History:
    def __init__(self, store: Store, workspace: Workspace, conversation: str) -> None:
        """With a conversation, only its turns are seen unless another is asked for by number."""
        self._store, self._workspace, self._conversation = store, workspace, conversation

    def turns(self) -> list[Turn]:
        """Newest first."""
        return [t for t in self._store.turns() if self._conversation in ("", t.conversation)]

    def diff(
        self, secrets: Secrets, paths: Sequence[str], number: str
    ) -> tuple[Turn | None, list[diffs.FileDiff]]:
        picks = [_pick(path, self._workspace.root) for path in paths]
        turn = self._choose("undo", picks, number) or self._choose("redo", picks, number)
        if turn is None:
            return None, []
        diffs.learn_secrets(self._store, self._rows(turn, ()), secrets)
        return turn, diffs.describe(self._store, self._rows(turn, picks), secrets)

    def plan(self, direction: Direction, paths: Sequence[str], number: str) -> Plan:
        picks = [_pick(path, self._workspace.root) for path in paths]
        turn = self._choose(direction, picks, number)
        if turn is None:
            if picks and not any(self._rows(other, picks) for other in self.turns()):
                raise ConfigError(tr("No recorded turn changed {path}.", path=picks[0].path))
            return Plan(direction)
        rows = self._rows(turn, picks) if picks else []
        for pick in picks:
            if not any(pick.covers(row.path) for row in rows):
                message = tr("Turn {n} did not change {path}.", n=turn.number, path=pick.path)
                raise ConfigError(message)
        return self._plan(direction, [turn], picks)

    def plan_rewind(self, turn_ids: Collection[str]) -> Plan:
        return self._plan("undo", [t for t in self._store.turns() if t.id in turn_ids], ())

    def apply(self, plan: Plan) -> dict[str, str]:
        """Carry it out, and leave word for the conversations whose work it was."""
        failed = restore.apply(self._store, plan)
        if done := [step.path for step in plan.steps if step.path not in failed]:
            names = ", ".join(self._workspace.show(Path(path)) for path in done[:_NAMED_IN_A_NOTE])
            if len(done) > _NAMED_IN_A_NOTE:
                names += f" and {len(done) - _NAMED_IN_A_NOTE} more"
            verb = "undid" if plan.direction == "undo" else "redid"
            for conversation in {turn.conversation for turn in plan.turns}:
                leave_note(conversation, f"The user {verb} your changes to {names}.")
        return failed

    def _rows(self, turn: Turn, picks: Sequence[Pick]) -> list[Row]:
        rows = self._store.changes(turn.number)
        return [row for row in rows if not picks or any(pick.covers(row.path) for pick in picks)]

    def _choose(self, direction: Direction, picks: Sequence[Pick], number: str) -> Turn | None:
        """The turn with this number, or else the latest with something to undo or redo."""
        if number:
            for turn in self._store.turns():
                if str(turn.number) == number:
                    return turn
            raise ConfigError(tr("No changes of turn {turn} are recorded here.", turn=number))
        if direction == "undo":
            return next((turn for turn in self.turns() if self._can_undo(turn, picks)), None)
        last_undone_first = sorted(self.turns(), key=lambda turn: turn.redo_order, reverse=True)
        return next((turn for turn in last_undone_first if self._can_redo(turn, picks)), None)

    def _can_redo(self, turn: Turn, picks: Sequence[Pick]) -> bool:
        if not (picks or turn.redo_order):
            return False
        return any(row.change.undone and not row.change.trivial for row in self._rows(turn, picks))

    def _can_undo(self, turn: Turn, picks: Sequence[Pick]) -> bool:
        """What an earlier undo had to leave does not hold up the next, unless it is named."""
        if turn.undone and not picks:
            return False
        rows = self._rows(turn, picks)
        left = {r.path for r in rows if r.change.undone is not True and not r.change.trivial}
        named = any(pick.hunks or pick.path in left for pick in picks)
        if left and picks and turn.redo_order and not named:
            return bool(self._plan("undo", [turn], picks).steps)
        return bool(left)

    def _plan(self, direction: Direction, turns: list[Turn], picks: Sequence[Pick]) -> Plan:
        undoing = direction == "undo"
        goals: list[Goal] = []
        for turn in turns:
            own = self._goals(self._rows(turn, picks), picks, undoing)
            goals += reversed(own) if undoing else own
        doubtful = _doubtful(goals, picks) if undoing else {}
        plan = Plan(direction, turns, whole=not picks)
        plan.left |= dict.fromkeys(doubtful.values(), "unsure")
        return Planner(self._store, plan).reach([g for g in goals if g.row.id not in doubtful])

    def _goals(self, rows: list[Row], picks: Sequence[Pick], undoing: bool) -> list[Goal]:
        goals: list[Goal] = []
        in_part: dict[str, list[Row]] = {}
        for row in rows:
            if not picks or any(pick.covers(row.path) and not pick.hunks for pick in picks):
                goals.append(Goal(row, undoing))
            else:
                in_part.setdefault(row.path, []).append(row)
        for path, own in in_part.items():
            numbers = {n for pick in picks if pick.covers(path) for n in pick.hunks}
            goals += self._hunk_goals(own, numbers, undoing)
        return goals

    def _hunk_goals(self, rows: list[Row], numbers: set[int], undoing: bool) -> Iterator[Goal]:
        """For the changes to one file, whose hunks are numbered in one run."""
        total = 0
        for row in rows:
            count = diffs.count_hunks(self._store, row.change)
            picked = {n for n in range(count) if total + n + 1 in numbers}
            undone = row.change.undone_hunks(count)
            undone = undone | picked if undoing else undone - picked
            yield Goal(row, tuple(sorted(undone)) if 0 < len(undone) < count else bool(undone))
            total += count
        if min(numbers) < 1 or max(numbers) > total:
            message = tr("The hunks of {path} are numbered 1 to {n}.", path=rows[0].path, n=total)
            raise ConfigError(message)


def _doubtful(goals: list[Goal], picks: Sequence[Pick]) -> dict[int, str]:
    """The changes, by id and with their paths, that may be the user's and were not asked for.

    Asking takes a hunk's number, or the very path once the turn's sure changes to it are undone.
    `undo .` must not take the user's work along with the turn's.
    """
    rows = [goal.row for goal in goals if not goal.is_met]
    only_unsure = {row.path for row in rows} - {row.path for row in rows if not row.change.unsure}
    asking = [pick for pick in picks if pick.hunks or pick.path in only_unsure]
    unsure = [row for row in rows if row.change.unsure and not row.change.trivial]
    return {row.id: row.path for row in unsure if not any(p.covers(row.path) for p in asking)}
