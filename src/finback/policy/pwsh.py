"""Reads a PowerShell line into the commands that it would run."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from typing import TYPE_CHECKING

from finback.host.grammars import parse_tree
from finback.policy.syntax import PIPED, Move, Script, Step, Word, names

if TYPE_CHECKING:
    from tree_sitter import Node

_ALIASES = {
    "Get-ChildItem": "ls dir gci",
    "Get-Content": "cat type gc",
    "Get-Item": "gi",
    "Get-Location": "pwd gl",
    "Get-Command": "gcm",
    "Set-Location": "cd chdir sl",
    "Push-Location": "pushd",
    "Pop-Location": "popd",
    "Remove-Item": "rm del erase rd ri rmdir",
    "Copy-Item": "cp copy cpi",
    "Move-Item": "mv move mi",
    "New-Item": "ni",
    "Add-Content": "ac",
    "Clear-Content": "clc",
    "Write-Output": "echo write",
    "Select-String": "sls",
    "Select-Object": "select",
    "Sort-Object": "sort",
    "Measure-Object": "measure",
    "Where-Object": "where ?",
    "ForEach-Object": "foreach %",
    "Format-Table": "ft",
    "Format-List": "fl",
    "Tee-Object": "tee",
    "Invoke-WebRequest": "iwr",
    "Invoke-RestMethod": "irm",
    "Invoke-Expression": "iex",
    "Start-Process": "saps start",
    "Stop-Process": "kill spps",
}
_CMDLETS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_TAKE_PIPED_PATHS = names(
    "get-content get-item get-childitem get-filehash set-location remove-item"
)
_TAKE_A_VALUE = (
    "path", "literalpath", "filepath", "destination", "value", "encoding", "itemtype", "type",
    "name", "filter", "include", "exclude", "erroraction", "ea", "inputobject", "depth",
)  # fmt: skip
_RUN_TEXT = {"invoke-expression", "start-process", "pwsh", "powershell", "cmd", "bash", "wsl"}
_OPAQUE = re.compile(r"invokation_(foreach_)?expression|(function|class)_statement|type_literal")
_ASSIGNS = re.compile(
    r"assignment_expression|(pre|post)_(in|de)crement_expression|for\w*_statement"
)
# Ordinary arguments of native programs, such as --format=%h and a,b, that the grammar rejects.
_BARE = re.compile(rb"(?<= )(?:--(?!%)|[\w./\\*]+[,=:~^])[\w./\\*,=:~^%+-]*(?=[\s;|)]|$)")
_QUOTED = re.compile(r"""'((?:[^']|'')*)'|"((?:[^"]|"")*)\"""")


def cmdlet(name: str) -> str:
    name = re.sub(r"(?i)^Microsoft\.PowerShell\.\w+\\", "", name)
    return _CMDLETS.get(name.lower(), name)


def parameters(step: Step) -> dict[str, list[Word]]:
    """A file cmdlet's arguments by name. Unnamed ones are its path, then its destination."""
    given: dict[str, list[Word]] = defaultdict(list)
    unnamed, rest = [], iter(step.words[1:])
    for word in rest:
        option = re.fullmatch(r"-(\w+):?(.*)", word.text)
        if not option:
            unnamed.append(word)
        elif len(option[1]) > 1 and (name := _full_name(option[1])):
            value = _part(word, option[2]) if option[2] else next(rest, Word(""))
            given["path" if name.endswith("path") else name] += _items(value)
    for word in unnamed:
        in_list = bool(given["path"]) and not given["path"][-1].text  # as in `a, b`
        given["path" if in_list or not given["path"] else "destination"] += _items(word)
    return given


def _full_name(start: str) -> str:
    return next((name for name in _TAKE_A_VALUE if name.startswith(start.lower())), "")


def _items(word: Word) -> list[Word]:
    return [_part(word, text) for text in word.text.split(",")] if "," in word.text else [word]


def _part(word: Word, text: str) -> Word:
    return Word(os.path.expanduser(text), exact=word.exact, pattern=word.pattern and text)


def parse_pwsh(line: str) -> Script:
    source = line.encode(errors="replace")
    root = parse_tree("powershell", _BARE.sub(lambda word: b"x" * len(word[0]), source) + b"\n")
    # PowerShell reads typographic quotes and dashes as plain ones, and the grammar does not.
    odd = re.search(r"(?i)[\0\u2013-\u2015\u2018-\u201e]|--%|#requires|\r(?!\n)", line)
    script = Script([], parsed=not (root.has_error or odd))
    moves: tuple[Move, ...] = ()
    pending = [root]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        script.parsed &= not _OPAQUE.fullmatch(node.type)
        script.sets_state |= bool(_ASSIGNS.fullmatch(node.type))
        if node.type == "left_assignment_expression":
            script.parsed &= bool(re.fullmatch(r"\$\w+\s*", _text(node, source)))
        elif node.type == "variable":
            script.parsed &= not re.match(r"(?i)\$\{|\$(?!env:)\w+:", _text(node, source))
        elif node.type == "redirected_file_name":
            if (target := _word(_text(node, source).strip())).text.lower() != "$null":
                script.steps.append(Step(writes=(target,), moves=moves))
        elif node.type == "command":
            step = Step(words=_words(node, source), moves=moves)
            script.steps.append(step)
            script.parsed &= step.program not in _RUN_TEXT
            if step.program in ("set-location", "push-location", "pop-location"):
                # After a block, a pipe or `&&` it may not run.
                certain = re.search(r"[{(|&]", line[: node.start_byte]) is None
                moves += (Move(next(iter(step.operands()), PIPED), certain),)
    return script


def _text(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def _words(command: Node, source: bytes) -> tuple[Word, ...]:
    name = command.child_by_field_name("command_name") or command
    elements = command.child_by_field_name("command_elements")
    texts = [""]
    for element in elements.children if elements else []:
        text = _text(element, source)
        if element.type in ("command_argument_sep", "redirection"):
            texts.append("")
        elif re.match(r"[12*]?>", text):  # a redirect with no space after it
            texts.append("" if re.fullmatch(r"(?i).?>\$null", text) else "$" + text)
        else:
            texts[-1] += text
    program = _word(_text(name, source))
    arguments = [_word(text.strip()) for text in texts if text.strip()]
    piped = command.prev_sibling is not None and command.prev_sibling.type == "|"
    if piped and cmdlet(program.text).lower() in _TAKE_PIPED_PATHS:
        arguments.append(PIPED)
    return (Word(cmdlet(program.text), exact=program.exact), *arguments)


def _word(source: str) -> Word:
    source_or_home = re.sub(r"""(?i)^("?)\$(home|env:userprofile)\b""", r"\1~", source)
    text = _QUOTED.sub(lambda q: (q[1] or q[2] or "").replace("''", "'"), source_or_home)
    # Within double quotes only `$` and the backtick are special, and within single ones nothing.
    live = _QUOTED.sub(lambda q: re.sub(r"[^$`]", "", q[2] or ""), source_or_home)
    text = text.replace("\\", os.sep)
    text = os.path.expanduser(text) if re.match(r"~($|[/\\])", text) else text
    pattern = text if re.search(r"[*?\[]", text) else None
    return Word(text, source, exact=not re.search(r"[$`({>]|^@", live), pattern=pattern)
