"""What a bash word becomes once quotes, variables, `~` and braces are expanded."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from finback.policy.syntax import Word

if TYPE_CHECKING:
    from tree_sitter import Node

TEMPORARY = Word("/tmp/finback-mktemp")
"""Stands for the sandbox's temp folder, and for what `mktemp` makes in it."""
_NOTHING_TO_EXPAND = re.compile(r"[\w./=-]+")
_BRACES = re.compile(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)")


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def expand(node: Node, variables: Mapping[str, Word]) -> list[Word]:
    """One word, or several for `{a,b}`."""
    source = text_of(node)
    if node.type in ("word", "command_name") and _NOTHING_TO_EXPAND.fullmatch(source):
        return [Word(source, source)]
    if not re.search(r"""['"$`\\]""", source) and (braces := _BRACES.fullmatch(source)):
        before, choices, after = braces.groups()
        return [_bare(before + choice + after, True) for choice in choices.split(",")]
    pieces = list(_pieces(node, variables, first=True))
    unquoted = re.sub(r"""'[^']*'|"[^"]*"|\$\{[^}]*\}|\\.""", "", source)
    braced = "{" in unquoted and "}" in unquoted and ("," in unquoted or ".." in unquoted)
    pattern = "".join(piece.pattern or glob.escape(piece.text) for piece in pieces)
    return [
        Word(
            "".join(piece.text for piece in pieces),
            source,
            exact=all(piece.exact for piece in pieces) and not braced,
            pattern=pattern if any(piece.pattern for piece in pieces) else None,
        )
    ]


def _pieces(node: Node, variables: Mapping[str, Word], first: bool = False) -> Iterator[Word]:
    source = text_of(node)
    match node.type:
        case "word" | "number" | "variable_name" | "==" | "=~":
            yield _bare(source, first)
        case "raw_string":
            yield Word(source[1:-1])
        case "concatenation" | "command_name":
            for index, child in enumerate(node.children):
                yield from _pieces(child, variables, first and index == 0)
        case "string":
            yield from _quoted(node, variables)
        case _:
            value = _value(node, variables)
            splits = bool(re.search(r"\s", value.text)) or not value.text
            pattern = value.pattern or (value.text if glob.has_magic(value.text) else None)
            yield Word(value.text, exact=value.exact and not splits, pattern=pattern)


def _bare(source: str, first: bool) -> Word:
    text = os.path.expanduser(source) if first and "\0" not in source else source
    exact = not (first and re.match(r"~[-+\d]", text))
    magic = glob.has_magic(re.sub(r"\\.", "", source))
    pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), text) if magic else None
    return Word(re.sub(r"\\(.)", r"\1", text), source, exact, pattern)


def _quoted(node: Node, variables: Mapping[str, Word]) -> Iterator[Word]:
    def literal(data: bytes) -> Word:
        return Word(re.sub(r'\\([$`"\\])|\\\n', r"\1", data.decode(errors="replace")))

    data, position = node.text or b"", 1
    for child in node.named_children:
        if child.type != "string_content":
            blanks = len(child.text or b"") - len((child.text or b"").lstrip())
            yield literal(data[position : child.start_byte - node.start_byte + blanks])
            yield _value(child, variables)
            position = child.end_byte - node.start_byte
    yield literal(data[position:-1])


def _value(node: Node, variables: Mapping[str, Word]) -> Word:
    source = text_of(node).strip()
    if name := re.fullmatch(r"\$(\w+)|\$\{(\w+)(?::\?)?\}", source):
        return variables.get(name[1] or name[2], Word(source, exact=False))
    if re.fullmatch(r"\$\(mktemp( -[dqt]+| --suffix=[\w.]+)*( [\w/.-]+)?\)", source):
        return TEMPORARY
    return Word(source, exact=False)
