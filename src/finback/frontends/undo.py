"""`finback undo`, `finback redo` and `finback diff`."""

from __future__ import annotations

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from finback.app.permissions import find_secrets
from finback.app.undo import Undo
from finback.app.undo_text import diff_lines, outcome_lines, plan_lines
from finback.core.credentials import Credentials
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.printable import printable
from finback.host.snapshots.store import store_folder
from finback.host.workspace import Workspace

_COLOURS = {"-": "\x1b[31m", "+": "\x1b[32m", "@": "\x1b[36m"}


def main(options: Namespace) -> int:
    """1 means that some path was left as it was, or that the user said no."""
    here = Path.cwd().resolve()
    root = next((folder for folder in (here, *here.parents) if store_folder(folder).is_dir()), None)
    if root is None:
        print(tr("No changes are recorded."))
        return 0
    if root != here:
        print(tr("In {path}:", path=printable(str(root))))
    paths = [os.path.join(here, os.path.expanduser(path)) for path in options.paths]
    with closing(Undo(Workspace(root), "")) as undo, asyncio.Runner() as runner:
        turn = str(options.turn or "")
        if options.command == "diff":
            secrets = find_secrets(undo.workspace, Credentials())
            _show(diff_lines(*runner.run(undo.diff(secrets, paths, turn)), undo.workspace))
            return 0
        plan = runner.run(undo.plan(options.command, paths, turn))
        _show(plan_lines(plan, undo.workspace))
        if not plan.turns:
            return 0
        if not options.yes and not _confirmed():
            return 1
        failed = runner.run(undo.apply(plan))
        _show(outcome_lines(plan, failed, undo.workspace))
        return 1 if failed or plan.left else 0


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError(tr("Nothing was changed: no one is here to confirm it, so add --yes."))
    try:
        return input(tr("Go ahead? [y/N] ")).strip().lower() in ("y", "yes", "是")
    except EOFError:
        return False


def _show(lines: Iterable[str]) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.name != "nt"
    for line in lines:
        colour = _COLOURS.get(line[:1]) if coloured else None
        print(f"{colour}{line}\x1b[0m" if colour else line)
