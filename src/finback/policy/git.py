"""What a git command does to the repository."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from finback.policy.syntax import Move, Step, Word, has_option, names

Kind = Literal["reads", "exports", "keeps", "configures", "drops", "publishes", "unknown"]
"""`exports` leaves the repository as it is, but may write files or run programs, as any can."""

_READS = names(
    """status diff log show blame annotate grep shortlog describe rev-parse rev-list ls-files
    ls-tree cat-file merge-base name-rev show-ref for-each-ref diff-tree diff-index diff-files
    check-ignore check-attr check-ref-format count-objects cherry range-diff show-branch
    whatchanged patch-id reflog version var"""
)
_EXPORTS = names("archive bundle format-patch merge-file help verify-commit verify-tag")
FETCHES = names("clone fetch pull ls-remote submodule lfs")
# Changes that these make to working files are undo's business; they lose no history.
_KEEPS = FETCHES | names(
    """add stage commit mv rm switch checkout restore merge stash init branch tag cherry-pick
    revert apply am reset clean bisect worktree notes update-index hash-object write-tree
    commit-tree merge-tree fsck rebase sparse-checkout"""
)
_ALWAYS_DROPS = names("filter-branch filter-repo update-ref gc prune replace")
_LISTINGS = {
    "stash": ("list", "show"),
    "worktree": ("list",),
    "notes": ("list", "show"),
    "submodule": ("status", "summary", ""),
    "remote": ("get-url", ""),
    "lfs": ("ls-files", "status", "version", "env"),
}
# Letters whose value is free text, such as a message, and may look like an option.
_TAKE_TEXT = {"checkout": "b", "switch": "c", "clean": "e", "push": "o"}
_TAKE_TEXT |= dict.fromkeys(("commit", "tag", "stash"), "m")
_GLOBAL_WITH_VALUE = names("-C -c --git-dir --work-tree --namespace --config-env")
_PLAIN_OPTIONS = names("--no-pager -P --no-optional-locks --literal-pathspecs --version")
_PLAIN_SETTING = re.compile(
    r"""( user\.(name|email) | (color|advice|log|status)\.\w+ | core\.(quotepath|autocrlf)
        | init\.defaultbranch | (commit|tag)\.gpgsign | merge\.(conflictstyle|ff) )=.*
        | core\.pager=(cat)? | core\.editor=true""",
    re.IGNORECASE | re.VERBOSE,
)


class Git(Struct, frozen=True):
    name: str
    words: list[Word]
    """What follows the name, less messages and other free text."""
    moves: tuple[Move, ...]
    """From `-C`."""
    redirected: bool
    """A global option may make it run another program or use another repository."""

    @property
    def arguments(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def operands(self) -> list[Word]:
        return [word for word in self.words if not word.text.startswith("-")]

    @property
    def verb(self) -> str:
        """The `drop` of `git stash drop`."""
        return self.operands[0].text if self.operands else ""

    @property
    def kind(self) -> Kind:
        return _kind_of(self)

    @property
    def spares_repository(self) -> bool:
        return self.kind in ("reads", "exports")

    def has(self, letters: str = "", *long: str) -> bool:
        return has_option(self.arguments, letters, *long)


def read_git(step: Step) -> Git | None:
    """None for any other program."""
    if step.program != "git":
        return None
    words, moves, redirected = list(step.words[1:]), [], False
    while words and words[0].text.startswith("-"):
        option = words.pop(0).text
        value = words.pop(0) if option in _GLOBAL_WITH_VALUE and words else None
        if value and option == "-C":
            moves.append(Move(value))
        elif value and option == "-c":
            redirected |= not (value.exact and _PLAIN_SETTING.fullmatch(value.text))
        else:
            redirected |= option not in _PLAIN_OPTIONS
    name = words[0].text if words else "version"
    return Git(name, _without_text(words[1:], _TAKE_TEXT.get(name, "")), tuple(moves), redirected)


def _without_text(words: list[Word], letter: str) -> list[Word]:
    """`-am TEXT` and `-amTEXT` both become `-am`."""
    kept, rest = [], iter(words)
    for word in rest:
        option = re.match(rf"-[a-zA-Z]*?{letter}", word.text) if letter else None
        kept.append(Word(option[0]) if option else word)
        if option and option[0] == word.text:
            next(rest, None)
    return kept


def _kind_of(git: Git) -> Kind:
    if git.arguments in (["-h"], ["--help"]):
        return "exports"
    action = git.verb if git.name in ("lfs", "subtree") else git.name
    if action in ("push", "send-email", "send-pack"):
        return "publishes"
    if _drops(git):
        return "drops"
    if _reads(git):
        return "exports" if git.redirected or _writes_or_runs(git) else "reads"
    if git.name in _EXPORTS:
        return "exports"
    if git.name == "config" or (git.name == "remote" and git.verb != "update"):
        return "configures"
    known = git.name in _KEEPS or git.name == "remote"
    return "keeps" if known and not git.redirected and not _runs_a_program(git) else "unknown"


def _reads(git: Git) -> bool:
    match git.name:
        case "branch" | "tag":
            lists = git.has("l", "list", "contains", "merged", "no-merged", "points-at")
            changes = git.has("mMcCu", "move", "copy", "set-upstream-to", "unset-upstream", "edit-")
            return (lists or not git.verb) and not changes
        case "config":
            changes = git.has("e", "unset-all", "edit", "remove-section", "rename-section", "add")
            one_key = len(git.operands) <= 1 and git.verb != "edit"
            return not changes and (one_key or git.verb in ("get", "list"))
        case "symbolic-ref":
            return len(git.operands) == 1 and not git.has("d", "delete")
        case "clean":
            return git.has("n", "dry-run") and not git.has("", "exclude", "no-dry-run")
    return git.name in _READS or git.verb in _LISTINGS.get(git.name, ())


def _writes_or_runs(git: Git) -> bool:
    opens_pager = git.name == "grep" and git.has("O", "open-files-in-pager")
    return opens_pager or git.has("", "output") or "--ext-diff" in git.arguments


def _runs_a_program(git: Git) -> bool:
    if git.name == "clone" and git.has("uc", "config"):
        return True
    loops = (git.name, git.verb) in (("bisect", "run"), ("submodule", "foreach"))
    return loops or git.has("", "exec", "upload-pack", "template")


def _drops(git: Git) -> bool:
    match git.name:
        case "commit":
            return git.has("", "amend")
        case "reset":
            return git.has("", "hard") or not _only_unstages(git)
        case "branch":
            return git.has("DfMC", "force")
        case "tag":
            return git.has("df", "delete", "force")
        case "checkout" | "switch":
            return git.has("BC") or any(a.startswith("--force-") for a in git.arguments)
        case "stash" | "reflog" | "notes":
            return git.verb in ("drop", "clear", "expire", "delete", "prune", "remove")
        case "worktree" | "submodule":
            return git.has("Bf", "force")
        case "pull" | "fetch":  # a forced `from:to` overwrites a local branch
            targets = [word.text for word in git.operands[1:] if ":" in word.text]
            return any(git.has("f", "force") or target.startswith("+") for target in targets)
        case "rebase":
            return not git.has("", "continue", "abort")
    return git.name in _ALWAYS_DROPS


def _only_unstages(git: Git) -> bool:
    """A reset that names paths, or no commit but HEAD, leaves the branch where it is."""
    if "--" in git.arguments[:-1]:
        return True
    if not all(word.exact for word in git.words):
        return False
    return len(git.operands) != 1 or git.verb == "HEAD"
