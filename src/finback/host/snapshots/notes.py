"""Word of an undo, left for the conversation whose work it was.

These are plain files because every turn looks for one before its first request.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from finback.host import places


def snapshots_dir() -> Path:
    """The name holds the format's version, so that no other version reads what is in it."""
    return places.data_dir() / "snapshots" / "v1"


def _file(conversation: str) -> Path:
    return snapshots_dir() / f"{conversation.encode().hex()[:200]}.note"


def leave_note(conversation: str, line: str) -> None:
    with contextlib.suppress(OSError), _file(conversation).open("ab") as file:
        file.write(line.encode(errors="replace") + b"\n")


def take_note(conversation: str) -> str:
    file = _file(conversation)
    try:
        text = file.read_bytes().decode(errors="replace")
        file.unlink()
    except OSError:
        return ""
    return text.strip()


def copy_note(conversation: str, fork: str) -> None:
    with contextlib.suppress(OSError):
        _file(fork).write_bytes(_file(conversation).read_bytes())
