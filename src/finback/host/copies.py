"""Private copies of a workspace as it stands, and what was then changed in them.

Every file is really copied, so nothing done in a copy can reach the original. Only git's objects,
which never change, are borrowed.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from finback.core.errors import ConfigError, StorageError
from finback.core.language import tr
from finback.host import places
from finback.host.gitfiles import first_line, git_dirs
from finback.host.leases import Scratch, remove_abandoned, remove_tree
from finback.host.patches import Difference, Item
from finback.host.snapshots import disk
from finback.host.snapshots.disposable import CACHES, is_disposable
from finback.host.snapshots.versions import MAX_FILE_BYTES
from finback.host.workspace import is_home_or_root, project_root, within

_SPARE_BYTES = 256 << 20
_GIT_CONFIG = b"\n[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n"
"""So that git trusts the copied index, although every inode differs."""
_PER_WORKTREE = re.compile(r"[A-Z_]+|index|rebase-.*")
"""What each worktree has its own of: HEAD and its kin, the index, and a rebase under way."""


class _Source(NamedTuple):
    path: str
    name: str
    """Relative to the top of the copy, with `/`."""
    info: os.stat_result
    own: bool
    """Part of the project's work, as opposed to its dependencies or its git folder."""


class _Original(NamedTuple):
    mode: int
    size: int
    modified: int
    offset: int
    """Where its bytes are in the one file that keeps them all, or -1."""

    def looks_like(self, info: os.stat_result) -> bool:
        return (self.mode, self.size, self.modified) == (
            info.st_mode,
            info.st_size,
            info.st_mtime_ns,
        )


