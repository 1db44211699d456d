"""Takes heredocs out of a line, because the grammar misreads much of what may follow one."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from msgspec import Struct

from finback.host.grammars import parse_tree

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_HEREDOCS = 50
_QUOTED = rb"""'[^']*'|"[^"]*\""""
_SUBSTITUTION = re.compile(r"\$\(([^()`\n]*)\)|`([^`\n]*)`")
_MAY_RUN_CODE = re.compile(r"\$[(\[]|\$\{\w*[^\w}]|`|\\$", re.MULTILINE)
# `<<`, perhaps a dash, the delimiter, and the rest of that line.
_OPENING = re.compile(rb"<<(-?)[ \t]*((?:" + _QUOTED + rb"|[^\s;&|<>()])+)((?:\\.|[^\n])*)", re.S)


class Heredoc(Struct, frozen=True):
    start: int
    end: int
    body: str
    commands: list[str]
    """What the shell runs while it expands the body."""
    clear: bool
    """There is no doubt where the body begins and ends, or what it runs."""


def parse_without_heredocs(source: bytes) -> tuple[Node, bytes, list[Heredoc]]:
    """Each becomes `<&0` and spaces, so that all positions stay as they were."""
    root, heredocs = parse_tree("bash", source), list[Heredoc]()
    if b"<<" not in source:
        return root, source, heredocs
    while len(heredocs) < _MAX_HEREDOCS and (delimiter := _first_delimiter(root)):
        opening = _OPENING.match(source, source.rfind(b"<<", 0, delimiter.start_byte))
        if not opening:
            break
        heredocs.append(heredoc := _read(opening))
        first_line = b"<&0".ljust(opening.end(2) - heredoc.start) + opening[3]
        blanked = first_line.ljust(heredoc.end - heredoc.start)
        source = source[: heredoc.start] + blanked + source[heredoc.end :]
        root = parse_tree("bash", source)
    return root, source, heredocs


def _read(opening: re.Match[bytes]) -> Heredoc:
    source, (dash, delimiter, rest) = opening.string, opening.groups()
    name = re.sub(rb"""['"\\]""", b"", delimiter)
    closing = re.compile(rb"\n" + (rb"\t*" if dash else b"") + re.escape(name) + rb"(?=\n|\Z)")
    last = closing.search(source, opening.end())
    body = source[opening.end() : last.start() if last else None].decode(errors="replace")
    odd_name = not re.fullmatch(rb"""\\?[^'"\\$`]+|'[^'"\\]+'|"[^'"\\]+\"""", delimiter)
    goes_on = re.search(rb"""['"`(){}#]""", re.sub(_QUOTED, b"", rest))
    commands, all_found = _commands_in(body) if name == delimiter else ([], True)
    clear = bool(last) and not odd_name and not goes_on and all_found
    return Heredoc(opening.start(), last.end() if last else len(source), body, commands, clear)


def _commands_in(body: str) -> tuple[list[str], bool]:
    """The `$(...)` of a body whose delimiter is not quoted, and whether that is all it may run."""
    live = re.sub(r"\\[$`\\]", "\0", body)  # a command that holds an escape will not parse
    commands = [new or old for new, old in _SUBSTITUTION.findall(live)]
    return commands, not _MAY_RUN_CODE.search(_SUBSTITUTION.sub("", live))


def _first_delimiter(node: Node) -> Node | None:
    if node.type == "heredoc_start":
        return node
    for child in node.children:
        may_hold_it = child.type == "heredoc_start" or b"<<" in (child.text or b"")
        if may_hold_it and (found := _first_delimiter(child)):
            return found
    return None
