"""The folders that the agent works in."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path


class Workspace:
    def __init__(
        self, root: Path | str, extra: Iterable[Path | str] = (), copy_of: Path | None = None
    ) -> None:
        self.root = Path(os.path.expanduser(root)).resolve()
        self.copy_of = copy_of
        """The folder that this one stands in for: a path in there means the same path in here."""
        self.folders = [self.root, *map(self.resolve, extra)]
        """Where files may be read and changed."""
        self.readable: list[Path] = []
        """More folders that may only be read, such as those of skills."""
        self.hidden: Callable[[Path], bool] = lambda path: False
        """Files that a search must pass over, because reading them is not allowed."""
        self._scratch_name = f"finback-{os.urandom(8).hex()}"

    @functools.cached_property
    def scratch(self) -> Path:
        """Made by the sandbox: `tmp` for commands, which undo leaves out, and `out` for output."""
        import tempfile

        return Path(tempfile.gettempdir()).resolve() / self._scratch_name

    def resolve(self, path: Path | str) -> Path:
        """Absolute, with links followed. A relative path starts at the root."""
        spelled = os.path.join(self.root, os.path.expanduser(path))
        if self.copy_of:  # once for the path itself, and once for where its links lead
            spelled = os.path.realpath(moved(Path(spelled), self.copy_of, self.root))
            spelled = str(moved(Path(spelled), self.copy_of, self.root))
        return Path(os.path.realpath(spelled))

    def is_temp(self, path: Path) -> bool:
        return within(path, [self.scratch / "tmp"])

    def can_write(self, path: Path) -> bool:
        return within(path, self.folders)

    def can_read(self, path: Path) -> bool:
        if self.can_write(path) or within(path, self.readable):
            return True
        return self.is_temp(path) or within(path, [self.scratch / "out"])

    def show(self, path: Path) -> str:
        """The shortest spelling that `resolve` turns back into `path`."""
        path = moved(path, self.copy_of, self.root) if self.copy_of else path
        return path.relative_to(self.root).as_posix() if within(path, [self.root]) else str(path)


def within(path: Path | str, folders: Iterable[Path | str]) -> bool:
    """Whether a resolved path is one of `folders` or lies under one."""
    name = os.path.normcase(path) + os.sep
    return name.startswith(tuple(map(_as_prefix, folders)))


@functools.lru_cache(maxsize=4096)
def _as_prefix(folder: Path | str) -> str:
    return os.path.normcase(folder).rstrip(os.sep) + os.sep


def moved(path: Path, source: Path, target: Path) -> Path:
    """The path under `target` that matches one under `source`. Any other path stays as it is."""
    return target / path.relative_to(source) if within(path, [source]) else path


def work_tree(folder: Path) -> Path | None:
    """The top of the git repository that `folder` is in, if any."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def project_root(folder: Path) -> Path:
    """The top of the git checkout that holds `folder`, or else `folder`."""
    return work_tree(folder) or folder


def is_home_or_root(folder: Path) -> bool:
    """Or a folder above the home folder: all too large and too private to copy."""
    return folder == folder.parent or within(Path.home().resolve(), [folder])
