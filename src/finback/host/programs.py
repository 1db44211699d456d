"""Finding a program to run outside the sandbox, which must not be one that the model wrote."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from finback.host.workspace import within


def find_program(
    name: str, *, outside: Sequence[Path] = (), search: Iterable[str] | None = None
) -> str | None:
    """The first in `search`, or else in PATH, that neither lies in nor leads into `outside`.

    The current folder is never searched, though Windows would look there first.
    """
    for folder in filter(os.path.isabs, os.get_exec_path() if search is None else search):
        found = shutil.which(os.path.join(folder, name))
        if found and not any(within(path, outside) for path in _ways_to(found)):
            return found
    return None


def find_systems(name: str) -> str | None:
    """The system's own copy, whatever PATH holds, and even if the workspace is `/`."""
    return find_program(name, search=os.defpath.split(os.pathsep)) if os.name == "posix" else None


def _ways_to(program: str) -> tuple[str, ...]:
    return program, os.path.realpath(os.path.dirname(program)), os.path.realpath(program)
