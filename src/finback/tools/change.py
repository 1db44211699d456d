"""`write` and `edit`: work out a file's new bytes, then save them."""

from __future__ import annotations

import asyncio
import os
import re
from pathlib import Path

from msgspec import Struct

from finback.agent.tool import ToolContext, ToolOutput
from finback.core.effects import Diff
from finback.core.errors import ToolError
from finback.core.history import answered_calls
from finback.core.secrets import Secrets
from finback.core.threads import in_thread
from finback.host.document import Document
from finback.host.replace import NoMatch, nearest_lines, replace
from finback.host.syntax import new_syntax_error
from finback.host.text import BOM
from finback.tools.diff import diff_of
from finback.tools.paths import Files, fingerprint

_POWERSHELL = (".ps1", ".psm1", ".psd1")
_MASK = re.compile(r"\[secret:[^\]\n]+\]")


class Write(Struct, frozen=True):
    file_path: str
    content: str


class Edit(Struct, frozen=True):
    file_path: str
    old_string: str
    new_string: str
    replace_all: bool


class _Plan(Struct, frozen=True):
    file: Document
    data: bytes
    diff: Diff
    report: str


def preview(call: Write | Edit, path: Path, files: Files, context: ToolContext) -> Diff | None:
    try:
        return _plan(call, path, files, context).diff
    except (ToolError, OSError):  # the call itself will say what is wrong
        return None


async def apply(call: Write | Edit, path: Path, files: Files, context: ToolContext) -> ToolOutput:
    plan = await in_thread(lambda: _plan(call, path, files, context))
    # An edit alone does not show the model the rest of the file.
    known = isinstance(call, Write) or _has_seen(plan.file, files)
    saving = asyncio.ensure_future(asyncio.to_thread(plan.file.save, plan.data))
    try:
        await asyncio.shield(saving)
    except asyncio.CancelledError:
        # Whoever looks at the file next must find it settled.
        await asyncio.gather(saving, return_exceptions=True)
        raise
    if known:
        files.seen[path] = fingerprint(path, plan.data)
    return ToolOutput(plan.report, diff=plan.diff)


def _plan(call: Write | Edit, path: Path, files: Files, context: ToolContext) -> _Plan:
    """What the call would do. Nothing is written."""
    if call.file_path.endswith(("/", os.sep)):
        raise ToolError("file_path must name a file. Its folders are made as needed.")
    file, name, secrets = Document(path), files.workspace.show(path), context.secrets
    if isinstance(call, Edit):
        text, remark = _edited(file, call, secrets)
        report = f"Edited {name} ({remark})." if remark else f"Edited {name}."
    elif _has_seen(file, files) or _was_shown(file, context):
        text = _in_style_of(file.text, _unmasked(call.content, file.text, secrets))
        report = f"Created {name}." if file.data is None else f"Wrote {name}."
    else:
        state = "has changed since you read it" if path in files.seen else "already exists"
        raise ToolError(f"{name} {state}. Read it first, or use edit.")
    if path.suffix.lower() in _POWERSHELL and file.text.isascii() and not text.isascii():
        if not file.data:  # without it, PowerShell 5.1 reads the script in the local code page
            text = BOM + text.removeprefix(BOM)
        elif file.encoding == "utf-8":
            report += " It has no BOM, so PowerShell 5.1 will garble its non-ASCII text."
    old, new = file.text.removeprefix(BOM), text.removeprefix(BOM)
    if error := new_syntax_error(path, old, new):
        report += f" It now has a syntax error: {error}"
    diff = diff_of(name, secrets.mask(old), secrets.mask(new))
    return _Plan(file, file.encode(text), diff, report)


def _has_seen(file: Document, files: Files) -> bool:
    return not file.data or files.seen.get(file.path) == fingerprint(file.path, file.data)


def _was_shown(file: Document, context: ToolContext) -> bool:
    """By `cat`, or before a resume: a call that named the file gave all of it and nothing else."""

    def plain(text: str) -> str:
        return text.removeprefix(BOM).replace("\r\n", "\n").rstrip("\n")

    whole = plain(context.secrets.mask(file.text))
    return any(
        plain(result.text) == whole and file.path.name in str(call.shown_arguments)
        for call, result in answered_calls(context.history)
    )


def _in_style_of(before: str, content: str) -> str:
    """`content` with the BOM and the usual line end of the file that it replaces."""
    mostly_crlf = 2 * before.count("\r\n") > before.count("\n")
    if mostly_crlf and "\r\n" not in content:
        content = content.replace("\n", "\r\n")
    return BOM + content.removeprefix(BOM) if before.startswith(BOM) else content


def _unmasked(text: str, before: str, secrets: Secrets) -> str:
    """Masks turned back into their values, which may stay in a file but not spread to another."""

    def restore(mask: re.Match[str]) -> str:
        value = secrets.unmask(mask[0])
        if mask[0] in before and value not in before:
            return mask[0]
        if value != mask[0] and value not in before:
            raise ToolError(
                f"{mask[0]} stands for a secret that this file does not hold, so it cannot be "
                "written here. Refer to the variable by name, or ask the user."
            )
        return value

    return _MASK.sub(restore, text)


def _edited(file: Document, edit: Edit, secrets: Secrets) -> tuple[str, str]:
    """The new text, and a remark on how it was matched."""
    if file.data is None and edit.old_string:
        raise FileNotFoundError
    before = file.text
    old, new = (_unmasked(text, before, secrets) for text in (edit.old_string, edit.new_string))
    if not old:
        if before.removeprefix(BOM):
            raise ToolError("old_string is empty. Quote the text to replace, or use write.")
        return before + new, ""
    try:
        after, remark = replace(before, old, new, edit.replace_all)
    except NoMatch:
        raise ToolError(_not_found(secrets.mask(before), secrets.mask(old))) from None
    except TimeoutError:
        raise ToolError("Matching took too long. Quote fewer and rarer lines.") from None
    if after == before:
        raise ToolError("The edit changes nothing. Line ends are always kept as they are.")
    return after, remark


def _not_found(text: str, old: str) -> str:
    if not (nearest := nearest_lines(text, old)):
        return "old_string was not found, nor anything like it. Read the file."
    number, lines = nearest
    passage = "\n".join(line[:500] for line in lines).replace("\t", "→")
    passage = re.sub(r" +$", lambda spaces: "·" * len(spaces[0]), passage, flags=re.MULTILINE)
    key = " (→ is a tab, · a trailing space)" if re.search("[→·]", passage) else ""
    return f"old_string was not found. Nearest, from line {number}{key}:\n{passage}"
