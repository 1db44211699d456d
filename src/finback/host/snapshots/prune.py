"""Keeping the stores small: old turns go first, and then the workspaces not used for longest."""

from __future__ import annotations

import contextlib
import shutil
import time
from pathlib import Path

from finback.host.leases import try_lock
from finback.host.snapshots.index import unpack_entry
from finback.host.snapshots.notes import snapshots_dir
from finback.host.snapshots.store import Store, all_stores_lock, keys

_DAY = 24 * 3600
KEEP_SECONDS = 30 * _DAY
MAX_HISTORY_BYTES = 1 << 30
MAX_ALL_BYTES = 5 << 30
SWEEP_EVERY_BYTES = 128 << 20


def prune(store: Store) -> None:
    """Costs next to nothing unless the store has grown or a turn has expired."""
    db = store.db
    swept, oldest = db.execute("SELECT size, (SELECT min(time) FROM turns) FROM sweeps").fetchone()
    expired = oldest and oldest < time.time() - KEEP_SECONDS - _DAY
    if not expired and _size(store) < swept + SWEEP_EVERY_BYTES:
        return
    with store.writing():
        if db.execute("SELECT 1 FROM journal").fetchone():
            return
        _drop_spare_indexes(store)
        sizes = dict(db.execute("SELECT key, length(data) FROM chunks"))
        for (packed,) in db.execute("SELECT entry FROM entries"):
            if (entry := unpack_entry(packed)).kind == "file":
                for key in keys(entry.digest):
                    sizes.pop(key, None)
        _keep_recent_turns(store, sizes)
        db.executemany("DELETE FROM chunks WHERE key = ?", ((key,) for key in sizes))
        db.execute("UPDATE sweeps SET count = count + 1")
    db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")
    db.execute("UPDATE sweeps SET size = ?", (_size(store),))
    prune_other_stores()


def _size(store: Store) -> int:
    [(pages,)], [(size,)] = (store.db.execute(f"PRAGMA page_{n}") for n in ("count", "size"))
    return int(pages * size)


def _drop_spare_indexes(store: Store) -> None:
    """Those of processes that have ended. The first stays, for the next process to start from."""
    for (slot,) in store.db.execute("SELECT id FROM indexes WHERE open_turn IS NULL").fetchall():
        if slot != 0 and (lease := try_lock(store.lease_file(slot))):
            store.db.execute("DELETE FROM indexes WHERE id = ?", (slot,))
            store.db.execute("DELETE FROM entries WHERE id = ?", (slot,))
            lease.release()


def _keep_recent_turns(store: Store, unused: dict[bytes, int]) -> None:
    """Take out of `unused` what the kept turns need. The newest is kept whatever its size."""
    total, cutoff = 0, time.time() - KEEP_SECONDS
    for age, turn in enumerate(store.turns()):
        needed: set[bytes] = set()
        for *_, change in store.changes(turn.number):
            moved = (change.last.found, change.last.left) if change.last else ()
            files = (v for v in (change.before, change.after, *moved) if v and v.kind == "file")
            needed.update(key for file in files for key in keys(file.digest))
        total += sum(unused.get(key, 0) for key in needed)
        if turn.time < cutoff or (age > 0 and total > MAX_HISTORY_BYTES):
            store.db.execute("DELETE FROM changes WHERE turn <= ?", (turn.number,))
            break
        for key in needed:
            unused.pop(key, None)
    store.db.execute("DELETE FROM turns WHERE time < ?", (cutoff,))


def prune_other_stores() -> None:
    """A store that some process has open is never deleted."""
    with all_stores_lock(), contextlib.suppress(FileNotFoundError):
        total, cutoff = 0, time.time() - KEEP_SECONDS
        used = {path: path.stat().st_mtime for path in snapshots_dir().iterdir()}
        for path in sorted(used, key=used.__getitem__, reverse=True):
            if path.suffix == ".note" and used[path] < cutoff:
                path.unlink()
            elif (file := path / "store.db").is_file():
                total += (size := file.stat().st_size)
                if (total > MAX_ALL_BYTES or used[path] < cutoff) and not _is_open(path):
                    shutil.rmtree(path, ignore_errors=True)
                    total -= size


def _is_open(folder: Path) -> bool:
    for file in folder.glob("*.lease"):
        if not (lease := try_lock(file)):
            return True
        lease.release()
    return False
