"""Words that the terminal, editors and traces share."""

from __future__ import annotations

import re

from finback.core.history import NOT_RUN, OUTCOME_UNKNOWN
from finback.core.language import tr
from finback.policy.modes import Mode

GAP = re.compile(r"^\[lines (\d+)-(\d+) omitted\]$", re.MULTILINE)
SAVED = re.compile(r"^\[Full output: (.+)\]$", re.MULTILINE)
_CUT = re.compile(r"\[(\d+) characters omitted\]")
_EXIT = re.compile(r"^\[Exit code (-?\d+)\]$", re.MULTILINE)


def mode_names() -> dict[Mode, str]:
    return {
        "plan": tr("plan"),
        "manual": tr("manual"),
        "acceptEdits": tr("accept edits"),
        "auto": tr("auto"),
        "bypassPermissions": tr("no permission checks"),
    }


def for_user(result: str) -> str:
    """A call's result, with what finback wrote in it for the model put in the user's words."""
    if result == NOT_RUN:
        return tr("not run")
    if result == OUTCOME_UNKNOWN:
        return tr("Stopped, and may be partly done.")
    result = GAP.sub(lambda m: tr("[lines {first}-{last} omitted]", first=m[1], last=m[2]), result)
    result = _CUT.sub(lambda m: tr("[{count} characters omitted]", count=m[1]), result)
    result = _EXIT.sub(lambda m: tr("[Exit code {code}]", code=m[1]), result)
    return SAVED.sub(lambda m: tr("[Full output: {path}]", path=m[1]), result)


def brief(text: str, width: int) -> str:
    """On one line, of at most `width` characters."""
    line = " ".join(text.split(maxsplit=width))
    return line if len(line) <= width else line[: width - 1] + "…"
