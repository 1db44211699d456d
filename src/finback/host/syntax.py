"""Whether a change broke a file's syntax."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from finback.host.grammars import parse_tree

MAX_CHARACTERS = 500_000
"""Parsers hold the interpreter while they run, so longer files are not checked."""
_JSON_WITH_COMMENTS = re.compile(r"[tj]sconfig|\.vscode|devcontainer|eslintrc|\.zed|deno\.json")


def new_syntax_error(path: Path, before: str, after: str) -> str | None:
    """The first error in `after`, unless the parser could not make sense of `before` either."""
    check = _CHECKS.get(path.suffix.lower())
    if not check or max(len(before), len(after)) > MAX_CHARACTERS:
        return None
    if check is _json and _JSON_WITH_COMMENTS.search("/".join(path.parts[-2:])):
        return None
    if check in (_TYPESCRIPT, _TSX) and not before.strip():
        return None  # the grammar lacks some valid forms, so it must first have read the file
    try:
        error = check(after)
        return error if error and not (before.strip() and check(before)) else None
    except (RecursionError, MemoryError, TimeoutError, ValueError):
        return None  # too deep or too broken for the parser, or not text


def _python(text: str) -> str | None:
    warnings.filterwarnings("ignore", module="<edited>")
    try:
        compile(text, "<edited>", "exec", dont_inherit=True)
    except SyntaxError as error:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        return f"line {error.lineno}: {error.msg} (Python {version})"
    return None


def _json(text: str) -> str | None:
    import json

    try:
        json.loads(text if text.strip() else "0")
    except json.JSONDecodeError as error:
        return f"line {error.lineno}: {error.msg}"
    return None


def _toml(text: str) -> str | None:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return str(error)
    return None


def _yaml(text: str) -> str | None:
    import yaml

    if re.search(r"(?<!\$)\{\{|\{%|<%", text):  # a template is YAML only once it is filled in
        return None
    try:
        for _ in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        return f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
    except yaml.YAMLError as error:
        return str(error).partition("\n")[0]
    return None


def _grammar(language: str, text: str) -> str | None:
    node = parse_tree(language, text.encode() + b"\n")
    if not node.has_error:
        return None
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    problem = f"missing {node.type}" if node.is_missing else "cannot be parsed"
    line = min(node.start_point[0], text.rstrip().count("\n")) + 1
    return f"line {line}: {problem}"


def _shell(text: str) -> str | None:
    """The grammar stumbles on some valid scripts, so bash must agree. `-n` runs nothing."""
    import subprocess

    if re.match(r"#!.*(zsh|ksh|fish)", text) or not (error := _grammar("bash", text)):
        return None
    command = ["/bin/bash", "--norc", "-n", "-O", "extglob"]
    try:
        run = subprocess.run(command, input=text.encode(), env={}, capture_output=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None
    return error if run.returncode else None


_TYPESCRIPT = partial(_grammar, "typescript")
_TSX = partial(_grammar, "tsx")
_CHECKS: dict[str, Callable[[str], str | None]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".json", ".ipynb"), _json),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".sh", ".bash"), _shell),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), partial(_grammar, "javascript")),
    **dict.fromkeys((".ts", ".mts", ".cts"), _TYPESCRIPT),
    ".tsx": _TSX,
    ".go": partial(_grammar, "go"),
    ".rs": partial(_grammar, "rust"),
    ".toml": _toml,
}
