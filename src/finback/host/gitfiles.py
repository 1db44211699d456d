"""What finback needs to know of a repository, read from git's files: the program may be missing."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from finback.host.workspace import work_tree


def first_line(file: Path | str) -> str:
    """Empty for what is missing, unreadable, or no regular file: a pipe would make us wait."""
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as lines:
            return os.fsdecode(lines.readline(4096)).strip()
    return ""


def git_dirs(folder: Path | str) -> list[str]:
    """The git folder of the repository around `folder`, then the shared one of a worktree."""
    if (top := work_tree(Path(folder))) is None:
        return []
    own = os.path.join(top, ".git")
    if os.path.isfile(own):  # in a linked worktree or a submodule, it names the real folder
        own = os.path.join(top, first_line(own).removeprefix("gitdir:").strip())
    shared = first_line(os.path.join(own, "commondir"))
    spelled = [own, os.path.join(own, shared)] if shared else [own]
    real = dict.fromkeys(map(os.path.realpath, spelled))
    return list(filter(is_git_folder, real))


def is_git_folder(path: Path | str) -> bool:
    return os.path.isfile(os.path.join(path, "HEAD"))


def branch(folder: Path) -> str:
    """The branch that is checked out, or else the commit. Empty outside a repository."""
    repository = git_dirs(folder)
    head = first_line(f"{repository[0]}/HEAD") if repository else ""
    return os.fsencode(head).decode(errors="replace").removeprefix("ref: refs/heads/")


def holds_tracked(folder: Path) -> bool:
    """Whether git's index has a file under `folder`. Raises if the index cannot be read."""
    top, repository = work_tree(folder), git_dirs(folder)
    if top is None or top == folder or not repository:
        return top == folder
    git, config = Path(repository[0]), Path(repository[-1], "config")
    name = os.fsencode(folder.relative_to(top).as_posix())
    indexes = [*git.glob("index"), *git.glob("sharedindex.*")]
    return any(name in _tracked_folders(i, config, i.stat().st_mtime_ns) for i in indexes)


@functools.lru_cache(maxsize=8)
def _tracked_folders(index: Path, config: Path, changed: int) -> set[bytes]:
    """`changed` is only there to outdate the cache."""
    sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", config.read_bytes())
    folders: set[bytes] = set()
    for path in _index_paths(index.read_bytes(), 32 if sha256 else 20):
        while (path := path.rpartition(b"/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _index_paths(data: bytes, hash_size: int) -> Iterator[bytes]:
    """The paths in a git index, whose layout `man gitformat-index` gives."""
    if not data.startswith(b"DIRC"):
        raise ValueError("not a git index")
    version, count = int.from_bytes(data[4:8]), int.from_bytes(data[8:12])
    start, path = 12, b""
    for _ in range(count):
        flags = start + 40 + hash_size  # after ten fields of `stat`, and the hash
        extended = data[flags] & 0x40
        at = flags + (4 if extended else 2)
        if version == 4:  # each path says how much of the one before it to drop
            drop = data[at] & 0x7F
            while data[at] & 0x80:
                at += 1
                drop = (drop + 1) << 7 | data[at] & 0x7F
            end = data.index(0, at + 1)
            path, start = path[: len(path) - drop] + data[at + 1 : end], end + 1
        else:
            end = data.index(0, at)
            path, start = data[at:end], start + (end - start + 8) // 8 * 8  # padded to 8 bytes
        yield path
