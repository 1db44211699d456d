"""Short Markdown notes, the user's and the project's, that every conversation starts with."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from finback.core.errors import ConfigError, ToolError
from finback.core.language import tr
from finback.core.messages import estimate_tokens
from finback.core.secrets import Secrets
from finback.core.text import well_formed
from finback.host import places
from finback.host.files import write_atomic
from finback.host.text import read_text
from finback.tools.memory import Scope

HEADING = "<!-- finback notes, format 1. Edit freely; the newest are at the end. -->\n"
MAX_NOTE_CHARACTERS = 1000
MAX_TOKENS = 1500
"""Of each file, and never over a 25th of the model's window."""
_KEY_SHAPED = (
    r"\b(sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza)(?=[\w-]*\d)[\w-]{20,}"
    r"|\bAKIA[0-9A-Z]{16}|PRIVATE KEY-----|://[^\s:/@]+:[^\s/@$<*]+@|\[secret:"
)


class Memory:
    """The files are outside the repository, so they are never committed or supplied by it."""

    def __init__(self, project: Path, secrets: Secrets) -> None:
        folder = places.config_dir() / "memory"
        name = f"{project.name[:40]}-{zlib.crc32(os.fsencode(project)):08x}.md"
        self.paths: dict[Scope, Path] = {"user": folder / "user.md", "project": folder / name}
        self._secrets = secrets

    def read(self, scope: Scope) -> str:
        return self._content(scope).replace(HEADING.strip(), "").strip()

    def add(self, text: str, scope: Scope = "project") -> Path:
        from filelock import FileLock

        text = " ".join(well_formed(text).split())
        if not 0 < len(text) <= MAX_NOTE_CHARACTERS:
            raise ToolError(tr("A note takes 1 to {most} characters.", most=MAX_NOTE_CHARACTERS))
        if self._secrets.mask(text) != text or re.search(_KEY_SHAPED, text):
            raise ToolError(tr("Not saved, because it holds a secret. Note where that is kept."))
        path, line = self.paths[scope], f"- {text.removeprefix('- ')}"
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(".lock"), timeout=10):
            lines = (self._content(scope) or HEADING).rstrip().split("\n")
            write_atomic(path, "\n".join([*(old for old in lines if old != line), line, ""]))
        return path

    def editable(self, scope: Scope) -> Path:
        """The file, made if there is none yet."""
        if not self.paths[scope].exists():
            self.paths[scope].parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(self.paths[scope], HEADING)
        return self.paths[scope]

    def for_model(self, window: int, warn: Callable[[str], None]) -> str:
        """The newest notes of each file, as many as a model with this window is given."""
        budget, parts = min(MAX_TOKENS, window // 25), []
        for scope, path in self.paths.items():
            try:
                text = self._secrets.mask(self.read(scope))  # before a cut can halve a secret
            except ConfigError as error:
                warn(str(error))
                continue
            if estimate_tokens(text) > budget:
                warn(tr("{path} is too long, so only its newest notes were loaded.", path=path))
                text = _last_lines(text, budget)
            if text:
                parts.append(f"For the {scope}:\n{text}")
        return "\n".join(parts)

    def _content(self, scope: Scope) -> str:
        return read_text(self.paths[scope]) if os.path.exists(self.paths[scope]) else ""


def _last_lines(text: str, budget: int) -> str:
    while (tokens := estimate_tokens(text)) > budget:
        text = text[len(text) - len(text) * budget // tokens :]
    return text.partition("\n")[2] or text
