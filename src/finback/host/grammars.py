"""Parsing with tree-sitter, within a time limit."""

from __future__ import annotations

import functools
import importlib
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

SECONDS_TO_PARSE = 1
_CHUNK = 2048


def parse_tree(language: str, source: bytes) -> Node:
    """Raises `TimeoutError`, since recovering from thousands of errors can take minutes."""
    from tree_sitter import Parser

    parser = Parser(_grammar(language))
    if len(source) < _CHUNK:
        return parser.parse(source).root_node
    deadline = time.thread_time() + SECONDS_TO_PARSE
    try:  # only a source that is read in chunks can be cancelled
        return parser.parse(
            lambda start, _: source[start : start + _CHUNK],
            progress_callback=lambda *_: time.thread_time() > deadline,
        ).root_node
    except ValueError:
        raise TimeoutError from None


@functools.cache
def _grammar(language: str) -> Language:
    from tree_sitter import Language

    if language in ("typescript", "tsx"):  # one package holds both
        package = importlib.import_module("tree_sitter_typescript")
        return Language(getattr(package, f"language_{language}")())
    return Language(importlib.import_module(f"tree_sitter_{language}").language())
