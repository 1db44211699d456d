"""The operating system's sandbox around one conversation's commands.

`Sandbox` costs nothing until it is opened, which is after the first request has gone out. The
work is done by its `Box`: start reading in `box.py`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from finback.host.workspace import Workspace, moved, within

if TYPE_CHECKING:
    from finback.host.sandbox.box import Box

Level = Literal["bubblewrap", "landlock", "seatbelt", "none"]


class Surroundings:
    """What the rest of the program knows, asked before each command. As it stands, nothing."""

    def protected(self) -> Iterable[Path]:
        """Files that are read-only unless granted, such as those that undo cannot cover."""
        return ()

    def hidden(self) -> Iterable[Path]:
        """Paths that commands may not read, besides the credential stores."""
        return ()

    def repositories(self) -> Iterable[Path]:
        """Each `.git` in the workspace, as far as it is known."""
        return ()

    def bypassed(self) -> bool:
        """Whether all commands run outside the sandbox, so that `/tmp` means the real one."""
        return False


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        prefer: Level | Literal["auto"] = "auto",
        mounted_at: Path | None = None,
        surroundings: Surroundings | None = None,
    ) -> None:
        self.workspace, self.prefer = workspace, prefer
        self.mounted_at = mounted_at
        """Under bubblewrap, commands see the workspace at this path."""
        self.surroundings = surroundings or Surroundings()
        self.skipped: dict[str, str] = {}
        """Why each level that was tried could not be used."""
        self.mentioned: set[str] = set()
        """Entries of `/tmp` that the user named, and expects to find in the real one."""
        self._lock = threading.RLock()
        self._users: set[object] = set()
        self._box: Box | None = None

    @property
    def level(self) -> Level:
        return self.open().backend.level

    def open(self) -> Box:
        """Slow the first time: it runs a command under each level until one works."""
        with self._lock:
            if not self._box:
                from finback.host.sandbox.box import Box

                self._box = Box(self)
            return self._box

    def acquire(self, user: object) -> Box:
        """Several shells can share a sandbox, and so its loopback and its temp folder."""
        self._users.add(user)
        return self.open()

    def release(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if self._box and not self._users:
                self._box.close()
                self._box = None

    def mention(self, text: str) -> None:
        """Take note of the `/tmp` paths in a message from the user."""
        if "/tmp/" in text:
            from finback.host.sandbox.temp import mentioned_in

            self.mentioned |= mentioned_in(text)

    def locate(self, name: str) -> Path:
        """Resolve a path that the model wrote, to the file that its commands would find."""
        path, variable = self.workspace.resolve(name), self.workspace.root / "$TMPDIR"
        if within(path, [variable]) and not os.path.lexists(variable):
            return Path(os.path.realpath(moved(path, variable, self.open().temp.folder)))
        if not within(path, ["/tmp", "/private/tmp"]) or self.workspace.can_read(path):
            return path
        is_private = self.level != "none" and not self.surroundings.bypassed()
        return self.open().temp.locate(path, new=is_private)
