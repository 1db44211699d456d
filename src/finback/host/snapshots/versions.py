"""The state of one path, and a change from one state to another. None means nothing is there."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

MAX_FILE_BYTES = 25 << 20
MAX_FILES = 200_000
MAX_TOTAL_BYTES = 2 << 30
MAX_SECONDS = 120

Kind = Literal["file", "link", "folder", "large", "locked", "repository", "disposable", "special"]
SAVED = ("file", "link", "folder")
"""Of the other kinds we know that they exist, but not what they hold."""
Undone = bool | tuple[int, ...]
"""All of a change, none of it, or the hunks with these numbers."""


class Version(Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    mode: int = 0
    digest: bytes = b""
    """A file's key in the store, or a link's target. What is not saved gets an identity instead."""


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A version as the index holds it."""

    kind: Kind
    mode: int = 0
    digest: bytes = b""
    size: int = 0
    stamp: int = 0
    """While `lstat` gives this stamp the file is unchanged. With 0 it must be read again."""

    @property
    def version(self) -> Version:
        return Version(self.kind, self.mode, self.digest)


class Move(Struct, frozen=True, array_like=True):
    """What an undo or redo did to the disk, so that it can be taken back exactly."""

    undone: Undone
    found: Version | None
    left: Version | None


class Change(Struct, frozen=True, array_like=True):
    """A turn has several for one path when the user changed it between two calls."""

    before: Version | None
    after: Version | None
    unsure: bool = False
    """The user may have made it, so it is only undone when asked for by name."""
    undone: Undone = False
    last: Move | None = None

    @property
    def restorable(self) -> bool:
        return is_saved(self.before) and is_saved(self.after)

    @property
    def kinds(self) -> set[Kind]:
        return {version.kind for version in (self.before, self.after) if version}

    @property
    def trivial(self) -> bool:
        """Caches and sockets come and go, and nobody needs to hear of it."""
        return self.kinds <= {"disposable", "special"}

    def undone_hunks(self, count: int) -> set[int]:
        return set(range(count) if self.undone is True else self.undone or ())


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == "folder"


def is_saved(version: Version | Entry | None) -> bool:
    return version is None or version.kind in SAVED
