"""Which files well-known programs write and delete. The sandbox and undo catch the rest."""

from __future__ import annotations

import re
from itertools import pairwise, takewhile

from msgspec import Struct

from finback.policy.git import read_git
from finback.policy.pwsh import parameters
from finback.policy.syntax import Step, Word, has_option, names
from finback.policy.wrappers import FIND_ACTIONS

HERE = Word(".")
DELETERS = names("rm rmdir unlink shred rimraf trash")
_CONTENT_CMDLETS = names("set-content add-content clear-content out-file new-item tee-object")
_SHORT_OPERATORS = {"-or": "-o", "-not": "!"}


class Deletion(Struct, frozen=True):
    target: Word
    picks: bool = False
    """It deletes some of what is under the target, not the target itself."""
    named: tuple[str, ...] = ()
    """If given, it picks only entries whose names match one of these."""


def written(step: Step) -> list[Word]:
    """The files that it creates or changes, redirects included."""
    return [*step.writes, *_outputs(step)]


def _outputs(step: Step) -> list[Word]:
    files = step.operands()
    match step.program:
        case "mkdir" | "tee":
            return step.operands({"-m"})
        case "touch" | "truncate":
            return step.operands({"-r", "-d", "-t", "-s"})
        case "chmod" | "chown":
            return files[1:]
        case "mv":
            return files
        case "cp" | "ln" | "install":
            return destination(step)
        case "sed" if has_option(step.arguments, "i", "in-place"):
            return _edited_by_sed(step)
        case "git" if (git := read_git(step)) and git.name == "mv":
            return git.operands[-1:]
        case "dd":
            return [Word(w.text[3:], exact=w.exact) for w in files if w.text.startswith("of=")]
        case "copy-item":
            return parameters(step)["destination"]
        case "move-item":
            return parameters(step)["path"] + parameters(step)["destination"]
    return parameters(step)["path"] if step.program in _CONTENT_CMDLETS else []


def destination(step: Step) -> list[Word]:
    """Where `cp`, `mv` or `ln` puts its files."""
    for word, following in pairwise([*step.words, HERE]):
        if word.text in ("-t", "--target-directory"):
            return [following]
        if word.text.startswith("--target-directory="):
            return [Word(word.text.partition("=")[2], exact=word.exact)]
    return step.operands()[1:][-1:]


def _edited_by_sed(step: Step) -> list[Word]:
    """The script is the value of `-e` or `-f`, or else the first operand."""
    options = {a for a in step.arguments if re.fullmatch(r"-[nEr]*[ef]|--(expression|file)", a)}
    files = [word for word in step.operands(options) if word.text]  # BSD's -i takes ''
    return files if options or has_option(step.arguments, "", "expression", "file") else files[1:]


def deletions(step: Step) -> list[Deletion]:
    match step.program:
        case "remove-item":
            return [Deletion(word) for word in parameters(step)["path"]]
        case "find" if "-delete" in step.arguments:
            return listed_by(step)
        case "rsync" if "--remove-source-files" in step.arguments:
            return [Deletion(word) for word in step.operands()[:-1]]
        case "rsync" if any(argument.startswith("--del") for argument in step.arguments):
            return [Deletion(word, picks=True) for word in step.operands()[-1:]]
        case "git" if git := read_git(step):
            if git.name == "clean" and git.kind != "reads":
                return [Deletion(word, picks=True) for word in git.operands or [HERE]]
            if git.name == "rm" and git.has("f", "force") and not git.has("", "cached"):
                return [Deletion(word) for word in git.operands]
    return [Deletion(word) for word in step.operands()] if step.program in DELETERS else []


def listed_by(step: Step) -> list[Deletion]:
    """All that a `find` or a `Get-ChildItem` could hand on to be deleted."""
    if step.program == "get-childitem":
        given = parameters(step)
        starts = given["path"]
        named = tuple(word.text for word in given["filter"] or given["include"])
    else:
        words = [word for word in step.words[1:] if word.text not in ("-H", "-L", "-P")]
        starts = list(takewhile(lambda word: word.text[:1] not in "-(!", words))
        tests = _deciding_tests([word.text for word in words[len(starts) :]])
        if "-empty" in tests and "-o" not in tests:
            return []
        named = _names_required(tests)
    return [Deletion(word, picks=True, named=named) for word in starts or [HERE]]


def _deciding_tests(expression: list[str]) -> list[str]:
    """The tests of `find` that a file has passed when it is deleted. A negated one only spares."""
    tests = [_SHORT_OPERATORS.get(test, test) for test in expression]
    if "-prune -o" in " ".join(tests):  # what comes before is skipped
        tests = tests[tests.index("-prune") + 2 :]
    deciding = list(takewhile(lambda test: test not in FIND_ACTIONS, tests))
    if "-o" in tests[len(deciding) :] or "! (" in " ".join(deciding):
        return []
    return [test for before, test in pairwise(["", *deciding]) if before != "!"]


def _names_required(tests: list[str]) -> tuple[str, ...]:
    """Patterns of which a name must match one. Empty if some alternative tests no name."""
    alternatives: list[list[str]] = [[]]
    for test, value in pairwise(tests):
        if test == "-o":
            alternatives.append([])
        elif test == "-name":
            alternatives[-1].append(value)
        elif test == "-iname":
            alternatives[-1].append(re.sub(r"\[.*\]|[a-zA-Z]", _either_case, value))
    return tuple(patterns[0] for patterns in alternatives) if all(alternatives) else ()


def _either_case(found: re.Match[str]) -> str:
    return "*" if found[0][0] == "[" else f"[{found[0].lower()}{found[0].upper()}]"
