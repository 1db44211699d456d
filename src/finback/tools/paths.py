"""From a path as the model wrote it to a file that it may use."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.host.text import BLOCK_BYTES
from finback.host.workspace import Workspace, within

_MAX_NAMES = 20_000


class Files:
    """What the file tools of one agent share."""

    def __init__(self, workspace: Workspace, resolve: Callable[[str], Path]) -> None:
        self.workspace = workspace
        self._resolve = resolve
        self.seen: dict[Path, object] = {}
        """A fingerprint of each file as the model last knew it."""

    def locate(self, name: str, exists: bool = True) -> Path:
        """The resolved path, or that of a file whose name differs only in Unicode form."""
        if not name or "\0" in name:
            raise ToolError("The path is empty or holds a NUL character.")
        path = self._resolve(name)
        if os.path.exists(path):
            return path
        if link := re.fullmatch(r"\[([^\]]+)\]\((?:https?://|file:).*\)", name):
            return self.locate(link[1], exists)  # models sometimes make a Markdown link of a name
        # macOS puts a narrow space in a screenshot's name, which only NFKC takes for a space.
        return self.workspace.resolve(_as_on_disk(path, "NFKC" if exists else "NFC"))

    def split_glob(self, pattern: str, path: str | None) -> tuple[Path, str]:
        """The folder that a pattern's plain first parts name, and the pattern below it."""
        *folders, last = pattern.replace("\\", "/").split("/")
        if not folders:
            return self.locate(path or "."), f"**/{last}"
        plain = list(itertools.takewhile(lambda part: not re.search(r"[*?[{]", part), folders))
        folder = os.path.join(path or ".", os.path.expanduser("/".join([*plain, ""])))
        return self.locate(folder), "/".join([*folders[len(plain) :], last or "**"])

    def reading(self, path: Path, grants: Grants) -> contextlib.AbstractContextManager[Path]:
        granted = within(path, grants.read + grants.write) or grants.unsandboxed
        return self._using(path, granted or self.workspace.can_read(path))

    def writing(self, path: Path, grants: Grants) -> contextlib.AbstractContextManager[Path]:
        if grants.frozen:
            raise ToolError("No file may be changed in this mode.")
        granted = within(path, grants.write) or grants.unsandboxed or self.workspace.is_temp(path)
        return self._using(path, granted or self.workspace.can_write(path))

    @contextlib.contextmanager
    def _using(self, path: Path, allowed: bool) -> Iterator[Path]:
        """Refuse a path that is not allowed, and put the system's errors in plain words."""
        if not allowed:
            raise ToolError(f"{path} is outside the workspace, {self.workspace.root}.")
        try:
            yield path
        except FileNotFoundError:
            hint = ", ".join(self._nearest(path))
            message = f"{self.workspace.show(path)} does not exist."
            raise ToolError(f"{message} Nearest: {hint}" if hint else message) from None
        except OSError as error:
            cause = error.strerror or "Took too long"
            raise ToolError(f"{self.workspace.show(path)}: {cause}.") from None

    def _nearest(self, path: Path) -> list[str]:
        """Like names beside the missing part of the path, and the same name elsewhere."""
        from rapidfuzz import fuzz, process

        from finback.host.search import Tree

        missing = next(p for p in (path, *path.parents) if os.path.isdir(p.parent))
        beside = _names(missing.parent) if self.workspace.can_read(missing.parent) else []
        alike = process.extract(
            missing.name, beside, scorer=fuzz.ratio, processor=str.lower, score_cutoff=60, limit=3
        )
        nearby = itertools.islice(Tree(self.workspace.root).kept(), _MAX_NAMES)
        paths = [p for p in nearby if p.name == path.name][:3]
        paths += [missing.with_name(name) for name, _, _ in alike]
        return [self.workspace.show(p) for p in dict.fromkeys(paths) if p != path]


def _as_on_disk(path: Path, form: Literal["NFC", "NFKC"]) -> Path:
    if os.path.lexists(path) or path.parent == path:
        return path
    folder = _as_on_disk(path.parent, form)
    wanted = unicodedata.normalize(form, path.name)
    same = [name for name in _names(folder) if unicodedata.normalize(form, name) == wanted]
    return folder / (same[0] if len(same) == 1 else path.name)


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def fingerprint(path: Path, start: bytes) -> object:
    """Tells whether a file changed: a small one by its content, a large one by its times."""
    if len(start) < BLOCK_BYTES:
        return hash(start)
    info = path.stat()
    return info.st_ino, info.st_size, info.st_mtime_ns
