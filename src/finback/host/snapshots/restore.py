"""Carrying out a plan. Each file is replaced in one step, so a kill leaves it old or new."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from filelock import FileLock

from finback.core.errors import StorageError
from finback.core.language import tr
from finback.host.patches import Difference, Item
from finback.host.snapshots import disk
from finback.host.snapshots.disposable import is_cache
from finback.host.snapshots.plan import Goal, Plan, Planner, Step, current
from finback.host.snapshots.store import Row, Store, pack
from finback.host.snapshots.versions import Change, Version, is_folder, is_saved

_TEMPORARY = ".finback-undo.tmp"
_Journalled = tuple[Version | None, Version | None, dict[int, Change]]


def _one_at_a_time(store: Store) -> FileLock:
    return FileLock(store.folder / "undo.lock", timeout=60)


def apply(store: Store, plan: Plan) -> dict[str, str]:
    """Returns the paths that could not be written, each with the cause."""
    with _one_at_a_time(store):
        with store.writing() as db:
            if store.sweeps() != plan.sweeps:
                raise StorageError(tr("The store was pruned meanwhile. Please try again."))
            rows = ((os.fsencode(s.path), pack((s.found, s.wanted, s.marks))) for s in plan.steps)
            db.executemany("INSERT INTO journal VALUES (?, ?)", rows)
        failed = _write_all(store, plan.steps)
        with store.writing() as db:
            for step in plan.steps:
                if step.path not in failed:
                    _mark(store, step.marks)
            for turn in plan.turns:
                if plan.direction == "redo":
                    _mark_redone(store, turn.number, wholly=plan.whole and not failed)
                else:
                    wholly = (plan.whole or turn.undone) and not failed
                    _mark_undone(store, turn.number, wholly=wholly)
            db.execute("DELETE FROM journal")
    return failed


def merge_in(store: Store, root: Path, differences: Sequence[Difference]) -> list[Difference]:
    """Changes from a copy are made like a redo, which keeps what the user has edited since."""

    def version(item: Item | None) -> Version | None:
        if item is None:
            return None
        data = item.data or b""
        return Version(
            item.kind, item.mode, store.save_bytes(data) if item.kind == "file" else data
        )

    goals = []
    for number, difference in enumerate(differences):
        if not difference.too_large:
            change = Change(version(difference.before), version(difference.after), undone=True)
            goals.append(Goal(Row(number, str(root / difference.path), change), undone=False))
    plan = Planner(store, Plan("redo")).reach(goals)
    left = set(_write_all(store, plan.steps))
    left |= {path for path, reason in plan.left.items() if reason == "conflict"}
    return [d for d in differences if d.too_large or str(root / d.path) in left]


def finish_killed_undo(store: Store) -> None:
    """Note how far it got, so that both undo and redo can carry on from there."""
    if not store.db.execute("SELECT 1 FROM journal").fetchone():
        return
    with _one_at_a_time(store):
        done: dict[int, Change] = {}
        for name, packed in store.db.execute("SELECT * FROM journal").fetchall():
            path = os.fsdecode(name)
            found, wanted, marks = msgspec.msgpack.decode(packed, type=_Journalled)
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(os.path.dirname(path), _TEMPORARY))
            now = current(store, path)
            if _is_halfway(found, now, wanted):
                _write_all(store, [Step(path, now, wanted)])
            if current(store, path) == wanted:
                done |= marks
        with store.writing() as db:
            _mark(store, done)
            query = "SELECT turn FROM changes WHERE id = ?"
            for (turn,) in {row for number in done for row in db.execute(query, (number,))}:
                _mark_undone(store, turn, wholly=False)
            db.execute("DELETE FROM journal")


def _is_halfway(found: Version | None, now: Version | None, wanted: Version | None) -> bool:
    """Making a folder, or putting a file in the place of one, takes more than one step."""
    if is_folder(found) == is_folder(wanted):
        return False
    if now:  # the folder is made, but its mode may not be set
        return is_folder(now) and is_folder(wanted)
    return bool(found and wanted)  # the old is cleared away, and the new not yet made


def _mark(store: Store, marks: dict[int, Change]) -> None:
    rows = [(pack(change), number) for number, change in marks.items()]
    store.db.executemany("UPDATE changes SET change = ? WHERE id = ?", rows)


def _mark_undone(store: Store, turn: int, *, wholly: bool) -> None:
    update = """UPDATE turns SET undone = ?, redo_order = (SELECT max(redo_order) + 1 FROM turns)
        WHERE number = ?"""
    store.db.execute(update, (wholly, turn))


def _mark_redone(store: Store, turn: int, *, wholly: bool) -> None:
    store.db.execute("UPDATE turns SET undone = 0 WHERE number = ?", (turn,))
    if wholly:
        store.db.execute("UPDATE turns SET redo_order = 0 WHERE number = ?", (turn,))


def _write_all(store: Store, steps: list[Step]) -> dict[str, str]:
    """Renames, then removals from the inside out, then contents, and last the folders' modes."""
    failed: dict[str, str] = {}
    steps = [step for step in steps if step.found != step.wanted]
    sources = {step.source for step in steps}
    others = [step for step in steps if not step.source and step.path not in sources]
    work = [
        *((_rename, step) for step in steps if step.source),
        *((_clear, step) for step in reversed(others) if _must_clear(step)),
        *((_make, step) for step in others if step.wanted),
        *((_set_mode, step) for step in reversed(others) if is_folder(step.wanted)),
    ]
    for action, step in work:
        try:
            if step.path not in failed:
                action(store, step)
        except (OSError, StorageError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            failed |= dict.fromkeys(filter(None, (step.path, step.source)), cause)
    return failed


def _must_clear(step: Step) -> bool:
    """A file can be replaced by another in one step, but not by a folder."""
    if not step.found:
        return False
    return not step.wanted or is_folder(step.found) != is_folder(step.wanted)


def _expect(store: Store, path: str, version: Version | None) -> None:
    if current(store, path) != version:
        raise StorageError(tr("it changed after the preview"))


def _rename(store: Store, step: Step) -> None:
    _expect(store, step.path, None)
    with _writable_folder(step.path):
        os.rename(step.source, step.path)


def _clear(store: Store, step: Step) -> None:
    _expect(store, step.path, step.found)
    with _writable_folder(step.path):
        _allow_replacing(step.path)
        if is_folder(step.found):
            for cache in filter(is_cache, map(str, Path(step.path).iterdir())):
                shutil.rmtree(cache)
            os.rmdir(step.path)
        else:
            os.unlink(step.path)


def _make(store: Store, step: Step) -> None:
    wanted, found = step.wanted, None if _must_clear(step) else step.found
    assert wanted
    if wanted.kind == "folder":
        if not is_folder(current(store, step.path)):
            with _writable_folder(step.path):
                os.mkdir(step.path, wanted.mode | 0o700)
    elif found and (found.kind, found.digest) == (wanted.kind, wanted.digest):
        _expect(store, step.path, found)
        _set_mode(store, step)
    else:
        assert is_saved(wanted)
        with _writable_folder(step.path) as folder:
            temporary = os.path.join(folder, _TEMPORARY)
            try:
                _write_new(store, temporary, wanted, disk.lstat(step.path) or os.stat(folder))
                _expect(store, step.path, found)
                _allow_replacing(step.path)
                os.replace(temporary, step.path)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
                raise


def _write_new(store: Store, path: str, version: Version, owner: os.stat_result) -> None:
    if version.kind == "link":
        os.symlink(os.fsdecode(version.digest), path)
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines(store.chunks(version.digest))
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, owner.st_uid, owner.st_gid)
    os.chmod(path, version.mode)


def _set_mode(store: Store, step: Step) -> None:
    assert step.wanted
    os.chmod(step.path, step.wanted.mode)


def _allow_replacing(path: str) -> None:
    """Windows will neither delete nor replace a read-only file."""
    if sys.platform == "win32" and os.path.lexists(path) and not os.path.islink(path):
        os.chmod(path, stat.S_IWRITE)


@contextlib.contextmanager
def _writable_folder(path: str) -> Iterator[str]:
    """The real folder that holds `path`, made if need be, and writable for the moment."""
    folder = os.path.dirname(path)
    if os.path.realpath(folder) != folder:
        raise StorageError(tr("a folder above it is now a link"))
    if os.access(folder, os.W_OK | os.X_OK):
        yield folder
        return
    os.makedirs(folder, exist_ok=True)
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    os.chmod(folder, mode | 0o700)
    try:
        yield folder
    finally:
        os.chmod(folder, mode)
