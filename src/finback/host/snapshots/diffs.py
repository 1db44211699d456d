"""A turn's changes as people read them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from finback.core.secrets import Secrets
from finback.host.snapshots import hunks
from finback.host.snapshots.hunks import Edit, Lines
from finback.host.snapshots.store import Row, Store, size_at_most
from finback.host.snapshots.versions import Change, Version
from finback.host.text import BOM, decode, encoding_of, with_byte_order

MAX_DIFFED_BYTES = 4 << 20
"""Matching lines takes many times a file's size in memory, so a larger file is one hunk."""
_CONTEXT = 3
_Part = tuple[int, tuple[str, ...]]
"""A hunk's `line` and `lines`."""


class Hunk(Struct, frozen=True):
    number: int
    lines: tuple[str, ...]
    """Each starts with a space, `-`, `+`, or `\\` for a remark. Masked, but not yet printable."""
    line: int = 0
    """Where `lines` start in the old file, or 0 when the change is not to its text."""
    undone: bool = False
    unsure: bool = False


class FileDiff(Struct):
    path: str
    change: Literal["added", "modified", "deleted"]
    added: int = 0
    removed: int = 0
    restorable: bool = True
    unsure: bool = False
    hunks: list[Hunk] = []

    def count_lines(self, edits: list[Edit]) -> None:
        self.added += sum(len(edit.lines) for edit in edits)
        self.removed += sum(edit.end - edit.start for edit in edits)


def kind_of_change(before: object, after: object) -> Literal["added", "modified", "deleted"]:
    if before is None:
        return "added"
    return "deleted" if after is None else "modified"


def text_edits(store: Store, change: Change) -> tuple[Lines, list[Edit]] | None:
    """The old lines and their edits, if both sides are text or nothing."""
    digests = [version.digest if version else b"" for version in (change.before, change.after)]
    if change.kinds != {"file"} or max(map(size_at_most, digests)) > MAX_DIFFED_BYTES:
        return None
    old, new = (hunks.split(store.read(digest)) for digest in digests)
    return None if old is None or new is None else (old, hunks.edits(old, new))


def count_hunks(store: Store, change: Change) -> int:
    """A text file has one for each edit, and one more for a change of mode. The rest have one."""
    if change.before and change.after and (text := text_edits(store, change)):
        _, edits = text
        return len(edits) if change.before.mode == change.after.mode else len(edits) + 1
    return 1


def describe(store: Store, rows: Iterable[Row], secrets: Secrets | None) -> list[FileDiff]:
    """Only with `secrets`, to mask them, are the hunks filled in."""
    return [_file(store, path, changes, secrets) for path, changes in _by_file(rows).items()]


def _by_file(rows: Iterable[Row]) -> dict[str, list[Change]]:
    """Leaves out caches, and folders that came or went along with what is in them."""
    files: dict[str, list[Change]] = {}
    for row in sorted(rows, key=lambda row: row.path):
        if not row.change.trivial:
            files.setdefault(row.path, []).append(row.change)
    for folder in {os.path.dirname(path) for path in files} & files.keys():
        if all(c.kinds == {"folder"} and not (c.before and c.after) for c in files[folder]):
            del files[folder]
    return files


def _file(store: Store, path: str, changes: list[Change], secrets: Secrets | None) -> FileDiff:
    diff = FileDiff(path, kind_of_change(changes[0].before, changes[-1].after))
    for change in changes:
        diff.restorable &= change.restorable
        diff.unsure |= change.unsure
        if text := text_edits(store, change):
            diff.count_lines(text[1])
        if secrets:
            parts = list(_parts(change, text, secrets))
            undone = change.undone_hunks(len(parts))
            for n, (line, lines) in enumerate(parts):
                diff.hunks.append(
                    Hunk(len(diff.hunks) + 1, lines, line, n in undone, change.unsure)
                )
    return diff


def learn_secrets(store: Store, rows: Iterable[Row], secrets: Secrets) -> None:
    """An earlier version of `.env` holds secrets that the file on disk no longer does."""
    for row in (row for row in rows if ".env" in os.path.basename(row.path)):
        for version in (row.change.before, row.change.after):
            if version and version.kind == "file":
                secrets.learn_dotenv(decode(store.read(version.digest)))


def _parts(
    change: Change, text: tuple[Lines, list[Edit]] | None, secrets: Secrets
) -> Iterator[_Part]:
    """One for each hunk that `count_hunks` counts."""
    before, after = change.before, change.after
    if text:
        yield from _text_parts(*text, secrets)
    if not text or not text[1] or (before and after and before.mode != after.mode):
        sides = (("-", before), ("+", after))
        lines = [secrets.mask(f"{sign}[{_summary(v)}]") for sign, v in sides if v]
        if not text and change.kinds == {"file"}:
            lines.append("\\ Binary, or too long to show")
        yield 0, tuple(lines)


def _text_parts(old: Lines, edits: list[Edit], secrets: Secrets) -> Iterator[_Part]:
    data = b"".join(old + [line for edit in edits for line in edit.lines])
    codec = with_byte_order(encoding_of(data) or "utf-8", data)
    for n, edit in enumerate(edits):
        top = max(edit.start - _CONTEXT, edits[n - 1].end if n else 0)
        bottom = min(edit.end + _CONTEXT, edits[n + 1].start if n + 1 < len(edits) else len(old))
        lines = (
            *_shown(" ", old[top : edit.start], codec, secrets),
            *_shown("-", old[edit.start : edit.end], codec, secrets),
            *_shown("+", edit.lines, codec, secrets),
            *_shown(" ", old[edit.end : bottom], codec, secrets),
        )
        yield top + 1, lines


def _shown(sign: str, lines: Lines, codec: str, secrets: Secrets) -> Iterator[str]:
    text = secrets.mask(b"".join(lines).decode(codec, "replace").removeprefix(BOM))
    for line in text.removesuffix("\n").split("\n") if text else ():
        yield sign + line.removesuffix("\r")
    if text and sign != " " and not text.endswith("\n"):
        yield "\\ No newline at end of file"


def _summary(version: Version) -> str:
    if version.kind == "link":
        return f"link -> {os.fsdecode(version.digest)}"
    return f"{version.kind}, mode {version.mode:03o}"