class Copies:
    def __init__(
        self, folder: Path, count: int = 1, *, mounted: bool = False, skip: Iterable[Path] = ()
    ) -> None:
        """`mounted` says that commands will see each copy at the original's path."""
        repository = project_root(folder)
        self._top = folder if mounted or is_home_or_root(repository) else repository
        self._inner, self.mounted = folder.relative_to(self._top), mounted
        if is_home_or_root(folder):
            raise ConfigError(tr("{path} is a home or root folder", path=folder))
        with self._failures():
            self._scratch = Scratch()
            self._tops = [self._scratch.path / str(n + 1) / self._top.name for n in range(count)]
            self.roots = [top / self._inner for top in self._tops]
            """The copies of `folder`. They are empty until `fill` has returned."""
            for root in self.roots:
                root.mkdir(parents=True)
        self.borrowed = self._scratch.path / "objects"
        """Commands must be able to read this folder, or git will not work."""
        self._kept = self._scratch.path / "originals"
        self._originals: dict[str, _Original] = {}
        self._left_out: set[str] = set()
        self._ours = set(map(str, [places.cache_dir(), places.data_dir(), *skip]))
        self._filled_at = 0
        self._stop, self._filling = threading.Event(), threading.Lock()

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = tr("{path} could not be copied: {cause}", path=self._top, cause=error)
            raise StorageError(message) from None

    def fill(self) -> None:
        """Each file is read once, so all copies start alike even if the user is saving files."""
        with self._filling, self._failures():
            remove_abandoned()
            sources = list(self._walk(str(self._top), "", own=True))
            needed = sum(source.info.st_size for source in sources) * (len(self._tops) + 1)
            if needed + _SPARE_BYTES > shutil.disk_usage(self._scratch.path).free:
                raise OSError(tr("the copies need {mb:,} MB of free space", mb=needed >> 20))
            with open(self._kept, "wb") as kept:
                for source in sources:
                    if self._stop.is_set():
                        return
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        self._copy(source, kept)
            for source in reversed(sources):
                for top in self._tops if stat.S_ISDIR(source.info.st_mode) else ():
                    os.chmod(f"{top}/{source.name}", stat.S_IMODE(source.info.st_mode))
            os.utime(self._kept)  # the file system's clock, which may not be ours
            self._filled_at = disk.changed_at(self._kept.stat())

    def _walk(self, folder: str, prefix: str, own: bool) -> Iterator[_Source]:
        items = {}
        with contextlib.suppress(FileNotFoundError, PermissionError):
            items = {name: disk.lstat(folder + os.sep + name) for name in os.listdir(folder)}
        is_git = "HEAD" in items and ("refs" in items or "commondir" in items)
        for name, info in items.items():
            path, inner = folder + os.sep + name, prefix + name
            if not info or path in self._ours or (own and name in CACHES and is_disposable(path)):
                continue
            if is_git and (name in ("worktrees", "commondir", "gitdir") or name.endswith(".lock")):
                continue  # these lead back to the original, or belong to a git that is running
            if name == ".git" and not stat.S_ISDIR(info.st_mode) and self._points_away(path):
                yield from self._own_git(Path(folder), inner)
            elif not disk.is_folder(info):
                yield _Source(path, inner, info, own and name != ".git")
            else:
                mine = own and not (disk.is_repository(path) or is_disposable(path))
                if own and not mine:
                    self._left_out.add(inner)
                yield _Source(path, inner, info, mine)
                if not _is_git_objects(path):
                    yield from self._walk(path, inner + "/", mine)

    def _points_away(self, pointer: str) -> bool:
        """A submodule's relative pointer holds in the copy too. A linked worktree's does not."""
        repository = git_dirs(os.path.dirname(pointer))
        if len(repository) != 1:
            return bool(repository)
        relative = first_line(pointer).startswith("gitdir: .")
        return not (relative and within(repository[0], [self._top]))

    def _own_git(self, checkout: Path, name: str) -> Iterator[_Source]:
        """A whole git folder: the shared one, overlaid with this worktree's HEAD and index."""
        repository = git_dirs(checkout)
        git, shared = repository[0], repository[-1]
        yield _Source(shared, name, os.stat(shared), False)
        for source in self._walk(shared, name + "/", own=False):
            if git == shared or not _PER_WORKTREE.fullmatch(source.name[len(name) + 1 :]):
                yield source
        if git != shared:
            yield from self._walk(git, name + "/", own=False)

    def _copy(self, source: _Source, kept: BinaryIO) -> None:
        path, name, info, own = source
        targets, data = [f"{top}/{name}" for top in self._tops], None
        if disk.is_folder(info):
            for target in targets:
                os.makedirs(target, exist_ok=True)
            if _is_git_objects(path):
                self._borrow(path, targets)
        elif stat.S_ISLNK(info.st_mode):
            data = os.fsencode(link := os.readlink(path))
            for target in targets:
                os.symlink(self._retargeted(name, link), target, os.path.isdir(path))
        elif not stat.S_ISREG(info.st_mode):
            return
        else:
            data = _copy_file(source, targets)
        if own:
            offset = -1 if data is None else kept.tell()
            size = info.st_size if data is None else kept.write(data)
            self._originals[name] = _Original(info.st_mode, size, info.st_mtime_ns, offset)

    def _retargeted(self, name: str, link: str) -> str:
        """Unless the copy is mounted, links into it go relative and links out of it absolute."""
        folder = (self._top / name).parent
        target = Path(os.path.normpath(folder / link))
        if self.mounted or os.path.isabs(link) != within(target, [self._top]):
            return link
        return os.path.relpath(target, folder) if os.path.isabs(link) else str(target)

    def _borrow(self, objects: str, targets: list[str]) -> None:
        if self.mounted:  # the mount hides the original, so its objects need a second name
            again = str(self.borrowed / os.urandom(4).hex())
            objects = shutil.copytree(objects, again, copy_function=_link)
        for target in targets:
            os.makedirs(f"{target}/info", exist_ok=True)
            Path(target, "info", "alternates").write_bytes(os.fsencode(objects) + b"\n")

    def changes(self, root: Path) -> list[Difference]:
        """What differs in one of `roots`, other than dependencies, caches and git's own files."""
        top = self._tops[self.roots.index(root)]
        prefix = "".join(f"{part}/" for part in self._inner.parts)
        unseen = {name for name in self._originals if name.startswith(prefix)}
        found: list[tuple[str, Item | None, Item | None]] = []
        with self._failures():
            for name, info in self._present(str(root), prefix):
                unseen.discard(name)
                old = self._originals.get(name)
                if not (old and old.looks_like(info) and disk.changed_at(info) <= self._filled_at):
                    found.append((name, self._original(name), _item(f"{top}/{name}", info)))
            found += [(name, self._original(name), None) for name in unseen]
        return [
            Difference(name.removeprefix(prefix), before, after)
            for name, before, after in sorted(found, key=lambda change: change[0])
            if not self._is_same(name, before, after)
        ]

    def _is_same(self, name: str, before: Item | None, after: Item | None) -> bool:
        if before and before.kind == "link" and before.data:
            link = self._retargeted(name, os.fsdecode(before.data))
            before = before._replace(data=os.fsencode(link))
        return before == after and not (after and after.data is None)

    def _present(self, folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        for name in os.listdir(folder):
            path, inner = folder + os.sep + name, prefix + name
            info = os.lstat(path)
            if name == ".git" or inner in self._left_out:
                continue
            if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                yield inner, info
            elif disk.is_folder(info) and (
                inner in self._originals or not (disk.is_repository(path) or is_disposable(path))
            ):
                yield inner, info
                yield from self._present(path, inner + "/")

    def _original(self, name: str) -> Item | None:
        if not (old := self._originals.get(name)):
            return None
        if old.offset < 0:
            return Item.of(old.mode, None)
        with open(self._kept, "rb") as kept:
            kept.seek(old.offset)
            return Item.of(old.mode, kept.read(old.size))

    def remove(self) -> None:
        """Also stops a `fill` that is running on another thread."""
        self._stop.set()
        with self._filling:
            with ThreadPoolExecutor() as pool:  # the time goes to waiting for the disk
                pool.map(remove_tree, self._tops)
            self._scratch.close()


def _is_git_objects(folder: str) -> bool:
    parent, name = os.path.split(folder)
    return name == "objects" and disk.is_repository(parent) and os.path.isfile(f"{parent}/HEAD")


def _copy_file(source: _Source, targets: list[str]) -> bytes | None:
    """Modes and times are kept, so that builds need not start afresh. Returns what was read."""
    path, name, info, _ = source
    data = None
    if info.st_size <= MAX_FILE_BYTES:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
        if f"/{name}".endswith("/.git/config"):
            data = re.sub(rb"(?im)^\s*worktree\s*=.*$", b"", data) + _GIT_CONFIG
    for target in targets:
        if data is None:
            shutil.copyfile(path, target)
        else:
            with open(target, "wb") as copy:
                copy.write(data)
        os.chmod(target, stat.S_IMODE(info.st_mode))
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
    return data


def _item(path: str, info: os.stat_result) -> Item:
    if stat.S_ISLNK(info.st_mode):
        return Item.of(info.st_mode, os.fsencode(os.readlink(path)))
    small = stat.S_ISREG(info.st_mode) and info.st_size <= MAX_FILE_BYTES
    return Item.of(info.st_mode, Path(path).read_bytes() if small else None)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copyfile(source, target)
