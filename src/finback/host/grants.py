"""Adding grants up, and comparing them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from finback.core.effects import Grants
from finback.host.gitfiles import is_git_folder
from finback.host.workspace import within


def add_grants(grants: Iterable[Grants]) -> Grants:
    parts = list(grants)
    return Grants(
        read=tuple(dict.fromkeys(path for part in parts for path in part.read)),
        write=tuple(dict.fromkeys(path for part in parts for path in part.write)),
        network=any(part.network for part in parts),
        git=any(part.git for part in parts),
        credentials=any(part.credentials for part in parts),
        unsandboxed=any(part.unsandboxed for part in parts),
        frozen=any(part.frozen for part in parts),
    )


def covers(grants: Grants, needs: Grants) -> bool:
    flags = ("network", "git", "credentials", "unsandboxed")
    has_flags = all(getattr(grants, flag) for flag in flags if getattr(needs, flag))
    return has_flags and all(within(path, grants.write) for path in needs.write)


def is_gits(path: Path) -> bool:
    """Whether a path that may be written is git's config, or a remote on this machine."""
    repository = path.parent if path.name == "config" else path
    return path.name == ".gitconfig" or is_git_folder(repository)


def reaches_credentials(grants: Grants) -> bool:
    """Either now or later: git's config names programs that the next `git push` will run."""
    return not grants.unsandboxed and (grants.credentials or any(map(is_gits, grants.write)))
