"""A grant holds for a whole line, so `pytest && git commit` is run as two lines.

Otherwise the tests could write to `.git`, or read the keys that were meant for `git push`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from finback.core.effects import Command, Grants
from finback.host.grants import is_gits
from finback.policy.changes import DELETERS
from finback.policy.git import read_git
from finback.policy.reach import reach_of
from finback.policy.readonly import MOVES, only_reads
from finback.policy.shell import parse
from finback.policy.syntax import Script, Step, names

_SHELL_OPTIONS = names("set shopt umask ulimit")
_BUILTINS = _SHELL_OPTIONS | MOVES | names("exit export read break continue")
_SEEN_THROUGH = DELETERS | names("mkdir touch mv tee")
"""They change only what they name, and the policy has judged that."""
_SETS_ERREXIT = re.compile(r"set .*?([-+])(?:[a-z]*e|o errexit)")
"""`set -e` makes each later `;` act like `&&`, and `set +e` ends that."""


class Stage(Struct, frozen=True):
    line: str
    after: str
    """`&&`, `||` or `;`: how it follows the stage before."""
    privileged: bool
    """It holds a git or remote command, and no other program."""
    remote: bool = False
    exits: Literal["", "if it fails", "always"] = ""
    """Whether an `exit` in it ends the whole line."""
    start: int = 0
    """Where the model's own words begin, after the preamble."""

    def follows(self, code: int) -> bool:
        """Whether it runs, given the exit code before it."""
        return self.after == ";" or (self.after == "&&") == (code == 0)

    def line_after(self, code: int) -> str:
        """With `$?` as the stage before left it. The `&& :` keeps `set -e` from acting on it."""
        reads_it = "$?" in self.line or self.exits
        status = f"(exit {code}) && :; " if code and reads_it else ""
        return self.line[: self.start] + status + self.line[self.start :]

    def ends_the_line(self, code: int | None) -> bool:
        return self.exits == "always" or (self.exits == "if it fails" and bool(code))

    def grants(self, whole: Grants, refused: Grants) -> Grants:
        """Its share of what the line was granted. `refused` is what it lacked the last time."""
        if self.privileged:
            signs_in = self.remote or refused.credentials
            return replace(whole, credentials=whole.credentials and signs_in)
        files = tuple(p for p in whole.write if p in refused.write or not is_gits(p))
        return replace(whole, git=False, credentials=False, write=files)


def _is_remote(step: Step) -> bool:
    return reach_of(step) == "remote"


def _is_privileged(step: Step) -> bool:
    if git := read_git(step):
        return not git.spares_repository
    return _is_remote(step)


def _is_script(step: Step) -> bool:
    """It may do anything that the sandbox lets it, or choose what a later name runs."""
    if not step.words:
        return any(re.match(r"PATH\+?=", variable.text) for variable in step.variables)
    if only_reads(step) or _is_privileged(step) or step.program in _BUILTINS:
        return False
    known = step.is_on_path and all(word.exact for word in step.words)
    return not (known and step.program in _SEEN_THROUGH)


def is_mixed(script: Script) -> bool:
    """Whether a program would share the grants of a git or remote command."""
    if not any(map(_is_privileged, script.steps)):
        return False
    # In `uv run twine upload`, only the command that is carried counts.
    steps = pairwise([*script.steps, Step()])
    return any(_is_script(step) and not following.carried for step, following in steps)


def stages(command: Command) -> list[Stage] | None:
    """One stage if nothing needs to be kept apart. None if the line cannot be cut safely."""
    script, whole = parse(command), [Stage(command.line, ";", True)]
    if is_mixed(script):
        return _cut(command, script)
    if any(map(_is_remote, script.steps)):  # not even `cat` should see the user's keys
        return _cut(command, script) or whole
    return whole


def _cut(command: Command, script: Script) -> list[Stage] | None:
    """Each stage gets a new shell, so it begins by repeating options and exporting variables."""
    exportable = all(name.isidentifier() and name != "IFS" for name in script.locals)
    if not (script.parsed and exportable):
        return None
    preamble = f"export {' '.join(dict.fromkeys(script.locals))}; " if script.locals else ""
    strict = False
    found: list[Stage] = []
    for after, line in _pieces(command, script):
        part = parse(replace(command, line=line))
        if not (stage := _stage(line, after, part)):
            return None
        if found and _can_join(found[-1], stage):
            found[-1] = replace(found[-1], line=found[-1].line + after.strip(";") + line)
        elif strict and after == "||":
            return None
        else:
            after = "&&" if strict else after
            found.append(replace(stage, line=preamble + line, after=after, start=len(preamble)))
        if len(part.steps) == 1 and (option := part.steps[0]).program in _SHELL_OPTIONS:
            preamble += f"{option.text}; "
            if sign := _SETS_ERREXIT.match(option.text):
                strict = sign[1] == "-"
    pops_alone = any(stage.line.count("popd") > stage.line.count("pushd") for stage in found)
    return None if pops_alone else found


def _pieces(command: Command, script: Script) -> Iterator[tuple[str, str]]:
    """Each top-level command, with the operator before it."""
    source, start, after = command.line.encode(errors="replace"), 0, ";"
    for begin, end in [*script.joints, (len(source), len(source))]:
        yield after, source[start:begin].decode()
        start, after = end, source[begin:end].decode() or ";"


def _stage(line: str, after: str, part: Script) -> Stage | None:
    if is_mixed(part) or not part.parsed or any(step.program == "trap" for step in part.steps):
        return None
    privileged, remote = any(map(_is_privileged, part.steps)), any(map(_is_remote, part.steps))
    if privileged and not part.understood:
        return None
    stage = Stage(line, after, privileged, remote)
    exits = [step for step in part.steps if step.program == "exit"]
    if not exits:
        return stage
    if line.split()[0].rstrip(";") == "exit":
        return replace(stage, exits="always")
    # An `exit 0` inside an `if` could not be told from reaching the end.
    fail = all(re.fullmatch(r"exit [1-9]\d*", step.text) for step in exits)
    return replace(stage, exits="if it fails") if fail else None


def _can_join(first: Stage, second: Stage) -> bool:
    apart = first.privileged or second.privileged or first.exits or second.exits
    return first.after == ";" and not apart
