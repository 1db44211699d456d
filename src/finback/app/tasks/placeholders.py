"""Fills a task's arguments into its text. In an inline command they stay words, never code."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from finback.app.tasks.taskfiles import TaskFile

_INLINE = r"(?m)(?<![^\s(:：])!`([^`\n]+)`|^```!\n((?s:.*?))\n```"
"""!`command`, or a block that opens with ```!"""
_PLACEHOLDER = r"""(?x) (?P<escaped>\\?) \$ (?:
      ARGUMENTS\[ (\d{1,3}) \]
    | (\d{1,3}) (?![.,]?\d)          # but no price, such as $1.50
    | \{ (\w+) \}
    | ([A-Za-z_][A-Za-z0-9_]*)
)"""


def filled(
    task: TaskFile, given: str | Sequence[str], variables: Mapping[str, str], shell: str
) -> tuple[str, list[str]]:
    """The prompt, and the inline commands whose output goes with it. `$0` is the first word."""
    line, words = as_line(given), _words(given) if isinstance(given, str) else list(given)
    arguments = {str(number): word for number, word in enumerate(words)}
    arguments |= dict(zip_longest(task.arguments, words[: len(task.arguments)], fillvalue=""))
    arguments["ARGUMENTS"] = line
    values = {**arguments, **variables}

    def in_prose(found: re.Match[str]) -> str:
        if _name(found) not in values:
            return found[0]
        return found[0][1:] if found["escaped"] else values[_name(found)]

    def in_command(found: re.Match[str]) -> str:
        if _name(found) not in values or found["escaped"]:
            return found[0]
        inside = _open_quote(found.string[: found.start()])
        several = words if _name(found) == "ARGUMENTS" and not inside else [values[_name(found)]]
        return " ".join(_quoted(word, inside, shell) for word in several)

    prompt, commands, end = "", [], 0
    for inline in re.finditer(_INLINE, task.body):
        commands.append(re.sub(_PLACEHOLDER, in_command, inline[1] or inline[2] or ""))
        prompt += re.sub(_PLACEHOLDER, in_prose, task.body[end : inline.start()])
        prompt += f"[output of `{commands[-1]}`]"
        end = inline.end()
    prompt += re.sub(_PLACEHOLDER, in_prose, task.body[end:])
    used = {_name(found) for found in re.finditer(_PLACEHOLDER, task.body) if not found["escaped"]}
    if line and used.isdisjoint(arguments):
        prompt += f"\n\nARGUMENTS: {line}"
    return prompt, commands


def as_line(given: str | Sequence[str]) -> str:
    return given.strip() if isinstance(given, str) else " ".join(given)


def _name(placeholder: re.Match[str]) -> str:
    """A number or a name, however it is spelled."""
    return next(filter(None, placeholder.groups()[1:]))


def _words(arguments: str) -> list[str]:
    """Split as a shell would, except that a backslash, as in a Windows path, is kept."""
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:  # an apostrophe
        return arguments.split()


def _open_quote(before: str) -> str:
    """The kind of quotes that the end of a command's start is inside."""
    stack = [""]
    for mark in re.findall(r"""\\.|\$\(|["')]""", before):
        if mark == stack[-1] or (mark == ")" and stack[-1] == "$("):
            stack.pop()
        elif (mark == "$(" and stack[-1] != "'") or (mark in "\"'" and stack[-1] in ("", "$(")):
            stack.append(mark)
    return stack[-1].replace("$(", "")


def _quoted(word: str, inside: str, shell: str) -> str:
    if shell == "bash":
        if inside == '"':
            return re.sub(r'[\\"$`]', r"\\\g<0>", word)
        return word.replace("'", "'\\''") if inside else shlex.quote(word)
    if inside == '"':
        return re.sub(r'["“”„$`]', r"`\g<0>", word)
    doubled = re.sub(r"['‘’‚‛]", r"\g<0>\g<0>", word)
    return doubled if inside or re.fullmatch(r"[\w./\\:-]+", word) else f"'{doubled}'"
