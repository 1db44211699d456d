"""Commands as the text that rules are matched against, and rules as "always" writes them."""

from __future__ import annotations

import re

from finback.core.effects import Command
from finback.core.toolnames import claude_name
from finback.policy.git import read_git
from finback.policy.pwsh import cmdlet
from finback.policy.readonly import has_plain_environment
from finback.policy.syntax import Step, names

_HAS_VERBS = names("npm pnpm yarn bun cargo go pip pip3 uv poetry dotnet conda bundle make")
_RUNS_ANYTHING = names("run exec x dlx pip tool")
_ONE_JOB = names("pytest ruff mypy tsc eslint prettier jest vitest black mkdir touch")
_MAX_WORDS = 30


def spellings(step: Step) -> list[str]:
    """As written and as expanded. Then, for deny rules only, without a path or git's options."""
    texts = [step.text, " ".join(word.text for word in step.words)]
    texts.append(" ".join([step.program, *step.arguments]))
    if (git := read_git(step)) and git.name in step.arguments:
        texts.append(" ".join(["git", *step.arguments[step.arguments.index(git.name) :]]))
    return texts


def loose_commands(command: Command) -> list[str]:
    """For a line that did not parse: any word in it might start a command."""
    texts = []
    bare = re.sub(r"""\\\n|['"]""", "", command.line)
    if command.shell == "bash":
        bare = bare.replace("\\", "")
    for part in re.split(r"[;&|\n(){}`]", bare):
        words = part.split()
        for index, word in enumerate(words):
            name = cmdlet(word) if command.shell == "pwsh" else word.rpartition("/")[2]
            texts.append(" ".join([name, *words[index + 1 : index + _MAX_WORDS]]))
    return texts


def rule_for(step: Step, shell: str, exact: bool) -> str:
    """The narrowest rule worth saving. Empty if any rule would allow more than was shown."""
    tool = claude_name(shell)
    if not exact and has_plain_environment(step) and (head := _head(step)):
        return f"{tool}({head} *)"
    text = with_variables(step, step.text)
    known = all(word.exact for word in step.words) and not re.search(r"[*\n\0]", text)
    # A bare `python` or `sh` runs whatever is fed to it.
    says_what_it_does = step.operands() or step.program in ("git", *_ONE_JOB)
    return f"{tool}({text})" if known and says_what_it_does else ""


def with_variables(step: Step, text: str) -> str:
    """A variable such as PATH in front of a command makes it another command."""
    variables = [] if has_plain_environment(step) else [v.text for v in step.variables]
    return " ".join([*variables, text]).strip()


def _head(step: Step) -> str:
    """The first words, if they alone say what it does: `pytest`, `npm run build`."""
    words = [word.text for word in step.words]
    if step.program in _ONE_JOB:
        count = 1
    elif words[1:3] == ["-m", "pytest"]:
        count = 3
    elif step.program == "git":
        count = 2 if words[1:2] in (["add"], ["commit"], ["fetch"]) else 0
    elif step.program in _HAS_VERBS and len(words) > 1:
        count = 3 if words[1] in _RUNS_ANYTHING else 2
    else:
        return ""
    head = " ".join(words[:count])
    # A wildcard, an option in the place of the verb, or an interpreter could stand for anything.
    open_ended = re.search(r"\*| -[^m]| (python[\d.]*|node|bash|sh)$", head)
    return "" if open_ended or count > len(words) else head
